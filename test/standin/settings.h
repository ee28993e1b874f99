/* The environment variables that shape the imaginary machine. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#define MAX_DEVICES 16
#define DRIVER_VERSION 12090
#define DEVICE_NAME "Stand-in GPU"
#define UUID_SIZE 41

static inline size_t setting(const char *name, size_t fallback)
{
	const char *value = getenv(name);

	return value ? strtoull(value, NULL, 10) : fallback;
}

/* The folder through which processes share the devices. With none, each has its own. */
static inline const char *state_folder(void)
{
	const char *folder = getenv("STANDIN_STATE");

	return folder && *folder ? folder : NULL;
}

/* Bytes that can be allocated on each device. */
static inline size_t device_capacity(void)
{
	return setting("STANDIN_MB", 8192) << 20;
}

/* Whether NVML says that the devices have no memory of their own. */
static inline int is_unified(void)
{
	return setting("STANDIN_UNIFIED", 0) != 0;
}

/* What a context takes from its device, through no allocation call. */
static inline size_t context_size(void)
{
	return setting("STANDIN_CONTEXT_MB", 0) << 20;
}

/* A device's bus is its place in the machine, whatever CUDA_VISIBLE_DEVICES says. */
static inline int bus_count(void)
{
	size_t count = setting("STANDIN_GPUS", 1);

	return count < MAX_DEVICES ? count : MAX_DEVICES;
}

/* The first and the last byte of a UUID; the rest are zero. */
static inline unsigned char uuid_byte(int bus)
{
	return bus + 1;
}

static inline void format_uuid(char text[UUID_SIZE], int bus)
{
	snprintf(text, UUID_SIZE, "GPU-%02x000000-0000-0000-0000-0000000000%02x", uuid_byte(bus),
		 uuid_byte(bus));
}

/* Copies to and from a device really happen up to this many bytes. */
static inline size_t real_copy_limit(void)
{
	return setting("STANDIN_COPY", 0);
}

/* Microseconds that each call takes which gets or gives back device memory. */
static inline size_t call_latency(void)
{
	return setting("STANDIN_CALL_US", 0);
}

/* Microseconds more for each GiB in such a call. */
static inline size_t gib_latency(void)
{
	return setting("STANDIN_GIB_US", 0);
}

/* Microseconds that each kernel takes. */
static inline size_t kernel_latency(void)
{
	return setting("STANDIN_KERNEL_US", 0);
}
