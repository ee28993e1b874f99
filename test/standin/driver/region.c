/* The address space behind device and pinned memory, and the table of it. */
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <search.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "driver.h"

static void *regions; /* a tsearch tree of struct region */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Overlapping regions compare equal, so any address inside one finds it. */
static int compare(const void *left, const void *right)
{
	const struct region *a = left, *b = right;

	if (a->start + a->size <= b->start)
		return -1;
	return a->start >= b->start + b->size;
}

/* Device memory faults when the host touches it, unless copies have to work. */
static void *map_device(size_t size, bool accessible)
{
	int protection = accessible ? PROT_READ | PROT_WRITE : PROT_NONE;
	char *mapped = mmap(NULL, size + GRANULARITY, protection,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

	if (mapped == MAP_FAILED)
		return MAP_FAILED;

	size_t head = round_up((size_t)mapped, GRANULARITY) - (size_t)mapped;

	if (head)
		munmap(mapped, head);
	munmap(mapped + head + size, GRANULARITY - head);
	return mapped + head;
}

static void *map_pinned(size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_POPULATE,
		    -1, 0);
}

/* The real driver maps its device, whose pages the kernel counts as a file's. */
static void *map_managed(size_t size)
{
	char path[PATH_MAX];
	void *mapped = MAP_FAILED;

	if (!state_folder())
		return map_device(size, true);
	snprintf(path, sizeof(path) - NAME_MAX, "%s/managed-XXXXXX", state_folder());

	int file = mkdtemp(path) ? open(strcat(path, "/nvidia-uvm"), O_RDWR | O_CREAT, 0600) : -1;

	if (file < 0)
		return MAP_FAILED;
	if (!ftruncate(file, size))
		mapped = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
	close(file);
	return mapped;
}

static void *map_kind(enum region_kind kind, size_t size)
{
	if (kind == REGION_MANAGED)
		return map_managed(size);
	return kind == REGION_PINNED ? map_pinned(size) : map_device(size, real_copy_limit());
}

CUresult region_map(CUdeviceptr *start, struct region region)
{
	if (!region.size)
		return CUDA_ERROR_INVALID_VALUE;

	size_t length = round_up(region.size, getpagesize());
	void *mapped = map_kind(region.kind, length);

	if (mapped == MAP_FAILED)
		return CUDA_ERROR_OUT_OF_MEMORY;
	region.start = (CUdeviceptr)mapped;

	CUresult err = region_insert(region);

	if (err)
		munmap(mapped, length);
	else
		*start = region.start;
	return err;
}

CUresult region_create(CUdeviceptr *start, size_t size, enum region_kind kind)
{
	return region_map(start,
			  (struct region){.size = size, .kind = kind, .device = current_device()});
}

CUresult region_insert(struct region region)
{
	struct region *entry = malloc(sizeof(*entry));

	if (!entry)
		return CUDA_ERROR_OUT_OF_MEMORY;
	*entry = region;

	pthread_mutex_lock(&lock);
	struct region **node = tsearch(entry, &regions, compare);
	bool inserted = node && *node == entry;
	pthread_mutex_unlock(&lock);

	if (inserted)
		return CUDA_SUCCESS;
	free(entry);
	return CUDA_ERROR_INVALID_VALUE;
}

/* The caller holds the lock. */
static struct region *lookup(CUdeviceptr address)
{
	struct region **node =
		tfind(&(struct region){.start = address, .size = 1}, &regions, compare);

	return node ? *node : NULL;
}

bool region_find(CUdeviceptr address, struct region *found)
{
	pthread_mutex_lock(&lock);
	struct region *entry = lookup(address);
	if (entry)
		*found = *entry;
	pthread_mutex_unlock(&lock);

	return entry;
}

CUresult region_destroy(CUdeviceptr start)
{
	pthread_mutex_lock(&lock);
	struct region *entry = lookup(start);
	bool found = entry && entry->start == start;
	if (found)
		tdelete(entry, &regions, compare);
	pthread_mutex_unlock(&lock);

	if (!found)
		return CUDA_ERROR_INVALID_VALUE;
	if (entry->kind == REGION_DEVICE)
		spend_latency(entry->size);
	charge_refund(entry->charge);
	if (entry->kind != REGION_REGISTERED)
		munmap((void *)start, entry->size);
	free(entry);
	return CUDA_SUCCESS;
}
