/* Device, managed and pinned allocations. */
#include "driver.h"

#define PITCH_ALIGNMENT 512

CUresult device_allocate(CUdeviceptr *pointer, size_t size, CUdevice device)
{
	struct region region = {.size = size, .kind = REGION_DEVICE, .device = device};

	if (!charge_take(&region.charge, device, size))
		return CUDA_ERROR_OUT_OF_MEMORY;

	CUresult err = region_map(pointer, region);

	if (err)
		charge_refund(region.charge);
	else
		spend_latency(size);
	return err;
}

CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t size)
{
	return device_allocate(pointer, size, current_device());
}

CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width, size_t height,
			    unsigned int element_size)
{
	*pitch = round_up(width, PITCH_ALIGNMENT);
	return device_allocate(pointer, *pitch * height, current_device());
}

/* Managed memory may exceed the device, so it is not charged to one. */
CUresult cuMemAllocManaged(CUdeviceptr *pointer, size_t size, unsigned int flags)
{
	return region_create(pointer, size, REGION_MANAGED);
}

CUresult cuMemFree_v2(CUdeviceptr pointer)
{
	return region_destroy(pointer);
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned int flags)
{
	return region_create((CUdeviceptr *)pointer, size, REGION_PINNED);
}

CUresult cuMemAllocHost_v2(void **pointer, size_t size)
{
	return region_create((CUdeviceptr *)pointer, size, REGION_PINNED);
}

CUresult cuMemFreeHost(void *pointer)
{
	return region_destroy((CUdeviceptr)pointer);
}

CUresult cuMemHostRegister_v2(void *pointer, size_t size, unsigned int flags)
{
	return region_insert(
		(struct region){(CUdeviceptr)pointer, size, REGION_REGISTERED, current_device()});
}

CUresult cuMemHostUnregister(void *pointer)
{
	return region_destroy((CUdeviceptr)pointer);
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr pointer)
{
	struct region region;

	if (!region_find(pointer, &region))
		return CUDA_ERROR_INVALID_VALUE;

	bool on_host = region.kind == REGION_PINNED || region.kind == REGION_REGISTERED;

	switch (attribute) {
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		*(CUmemorytype *)value = on_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		*(int *)value = region.device;
		return CUDA_SUCCESS;
	default:
		return CUDA_ERROR_NOT_SUPPORTED;
	}
}
