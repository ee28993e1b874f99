/* The stream-ordered calls. The runtime's types are laid out as the driver's are. */
#include "../per_thread.h"
#include "runtime.h"

cudaError_t cudaDeviceGetDefaultMemPool(cudaMemPool_t *pool, int device)
{
	return report(cuDeviceGetDefaultMemPool(pool, device));
}

cudaError_t cudaMemPoolCreate(cudaMemPool_t *pool, const struct cudaMemPoolProps *properties)
{
	return report(cuMemPoolCreate(pool, (const CUmemPoolProps *)properties));
}

cudaError_t cudaMemPoolDestroy(cudaMemPool_t pool)
{
	return report(cuMemPoolDestroy(pool));
}

cudaError_t cudaMemPoolGetAttribute(cudaMemPool_t pool, enum cudaMemPoolAttr attribute, void *value)
{
	return report(cuMemPoolGetAttribute(pool, (CUmemPool_attribute)attribute, value));
}

cudaError_t cudaMallocAsync(void **pointer, size_t size, cudaStream_t stream)
{
	return IN_CONTEXT(cuMemAllocAsync((CUdeviceptr *)pointer, size, stream));
}

cudaError_t cudaMallocFromPoolAsync(void **pointer, size_t size, cudaMemPool_t pool,
				    cudaStream_t stream)
{
	return IN_CONTEXT(cuMemAllocFromPoolAsync((CUdeviceptr *)pointer, size, pool, stream));
}

cudaError_t cudaFreeAsync(void *pointer, cudaStream_t stream)
{
	return report(cuMemFreeAsync((CUdeviceptr)pointer, stream));
}

cudaError_t cudaMallocAsync_ptsz(void **pointer, size_t size, cudaStream_t stream)
{
	return IN_CONTEXT(cuMemAllocAsync_ptsz((CUdeviceptr *)pointer, size, stream));
}

cudaError_t cudaMallocFromPoolAsync_ptsz(void **pointer, size_t size, cudaMemPool_t pool,
					 cudaStream_t stream)
{
	return IN_CONTEXT(cuMemAllocFromPoolAsync_ptsz((CUdeviceptr *)pointer, size, pool, stream));
}

cudaError_t cudaFreeAsync_ptsz(void *pointer, cudaStream_t stream)
{
	return report(cuMemFreeAsync_ptsz((CUdeviceptr)pointer, stream));
}
