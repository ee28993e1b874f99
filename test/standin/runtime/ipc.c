/* Memory and events that pass between processes. */
#include "runtime.h"

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *pointer)
{
	return IN_CONTEXT(cuIpcGetMemHandle((CUipcMemHandle *)handle, (CUdeviceptr)pointer));
}

cudaError_t cudaIpcOpenMemHandle(void **pointer, cudaIpcMemHandle_t handle, unsigned int flags)
{
	return IN_CONTEXT(
		cuIpcOpenMemHandle_v2((CUdeviceptr *)pointer, *(CUipcMemHandle *)&handle, flags));
}

cudaError_t cudaIpcCloseMemHandle(void *pointer)
{
	return IN_CONTEXT(cuIpcCloseMemHandle((CUdeviceptr)pointer));
}

/* Every event has happened already, so any one will do. */
cudaError_t cudaIpcGetEventHandle(cudaIpcEventHandle_t *handle, cudaEvent_t event)
{
	*handle = (cudaIpcEventHandle_t){};
	return cudaSuccess;
}

cudaError_t cudaIpcOpenEventHandle(cudaEvent_t *event, cudaIpcEventHandle_t handle)
{
	return cudaEventCreate(event);
}
