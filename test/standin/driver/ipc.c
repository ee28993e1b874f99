/* Device memory that another process opens. It gets addresses, but not the contents. */
#include <string.h>
#include <unistd.h>

#include "driver.h"

/* What a CUipcMemHandle holds. */
struct exported {
	size_t size;
	pid_t pid;
	int bus;
	CUdeviceptr start; /* callers tell allocations apart by their handles */
};

CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr pointer)
{
	struct region region;

	if (!region_find(pointer, &region) || region.kind != REGION_DEVICE)
		return CUDA_ERROR_INVALID_VALUE;

	struct exported memory = {region.size, getpid(), device_bus(region.device), region.start};

	*handle = (CUipcMemHandle){};
	memcpy(handle, &memory, sizeof(memory));
	return CUDA_SUCCESS;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *pointer, CUipcMemHandle handle, unsigned int flags)
{
	struct exported memory;

	memcpy(&memory, &handle, sizeof(memory));
	if (memory.pid == getpid())
		return CUDA_ERROR_INVALID_CONTEXT;

	CUdevice device = device_on_bus(memory.bus);

	if (device < 0)
		return CUDA_ERROR_INVALID_DEVICE;
	return region_map(
		pointer,
		(struct region){.size = memory.size, .kind = REGION_IMPORTED, .device = device});
}

CUresult cuIpcCloseMemHandle(CUdeviceptr pointer)
{
	struct region region;

	if (!region_find(pointer, &region) || region.kind != REGION_IMPORTED)
		return CUDA_ERROR_INVALID_VALUE;
	return region_destroy(pointer);
}
