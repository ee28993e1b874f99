/* What nvcc's generated code and PyTorch need to hear before they launch a kernel. */
#include "runtime.h"

/* The arguments of <<<...>>>, on their way from the call site to the kernel's host stub. */
static _Thread_local cudaLaunchConfig_t pending;

void **__cudaRegisterFatBinary(void *binary)
{
	static void *module;

	return &module;
}

unsigned int __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, cudaStream_t stream)
{
	pending = (cudaLaunchConfig_t){grid, block, shared, stream};
	return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared,
				       cudaStream_t *stream)
{
	*grid = pending.gridDim;
	*block = pending.blockDim;
	*shared = pending.dynamicSmemBytes;
	*stream = pending.stream;
	return cudaSuccess;
}

cudaError_t cudaFuncGetAttributes(struct cudaFuncAttributes *attributes, const void *kernel)
{
	*attributes = (struct cudaFuncAttributes){
		.maxThreadsPerBlock = 1024,
		.numRegs = 32,
		.ptxVersion = 80,
		.binaryVersion = 80,
	};
	return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, const void *kernel,
								   int block_size, size_t shared,
								   unsigned int flags)
{
	*blocks = 2;
	return cudaSuccess;
}
