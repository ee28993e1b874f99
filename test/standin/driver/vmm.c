/*
 * Virtual memory management, on which PyTorch builds expandable segments.
 * Pages are charged by cuMemCreate, and go back once their handle is released
 * and their last mapping is gone.
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>

#include "driver.h"

/* What a CUmemGenericAllocationHandle points to. */
struct pages {
	atomic_int references;
	struct charge charge; /* none for the host's pages, or another process's */
	CUmemAllocationHandleType exportable;
};

struct mapping {
	struct mapping *next;
	CUdeviceptr start;
	size_t size;
	struct pages *pages;
};

static struct mapping *mappings;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void put_pages(struct pages *pages)
{
	if (--pages->references)
		return;
	charge_refund(pages->charge);
	free(pages);
}

static CUresult new_pages(CUmemGenericAllocationHandle *handle, struct charge charge,
			  CUmemAllocationHandleType exportable)
{
	struct pages *pages = malloc(sizeof(*pages));

	if (!pages) {
		charge_refund(charge);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	*pages = (struct pages){.references = 1, .charge = charge, .exportable = exportable};
	*handle = (CUmemGenericAllocationHandle)pages;
	return CUDA_SUCCESS;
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
	struct charge charge = {};

	/* As on a machine with no IMEX channel. PyTorch then asks for descriptors. */
	if (properties->requestedHandleTypes & CU_MEM_HANDLE_TYPE_FABRIC)
		return CUDA_ERROR_NOT_PERMITTED;
	if (properties->location.type == CU_MEM_LOCATION_TYPE_DEVICE) {
		if (!device_exists(properties->location.id))
			return CUDA_ERROR_INVALID_DEVICE;
		if (!charge_take(&charge, properties->location.id, size))
			return CUDA_ERROR_OUT_OF_MEMORY;
	}
	spend_latency(size);
	return new_pages(handle, charge, properties->requestedHandleTypes);
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
	pthread_mutex_lock(&lock);
	struct mapping *mapping = mappings;
	while (mapping && (CUdeviceptr)address - mapping->start >= mapping->size)
		mapping = mapping->next;
	if (mapping) {
		mapping->pages->references++;
		*handle = (CUmemGenericAllocationHandle)mapping->pages;
	}
	pthread_mutex_unlock(&lock);

	return mapping ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* The descriptor is a mere token: neither it nor an import keeps the pages charged. */
CUresult cuMemExportToShareableHandle(void *shareable, CUmemGenericAllocationHandle handle,
				      CUmemAllocationHandleType type, unsigned long long flags)
{
	if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
		return CUDA_ERROR_NOT_SUPPORTED;
	if (!(((struct pages *)handle)->exportable & type))
		return CUDA_ERROR_INVALID_VALUE;

	int descriptor = open("/dev/null", O_RDWR | O_CLOEXEC);

	if (descriptor < 0)
		return CUDA_ERROR_OPERATING_SYSTEM;
	*(int *)shareable = descriptor;
	return CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shareable,
					CUmemAllocationHandleType type)
{
	if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
		return CUDA_ERROR_NOT_SUPPORTED;
	if (fcntl((intptr_t)shareable, F_GETFD) < 0)
		return CUDA_ERROR_INVALID_VALUE;
	return new_pages(handle, (struct charge){}, type);
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	struct pages *pages = (struct pages *)handle;

	spend_latency(pages->charge.size);
	put_pages(pages);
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
	spend_latency(size);

	pthread_mutex_lock(&lock);
	*mapping = (struct mapping){.next = mappings, .start = start, .size = size, .pages = pages};
	mappings = mapping;
	pthread_mutex_unlock(&lock);

	return CUDA_SUCCESS;
}

/* One call may span the mappings of many handles. */
CUresult cuMemUnmap(CUdeviceptr start, size_t size)
{
	spend_latency(size);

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
