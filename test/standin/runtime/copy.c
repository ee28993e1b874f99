/* Copies, and the question behind them: where does a pointer lead? */
#include <string.h>

#include "runtime.h"

static enum cudaMemoryType memory_type(const void *pointer)
{
	CUmemorytype type;

	if (cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (CUdeviceptr)pointer))
		return cudaMemoryTypeUnregistered;
	return type == CU_MEMORYTYPE_HOST ? cudaMemoryTypeHost : cudaMemoryTypeDevice;
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *pointer)
{
	enum cudaMemoryType type = memory_type(pointer);

	*attributes = (struct cudaPointerAttributes){
		.type = type,
		.devicePointer = type == cudaMemoryTypeUnregistered ? NULL : (void *)pointer,
		.hostPointer = type == cudaMemoryTypeDevice ? NULL : (void *)pointer,
	};
	cuPointerGetAttribute(&attributes->device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
			      (CUdeviceptr)pointer);
	return cudaSuccess;
}

/* Above the limit a device drops what is written to it, and reads as zeros. */
cudaError_t cudaMemcpy(void *to, const void *from, size_t size, enum cudaMemcpyKind kind)
{
	if (size > real_copy_limit()) {
		if (memory_type(to) == cudaMemoryTypeDevice)
			return cudaSuccess;
		if (memory_type(from) == cudaMemoryTypeDevice) {
			memset(to, 0, size);
			return cudaSuccess;
		}
	}
	memmove(to, from, size);
	return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
			    cudaStream_t stream)
{
	return cudaMemcpy(to, from, size, kind);
}
