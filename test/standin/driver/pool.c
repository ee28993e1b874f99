/* The stream-ordered calls. A pool only names a device: a free takes effect at once. */
#include "../per_thread.h"
#include "driver.h"

static struct CUmemPoolHandle_st {
	char unused;
} pools[MAX_DEVICES];

static CUresult find_pool(CUmemoryPool *pool, CUdevice device)
{
	if (!device_exists(device))
		return CUDA_ERROR_INVALID_DEVICE;
	*pool = &pools[device];
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
	return find_pool(pool, device);
}

CUresult cuMemPoolCreate(CUmemoryPool *pool, const CUmemPoolProps *properties)
{
	if (properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
		return CUDA_ERROR_NOT_SUPPORTED;
	return find_pool(pool, properties->location.id);
}

/* Each of a pool's byte counts is whatever this process has allocated on its device. */
CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
	if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
		*(int *)value = 0; /* the reuse policies */
	else
		*(cuuint64_t *)value = allocated_bytes(pool - pools);
	return CUDA_SUCCESS;
}

CUresult cuMemAllocAsync(CUdeviceptr *pointer, size_t size, CUstream stream)
{
	return device_allocate(pointer, size, current_device());
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *pointer, size_t size, CUmemoryPool pool,
				 CUstream stream)
{
	return device_allocate(pointer, size, pool - pools);
}

CUresult cuMemFreeAsync(CUdeviceptr pointer, CUstream stream)
{
	return region_destroy(pointer);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *pointer, size_t size, CUstream stream)
{
	return device_allocate(pointer, size, current_device());
}

CUresult cuMemAllocFromPoolAsync_ptsz(CUdeviceptr *pointer, size_t size, CUmemoryPool pool,
				      CUstream stream)
{
	return device_allocate(pointer, size, pool - pools);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr pointer, CUstream stream)
{
	return region_destroy(pointer);
}
