/* Allocation: each call becomes one call into the driver. */
#include <stdint.h>

#include "runtime.h"

cudaError_t cudaMalloc(void **pointer, size_t size)
{
	ensure_context();
	if (!size) {
		*pointer = NULL;
		return cudaSuccess;
	}
	return report(cuMemAlloc_v2((CUdeviceptr *)pointer, size));
}

cudaError_t cudaMallocManaged(void **pointer, size_t size, unsigned int flags)
{
	ensure_context();
	return report(cuMemAllocManaged((CUdeviceptr *)pointer, size, flags));
}

/* cudaFree(NULL) is the customary way to create a context. */
cudaError_t cudaFree(void *pointer)
{
	ensure_context();
	return pointer ? report(cuMemFree_v2((CUdeviceptr)pointer)) : cudaSuccess;
}

cudaError_t cudaMallocAsync(void **pointer, size_t size, cudaStream_t stream)
{
	ensure_context();
	return report(cuMemAllocAsync((CUdeviceptr *)pointer, size, stream));
}

cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream)
{
	return report(cuMemFreeAsync((CUdeviceptr)pointer, stream));
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned int flags)
{
	ensure_context();
	return report(cuMemHostAlloc(pointer, size, flags));
}

cudaError_t cudaMallocHost(void **pointer, size_t size)
{
	ensure_context();
	return report(cuMemHostAlloc(pointer, size, 0));
}

cudaError_t cudaFreeHost(void *pointer)
{
	return report(cuMemFreeHost(pointer));
}

cudaError_t cudaHostRegister(void *pointer, size_t size, unsigned int flags)
{
	ensure_context();
	return report(cuMemHostRegister_v2(pointer, size, flags));
}

cudaError_t cudaHostUnregister(void *pointer)
{
	return report(cuMemHostUnregister(pointer));
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
	ensure_context();
	return report(cuMemGetInfo_v2(available, total));
}

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device)
{
	*pool = new_handle();
	return cudaSuccess;
}

/* With no real pool, each of its byte counts is whatever the device has in use. */
cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value)
{
	size_t available, total;

	cuMemGetInfo_v2(&available, &total);
	if (attribute < cudaMemPoolAttrReleaseThreshold)
		*(int *)value = 0; /* the reuse policies */
	else
		*(uint64_t *)value = total - available;
	return cudaSuccess;
}
