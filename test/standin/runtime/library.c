/* What the runtime says about itself: versions, errors and the driver's entry points. */
#include "runtime.h"

static _Thread_local cudaError_t last_error;

cudaError_t report(CUresult result)
{
	/* The two enumerations agree on every value that the stand-in uses. */
	cudaError_t err = (cudaError_t)result;

	if (err)
		last_error = err;
	return err;
}

cudaError_t cudaPeekAtLastError(void)
{
	return last_error;
}

cudaError_t cudaGetLastError(void)
{
	cudaError_t err = last_error;

	last_error = cudaSuccess;
	return err;
}

const char *cudaGetErrorString(cudaError_t err)
{
	const char *text;

	cuGetErrorString((CUresult)err, &text);
	return text;
}

const char *cudaGetErrorName(cudaError_t err)
{
	return err == cudaErrorMemoryAllocation ? "cudaErrorMemoryAllocation" : "cudaErrorUnknown";
}

cudaError_t cudaRuntimeGetVersion(int *version)
{
	*version = CUDART_VERSION;
	return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version)
{
	return report(cuDriverGetVersion(version));
}

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **function,
					     unsigned int version, unsigned long long flags,
					     enum cudaDriverEntryPointQueryResult *status)
{
	return report(cuGetProcAddress(name, function, version, flags,
				       (CUdriverProcAddressQueryResult *)status));
}

cudaError_t cudaGetDriverEntryPoint(const char *name, void **function, unsigned long long flags,
				    enum cudaDriverEntryPointQueryResult *status)
{
	return cudaGetDriverEntryPointByVersion(name, function, CUDART_VERSION, flags, status);
}
