/* With WRAPPER, stands in for mmap, as a library with a cache of registered memory does. Otherwise
 * it is PyTorch's CPU allocator on a pool of its own, as in a build that has mimalloc linked in. */
#define _GNU_SOURCE
#include <stddef.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef WRAPPER

void *mmap(void *address, size_t size, int protection, int flags, int fd, off_t offset)
{
	void *volatile result =
		(void *)syscall(SYS_mmap, address, size, protection, flags, fd, offset);
	return result;
}

void *mmap64(void *, size_t, int, int, int, off_t) __attribute__((alias("mmap")));

#else

#define POOL_SIZE (16 << 20)

/* c10::alloc_cpu. It reuses nothing. */
void *_ZN3c109alloc_cpuEm(size_t size)
{
	static char *next, *end;
	size = (size + 63) & ~63UL;
	if (size > (size_t)(end - next)) {
		size_t pool = size > POOL_SIZE ? size : POOL_SIZE;
		next = mmap(NULL, pool, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		end = next + pool;
	}
	next += size;
	return size ? next - size : NULL;
}

/* c10::free_cpu. */
void _ZN3c108free_cpuEPv(void *data)
{
	(void)data;
}

#endif
