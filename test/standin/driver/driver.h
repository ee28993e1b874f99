/*
 * What the files of libcuda.so.1 share. No entry point calls another: a probe
 * on one fires once for each call from outside.
 */
#pragma once

#include <cuda.h>
#include <stdbool.h>
#include <stddef.h>

#include "../settings.h"

/* Device addresses are aligned to this, as they are on real hardware. */
#define GRANULARITY ((size_t)2 << 20)

static inline size_t round_up(size_t n, size_t multiple)
{
	return (n + multiple - 1) / multiple * multiple;
}

/* context.c */

CUdevice current_device(void);

/* visible.c */

int device_count(void);
bool device_exists(CUdevice device);
int device_bus(CUdevice device);
/* The ordinal of the device on a bus, or -1 if this process cannot see it. */
CUdevice device_on_bus(int bus);

/* capacity.c */

/* A part of a device's capacity. The zero value is none. */
struct charge {
	CUdevice device;
	size_t size;
	unsigned int generation; /* of forks: a child cannot give back what its parent took */
};

/* Takes size bytes of the device's capacity, or reports that they are not there. */
bool charge_take(struct charge *charge, CUdevice device, size_t size);
/* The same for a context, which is never given back. */
bool charge_context(CUdevice device);
void charge_refund(struct charge charge);
/* What this process has allocated on a device, which leaves out its context. */
size_t allocated_bytes(CUdevice device);

/* latency.c */

/* Sleeps as long as a call on size bytes of device memory takes. Hold no lock. */
void spend_latency(size_t size);

/* memory.c */

CUresult device_allocate(CUdeviceptr *pointer, size_t size, CUdevice device);

/* region.c */

enum region_kind {
	REGION_DEVICE,
	REGION_MANAGED,
	REGION_PINNED,
	REGION_REGISTERED, /* pinned, but mapped by the caller */
	REGION_IMPORTED,   /* another process's device memory */
	REGION_RESERVED,   /* address space for cuMemMap */
};

/* A range of addresses that the driver knows about. Regions never overlap. */
struct region {
	CUdeviceptr start;
	size_t size;
	enum region_kind kind;
	CUdevice device;
	struct charge charge;
};

/* Maps fresh address space for a region that lacks only its start. */
CUresult region_map(CUdeviceptr *start, struct region region);
/* The same for an uncharged region on the current device. */
CUresult region_create(CUdeviceptr *start, size_t size, enum region_kind kind);
/* Records a region that is mapped already. */
CUresult region_insert(struct region region);
bool region_find(CUdeviceptr address, struct region *found);
/* Forgets the region that begins at start, and unmaps it if the driver mapped it. */
CUresult region_destroy(CUdeviceptr start);
