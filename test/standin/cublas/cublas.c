/*
 * Preloaded over the real cuBLAS and cuBLASLt, which do not start without a
 * GPU. Handles exist, and no product is computed. Zero means success.
 */
#include <string.h>

#include "../stub.h"

/* sizeof(cublasLtMatmulHeuristicResult_t) */
#define HEURISTIC_RESULT_SIZE 96

/* Handles hold no state, so one object serves for all. Later arguments are ignored. */
#define CREATES_HANDLE(name)                                                                       \
	int name(void **handle)                                                                    \
	{                                                                                          \
		*handle = &object;                                                                 \
		return 0;                                                                          \
	}

static char object;

int cublasGetMathMode(void *handle, int *mode)
{
	*mode = 0; /* CUBLAS_DEFAULT_MATH */
	return 0;
}

int cublasGetPointerMode_v2(void *handle, int *mode)
{
	*mode = 0; /* CUBLAS_POINTER_MODE_HOST */
	return 0;
}

/* Finds one algorithm, which needs no workspace. */
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *operation, void *a, void *b, void *c,
				   void *d, void *preference, int wanted, void *results, int *found)
{
	memset(results, 0, HEURISTIC_RESULT_SIZE);
	*found = 1;
	return 0;
}

CREATES_HANDLE(cublasCreate_v2)
CREATES_HANDLE(cublasLtMatmulDescCreate)
CREATES_HANDLE(cublasLtMatmulPreferenceCreate)
CREATES_HANDLE(cublasLtMatrixLayoutCreate)

IGNORED(cublasDestroy_v2)
IGNORED(cublasDgemm_v2)
IGNORED(cublasDotEx)
IGNORED(cublasGemmEx)
IGNORED(cublasGemmStridedBatchedEx)
IGNORED(cublasLtMatmul)
IGNORED(cublasLtMatmulDescDestroy)
IGNORED(cublasLtMatmulDescSetAttribute)
IGNORED(cublasLtMatmulPreferenceDestroy)
IGNORED(cublasLtMatmulPreferenceSetAttribute)
IGNORED(cublasLtMatrixLayoutDestroy)
IGNORED(cublasLtMatrixLayoutSetAttribute)
IGNORED(cublasSdot_v2)
IGNORED(cublasSetMathMode)
IGNORED(cublasSetPointerMode_v2)
IGNORED(cublasSetStream_v2)
IGNORED(cublasSetWorkspace_v2)
IGNORED(cublasSgemmEx)
IGNORED(cublasSgemmStridedBatched)
IGNORED(cublasSgemm_v2)
IGNORED(cublasSgemv_v2)
