/* The environment variables that shape the imaginary machine. */
#pragma once

#include <stdlib.h>

#define MAX_DEVICES 16
#define DRIVER_VERSION 12090

static inline size_t setting(const char *name, size_t fallback)
{
	const char *value = getenv(name);

	return value ? strtoull(value, NULL, 10) : fallback;
}

/* Bytes of memory on each device. Every process has that much to itself. */
static inline size_t device_capacity(void)
{
	return setting("STANDIN_MB", 8192) << 20;
}

static inline int device_count(void)
{
	size_t count = setting("STANDIN_GPUS", 1);

	return count < MAX_DEVICES ? count : MAX_DEVICES;
}

/* Copies to and from a device really happen up to this many bytes. */
static inline size_t real_copy_limit(void)
{
	return setting("STANDIN_COPY", 0);
}
