/* Choosing a device, and asking about it. */
#include <pthread.h>
#include <stdio.h>

#include "runtime.h"

/* Retains a device's context once for the process, and binds it only where that is a change. */
static CUresult use_device(int device)
{
	static CUcontext retained[MAX_DEVICES];
	static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
	CUcontext current;

	if (device < 0 || device >= MAX_DEVICES)
		return CUDA_ERROR_INVALID_DEVICE;

	pthread_mutex_lock(&lock);
	CUresult result = retained[device] ? CUDA_SUCCESS
					   : cuDevicePrimaryCtxRetain(&retained[device], device);
	pthread_mutex_unlock(&lock);

	if (result)
		return result;
	cuCtxGetCurrent(&current);
	return current == retained[device] ? CUDA_SUCCESS : cuCtxSetCurrent(retained[device]);
}

CUresult ensure_context(void)
{
	CUcontext context;

	cuCtxGetCurrent(&context);
	return context ? CUDA_SUCCESS : use_device(0);
}

cudaError_t cudaSetDevice(int device)
{
	return report(use_device(device));
}

cudaError_t cudaGetDevice(int *device)
{
	return report(cuCtxGetDevice(device));
}

cudaError_t cudaGetDeviceCount(int *count)
{
	cuDeviceGetCount(count);
	return report(*count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE);
}

/* The runtime numbers its attributes as the driver does. */
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
	return report(cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device));
}

/* All devices are alike. */
static int attribute(enum cudaDeviceAttr which)
{
	int value = 0;

	cudaDeviceGetAttribute(&value, which, 0);
	return value;
}

cudaError_t cudaGetDeviceProperties_v2(struct cudaDeviceProp *properties, int device)
{
	*properties = (struct cudaDeviceProp){
		.name = DEVICE_NAME,
		.totalGlobalMem = device_capacity(),
		.major = attribute(cudaDevAttrComputeCapabilityMajor),
		.maxBlocksPerMultiProcessor = attribute(cudaDevAttrMaxBlocksPerMultiprocessor),
		.maxGridSize[0] = attribute(cudaDevAttrMaxGridDimX),
		.maxGridSize[1] = attribute(cudaDevAttrMaxGridDimY),
		.maxGridSize[2] = attribute(cudaDevAttrMaxGridDimZ),
		.maxThreadsDim[0] = attribute(cudaDevAttrMaxBlockDimX),
		.maxThreadsDim[1] = attribute(cudaDevAttrMaxBlockDimY),
		.maxThreadsDim[2] = attribute(cudaDevAttrMaxBlockDimZ),
		.maxThreadsPerBlock = attribute(cudaDevAttrMaxThreadsPerBlock),
		.maxThreadsPerMultiProcessor = attribute(cudaDevAttrMaxThreadsPerMultiProcessor),
		.multiProcessorCount = attribute(cudaDevAttrMultiProcessorCount),
		.regsPerBlock = attribute(cudaDevAttrMaxRegistersPerBlock),
		.regsPerMultiprocessor = attribute(cudaDevAttrMaxRegistersPerMultiprocessor),
		.sharedMemPerBlock = attribute(cudaDevAttrMaxSharedMemoryPerBlock),
		.sharedMemPerBlockOptin = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin),
		.sharedMemPerMultiprocessor =
			attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor),
		.unifiedAddressing = attribute(cudaDevAttrUnifiedAddressing),
		.warpSize = attribute(cudaDevAttrWarpSize),
	};
	cuDeviceGetAttribute(&properties->pciBusID, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, device);
	return report(cuDeviceGetUuid_v2(&properties->uuid, device));
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int size, int device)
{
	int bus;
	cudaError_t err = cudaDeviceGetAttribute(&bus, cudaDevAttrPciBusId, device);

	if (!err)
		snprintf(id, size, "0000:%02x:00.0", bus);
	return err;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
	*can = 0;
	return cudaSuccess;
}
