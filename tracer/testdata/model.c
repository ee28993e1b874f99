/* Threads that allocate, free, remap and unmap at random, and keep their own books.
 * They pass blocks to each other, so that an address is often another thread's a moment later. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define PAGE getpagesize()
#define SLOTS 256
#define THREADS 8

enum kind {
	MAPPING,
	TENSOR,
	DEVICE,
	KINDS
};

static struct slot {
	pthread_mutex_t lock;
	char *address;
	long size;
} slots[KINDS][SLOTS];

static atomic_long next_tensor = 1L << 40;
static pthread_mutex_t driver_lock;
static void (*born)(void *, char *, long), (*freed)(void *, char *);
static int (*device_alloc)(char **, long), (*device_free)(char *);

static void change_mapping(struct slot *slot, long size, int way)
{
	char *moved;

	if (!slot->size) {
		slot->address =
			mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		slot->size = size;
	} else if (way == 0) {
		moved = mremap(slot->address, slot->size, size, MREMAP_MAYMOVE);
		if (moved != MAP_FAILED)
			slot->address = moved, slot->size = size;
	} else if (way == 1 && size < slot->size) {
		munmap(slot->address, size);
		slot->address += size, slot->size -= size;
	} else if (way == 2 && size < slot->size) {
		munmap(slot->address + size, slot->size - size);
		slot->size = size;
	} else if (way == 3 && size < slot->size) {
		mmap(slot->address + PAGE, size, PROT_READ | PROT_WRITE,
		     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	} else {
		munmap(slot->address, slot->size);
		slot->size = 0;
	}
}

static void change_block(enum kind kind, struct slot *slot, long size)
{
	if (kind == TENSOR && slot->size) {
		freed(0, slot->address);
	} else if (kind == TENSOR) {
		born(0, slot->address = (char *)atomic_fetch_add(&next_tensor, size), size);
	} else {
		pthread_mutex_lock(&driver_lock);
		slot->size ? device_free(slot->address) : device_alloc(&slot->address, size);
		pthread_mutex_unlock(&driver_lock);
	}
	slot->size = slot->size ? 0 : size;
}

static long turns;

static void *work(void *seed)
{
	unsigned int state = (long)seed;

	for (long turn = 0; turn < turns; turn++) {
		enum kind kind = rand_r(&state) % 4 % KINDS;
		struct slot *slot = &slots[kind][rand_r(&state) % SLOTS];
		long size = 1 + rand_r(&state) % 24;

		pthread_mutex_lock(&slot->lock);
		if (kind == MAPPING)
			change_mapping(slot, size * PAGE, rand_r(&state) % 6);
		else
			change_block(kind, slot, size * 1001);
		pthread_mutex_unlock(&slot->lock);
	}
	return 0;
}

long churn(long seed, long count)
{
	pthread_t threads[THREADS];

	born = dlsym(RTLD_DEFAULT, "_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm");
	freed = dlsym(RTLD_DEFAULT, "_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv");
	device_alloc = dlsym(RTLD_DEFAULT, "cuMemAlloc_v2");
	device_free = dlsym(RTLD_DEFAULT, "cuMemFree_v2");
	turns = count;
	for (long i = 0; i < THREADS; i++)
		pthread_create(&threads[i], 0, work, (void *)(seed * THREADS + i));
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], 0);
	return 0;
}

long live(long kind)
{
	long bytes = 0;

	for (int i = 0; i < SLOTS; i++)
		bytes += slots[kind][i].size;
	return bytes;
}
