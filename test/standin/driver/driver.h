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

/* device.c */

bool device_exists(CUdevice device);
/* Takes size bytes of the device's capacity, or reports that they are not there. */
bool device_charge(CUdevice device, size_t size);
void device_refund(CUdevice device, size_t size);

/* region.c */

enum region_kind {
	REGION_DEVICE,
	REGION_MANAGED,
	REGION_PINNED,
	REGION_REGISTERED, /* pinned, but mapped by the caller */
	REGION_RESERVED,   /* address space for cuMemMap */
};

/* A range of addresses that the driver knows about. Regions never overlap. */
struct region {
	CUdeviceptr start;
	size_t size;
	enum region_kind kind;
	CUdevice device;
};

/* Maps fresh address space for a region on the current device. */
CUresult region_create(CUdeviceptr *start, size_t size, enum region_kind kind);
/* Records a region that is mapped already. */
CUresult region_insert(struct region region);
bool region_find(CUdeviceptr address, struct region *found);
/* Forgets the region that begins at start, and unmaps it if region_create mapped it. */
CUresult region_destroy(CUdeviceptr start);
