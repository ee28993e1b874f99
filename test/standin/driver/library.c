/* What the driver says about itself: its version, its errors and its entry points. */
#include <dlfcn.h>
#include <stdio.h>

#include "driver.h"

CUresult cuDriverGetVersion(int *version)
{
	*version = DRIVER_VERSION;
	return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult err, const char **text)
{
	*text = err == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "error in the CUDA stand-in";
	return CUDA_SUCCESS;
}

/* Like the real one, hands out the exported function itself, in its newest revision. */
CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
			     CUdriverProcAddressQueryResult *status)
{
	void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
	char revised[128];

	snprintf(revised, sizeof(revised), "%s_v2", name);
	*function = dlsym(self, revised);
	if (!*function && flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) {
		snprintf(revised, sizeof(revised), "%s_ptsz", name);
		*function = dlsym(self, revised);
	}
	if (!*function)
		*function = dlsym(self, name);
	dlclose(self);

	if (status)
		*status = *function ? CU_GET_PROC_ADDRESS_SUCCESS
				    : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
	return CUDA_SUCCESS;
}
