/* Contexts. Each device has its primary context and no other. */
#include <stdatomic.h>

#include "driver.h"

struct CUctx_st {
	atomic_bool active;
};

static struct CUctx_st primary[MAX_DEVICES];
static _Thread_local CUcontext current;

CUdevice current_device(void)
{
	return current ? current - primary : 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	if (!device_exists(device))
		return CUDA_ERROR_INVALID_DEVICE;
	primary[device].active = true;
	*context = &primary[device];
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int *flags, int *active)
{
	if (!device_exists(device))
		return CUDA_ERROR_INVALID_DEVICE;
	*flags = 0;
	*active = primary[device].active;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context)
{
	current = context;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context)
{
	*context = current;
	return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	*device = current_device();
	return CUDA_SUCCESS;
}
