/* A libcuda with few functions to probe. Its addresses lead nowhere. */
#include <stddef.h>

int cuMemAlloc_v2(size_t *address, size_t size)
{
	static size_t next = 1UL << 40;

	*address = next;
	next += size;
	return 0;
}

int cuMemFree_v2(size_t address)
{
	return !address;
}
