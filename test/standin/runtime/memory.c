/* Allocation: each call becomes one call into the driver. */
#include "runtime.h"

cudaError_t cudaMalloc(void **pointer, size_t size)
{
	if (!size)
		*pointer = NULL;
	return IN_CONTEXT(size ? cuMemAlloc_v2((CUdeviceptr *)pointer, size) : CUDA_SUCCESS);
}

cudaError_t cudaMallocPitch(void **pointer, size_t *pitch, size_t width, size_t height)
{
	return IN_CONTEXT(cuMemAllocPitch_v2((CUdeviceptr *)pointer, pitch, width, height, 4));
}

cudaError_t cudaMallocManaged(void **pointer, size_t size, unsigned int flags)
{
	return IN_CONTEXT(cuMemAllocManaged((CUdeviceptr *)pointer, size, flags));
}

/* cudaFree(NULL) is the customary way to create a context. */
cudaError_t cudaFree(void *pointer)
{
	return IN_CONTEXT(pointer ? cuMemFree_v2((CUdeviceptr)pointer) : CUDA_SUCCESS);
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned int flags)
{
	return IN_CONTEXT(cuMemHostAlloc(pointer, size, flags));
}

cudaError_t cudaMallocHost(void **pointer, size_t size)
{
	return IN_CONTEXT(cuMemHostAlloc(pointer, size, 0));
}

cudaError_t cudaFreeHost(void *pointer)
{
	return report(cuMemFreeHost(pointer));
}

cudaError_t cudaHostRegister(void *pointer, size_t size, unsigned int flags)
{
	return IN_CONTEXT(cuMemHostRegister_v2(pointer, size, flags));
}

cudaError_t cudaHostUnregister(void *pointer)
{
	return report(cuMemHostUnregister(pointer));
}

cudaError_t cudaMemGetInfo(size_t *available, size_t *total)
{
	return IN_CONTEXT(cuMemGetInfo_v2(available, total));
}
