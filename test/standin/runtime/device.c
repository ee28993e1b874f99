/* Choosing a device, and asking about it. */
#include <stdio.h>

#include "runtime.h"

void ensure_context(void)
{
	CUcontext context;

	cuCtxGetCurrent(&context);
	if (!context)
		cudaSetDevice(0);
}

cudaError_t cudaSetDevice(int device)
{
	CUcontext context;
	CUresult result = cuDevicePrimaryCtxRetain(&context, device);

	return report(result ? result : cuCtxSetCurrent(context));
}

cudaError_t cudaGetDevice(int *device)
{
	return report(cuCtxGetDevice(device));
}

cudaError_t cudaGetDeviceCount(int *count)
{
	return report(cuDeviceGetCount(count));
}

/* The runtime numbers its attributes as the driver does. */
cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device)
{
	return report(cuDeviceGetAttribute(value, (CUdevice_attribute)attribute, device));
}

/* All devices are alike. */
static int attribute(enum cudaDeviceAttr which)
{
	int value;

	cudaDeviceGetAttribute(&value, which, 0);
	return value;
}

cudaError_t cudaGetDeviceProperties_v2(struct cudaDeviceProp *properties, int device)
{
	*properties = (struct cudaDeviceProp){
		.name = "Stand-in GPU",
		.uuid.bytes[15] = device + 1,
		.pciBusID = device,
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
	return cudaSuccess;
}

cudaError_t cudaDeviceGetPCIBusId(char *id, int size, int device)
{
	snprintf(id, size, "0000:%02x:00.0", device);
	return cudaSuccess;
}

cudaError_t cudaDeviceCanAccessPeer(int *can, int device, int peer)
{
	*can = 0;
	return cudaSuccess;
}
