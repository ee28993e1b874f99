/* Contexts. Each device has its primary context and no other. */
#include <pthread.h>
#include <stdatomic.h>

#include "driver.h"

struct CUctx_st {
	atomic_bool active;
};

static struct CUctx_st primary[MAX_DEVICES];
static _Thread_local CUcontext current;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

CUdevice current_device(void)
{
	return current ? current - primary : 0;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device)
{
	if (!device_exists(device))
		return CUDA_ERROR_INVALID_DEVICE;

	pthread_mutex_lock(&lock);
	if (!primary[device].active)
		primary[device].active = charge_context(device);
	pthread_mutex_unlock(&lock);

	if (!primary[device].active)
		return CUDA_ERROR_OUT_OF_MEMORY;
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
