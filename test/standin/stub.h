/*
 * Entry points that ignore their arguments. They are declared without any, so
 * a file that uses these macros cannot include the real prototypes.
 */
#pragma once

#include <stdio.h>

/* The same number in CUresult and in cudaError_t. */
#define NOT_SUPPORTED 801

/* Succeeds without doing anything. */
#define IGNORED(name)                                                                              \
	int name(void)                                                                             \
	{                                                                                          \
		return 0;                                                                          \
	}

/* Exists so that its callers link. It fails aloud, to show what needs writing. */
#define UNSUPPORTED(name)                                                                          \
	int name(void)                                                                             \
	{                                                                                          \
		fprintf(stderr, "standin: %s is not supported\n", #name);                          \
		return NOT_SUPPORTED;                                                              \
	}
