/*
 * As much of NVML as PyTorch uses to count devices, and to look for other
 * processes when it words an out-of-memory error. Zero means success.
 */
#include "../settings.h"
#include "../stub.h"

int nvmlSystemGetCudaDriverVersion_v2(int *version)
{
	*version = DRIVER_VERSION;
	return 0;
}

int nvmlDeviceGetCount_v2(unsigned int *count)
{
	*count = device_count();
	return 0;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device)
{
	static char any_device;

	*device = &any_device;
	return 0;
}

int nvmlDeviceGetComputeRunningProcesses(void *device, unsigned int *count, void *processes)
{
	*count = 0;
	return 0;
}

IGNORED(nvmlInit)
IGNORED(nvmlInit_v2)
IGNORED(nvmlShutdown)

UNSUPPORTED(nvmlDeviceGetGpuFabricInfoV)
UNSUPPORTED(nvmlDeviceGetNvLinkRemoteDeviceType)
UNSUPPORTED(nvmlDeviceGetNvLinkRemotePciInfo_v2)
