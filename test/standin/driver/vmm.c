/*
 * Virtual memory management, on which PyTorch builds expandable segments.
 * Pages are charged by cuMemCreate, and go back once their handle is released
 * and their last mapping is gone.
 */
#include <pthread.h>
#include <stdatomic.h>

#include "driver.h"

/* What a CUmemGenericAllocationHandle points to. */
struct pages {
	atomic_int references;
	CUdevice device;
	size_t charged;
};

struct mapping {
	struct mapping *next;
	CUdeviceptr start;
	struct pages *pages;
};

static struct mapping *mappings;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void put_pages(struct pages *pages)
{
	if (--pages->references)
		return;
	device_refund(pages->device, pages->charged);
	free(pages);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
				       CUmemAllocationGranularity_flags option)
{
	*granularity = GRANULARITY;
	return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *start, size_t size, size_t alignment, CUdeviceptr hint,
			     unsigned long long flags)
{
	return region_create(start, size, REGION_RESERVED);
}

CUresult cuMemAddressFree(CUdeviceptr start, size_t size)
{
	return region_destroy(start);
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
		     const CUmemAllocationProp *properties, unsigned long long flags)
{
	bool on_device = properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE;
	CUdevice device = on_device ? properties->location.id : 0;
	size_t charged = on_device ? size : 0;

	if (!device_exists(device))
		return CUDA_ERROR_INVALID_DEVICE;

	struct pages *pages = malloc(sizeof(*pages));

	if (!pages || !device_charge(device, charged)) {
		free(pages);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	*pages = (struct pages){.references = 1, .device = device, .charged = charged};
	*handle = (CUmemGenericAllocationHandle)pages;
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	put_pages((struct pages *)handle);
	return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr start, size_t size, size_t offset,
		  CUmemGenericAllocationHandle handle, unsigned long long flags)
{
	struct pages *pages = (struct pages *)handle;
	struct mapping *mapping = malloc(sizeof(*mapping));

	if (!mapping)
		return CUDA_ERROR_OUT_OF_MEMORY;
	pages->references++;

	pthread_mutex_lock(&lock);
	*mapping = (struct mapping){.next = mappings, .start = start, .pages = pages};
	mappings = mapping;
	pthread_mutex_unlock(&lock);

	return CUDA_SUCCESS;
}

/* One call may span the mappings of many handles. */
CUresult cuMemUnmap(CUdeviceptr start, size_t size)
{
	pthread_mutex_lock(&lock);
	for (struct mapping **link = &mappings; *link;) {
		struct mapping *mapping = *link;

		if (mapping->start < start || mapping->start >= start + size) {
			link = &mapping->next;
			continue;
		}
		*link = mapping->next;
		put_pages(mapping->pages);
		free(mapping);
	}
	pthread_mutex_unlock(&lock);

	return CUDA_SUCCESS;
}
