/* A libc10 whose tensors lead nowhere, and ways to use up what the kernel has for a tracer. */
#include <sys/mman.h>

#include "hookable.h"

#define REPORTER(name) asm("_ZN3c1025ProfiledCPUMemoryReporter" name)

void born(void *reporter, long address, long size) REPORTER("3NewEPvm");
void freed(void *reporter, long address) REPORTER("6DeleteEPv");

HOOKABLE void born(void *reporter, long address, long size)
{
}

HOOKABLE void freed(void *reporter, long address)
{
}

long keep_tensors(long count)
{
	static long address = 1L << 40;

	while (count--)
		born(0, address += 64, 64);
	return 0;
}

long keep_large_tensor(long size)
{
	born(0, 1L << 41, size);
	return 0;
}

/* Each is too large to be deferred, and so makes two events. */
long churn_mappings(long count)
{
	const size_t size = 1 << 20;

	while (count--)
		munmap(mmap(0, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), size);
	return 0;
}

long churn_tensors(long count)
{
	while (count--) {
		born(0, 1L << 42, 64);
		freed(0, 1L << 42);
	}
	return 0;
}
