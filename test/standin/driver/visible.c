/* The ordinals that CUDA_VISIBLE_DEVICES gives the devices. It is read once, on first use. */
#include <ctype.h>
#include <pthread.h>
#include <string.h>

#include "driver.h"

static int buses[MAX_DEVICES];
static int count;

/* An entry is an index, or the start of exactly one UUID. Anything else gives -1. */
static int find_bus(const char *entry, size_t length)
{
	int found = -1;

	if (isdigit(*entry)) {
		unsigned long index = strtoul(entry, NULL, 10);

		return index < bus_count() ? index : -1;
	}
	for (int bus = 0; bus < bus_count() && length >= strlen("GPU-"); bus++) {
		char uuid[UUID_SIZE];

		format_uuid(uuid, bus);
		if (strncmp(uuid, entry, length))
			continue;
		if (found >= 0)
			return -1;
		found = bus;
	}
	return found;
}

static void enumerate(void)
{
	const char *list = getenv("CUDA_VISIBLE_DEVICES");
	bool seen[MAX_DEVICES] = {};

	if (!list) {
		for (; count < bus_count(); count++)
			buses[count] = count;
		return;
	}
	do {
		list += strspn(list, " ");

		size_t length = strcspn(list, ",");
		int bus = find_bus(list, length);

		/* An invalid entry ends the list, and a repeated one voids it. */
		if (bus < 0)
			return;
		if (seen[bus]) {
			count = 0;
			return;
		}
		seen[bus] = true;
		buses[count++] = bus;
		list += length;
	} while (*list++);
}

int device_count(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, enumerate);
	return count;
}

bool device_exists(CUdevice device)
{
	return device >= 0 && device < device_count();
}

int device_bus(CUdevice device)
{
	return device_exists(device) ? buses[device] : -1;
}

CUdevice device_on_bus(int bus)
{
	for (CUdevice device = 0; device < device_count(); device++)
		if (buses[device] == bus)
			return device;
	return -1;
}
