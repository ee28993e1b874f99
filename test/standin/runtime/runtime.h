/*
 * What the files of libcudart.so.12 share. Like the real runtime, it gets all
 * its memory from the public entry points of libcuda.so.1.
 */
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "../settings.h"

/* Turns a driver's result into the runtime's, and keeps a failure for cudaGetLastError. */
cudaError_t report(CUresult result);

/* Gives the calling thread a context if it has none, as the first real call would. */
CUresult ensure_context(void);

/* Makes a call into the driver, unless there is no context to be had. */
#define IN_CONTEXT(call) report(ensure_context() ?: (call))

/* A value for an opaque handle that is unlike any other. */
void *new_handle(void);
