/* An allocator for torch.cuda.MemPool that can give its pages back while the
 * tensors in them live on, as inference engines do between rollouts. */
#include <stddef.h>
#include <stdint.h>

struct properties {
	int type, handle_types, location, device;
	uint64_t unused[2];
};

int cuMemAddressReserve(uint64_t *, size_t, size_t, uint64_t, uint64_t);
int cuMemCreate(uint64_t *, size_t, const struct properties *, uint64_t);
int cuMemMap(uint64_t, size_t, size_t, uint64_t, uint64_t);
int cuMemUnmap(uint64_t, size_t);
int cuMemRelease(uint64_t);

static struct segment {
	uint64_t address, size, handle;
} segments[64];
static int count;

static void back(struct segment *segment)
{
	struct properties on_first_gpu = {.type = 1, .location = 1};

	cuMemCreate(&segment->handle, segment->size, &on_first_gpu, 0);
	cuMemMap(segment->address, segment->size, 0, segment->handle, 0);
}

void *allocate(size_t size, int device, void *stream)
{
	struct segment *segment = &segments[count++];

	segment->size = size;
	cuMemAddressReserve(&segment->address, size, 0, 0, 0);
	back(segment);
	return (void *)segment->address;
}

void release(void *address, size_t size, int device, void *stream)
{
}

/* Returns the bytes that went back to the driver. */
uint64_t fall_asleep(void)
{
	uint64_t bytes = 0;

	for (int i = 0; i < count; i++) {
		cuMemUnmap(segments[i].address, segments[i].size);
		cuMemRelease(segments[i].handle);
		bytes += segments[i].size;
	}
	return bytes;
}

void wake(void)
{
	for (int i = 0; i < count; i++)
		back(&segments[i]);
}
