/* Keeps one process from filling a table that all of them share. Each test is
 * made before an entry is added, so threads can overshoot by an entry each. */
#pragma once

#include "process.h"

/* The full sizes. Under a memory limit, user space halves them table_shift times. */
#define MAX_RING_SIZE (32 << 20)
#define MAX_BLOCKS (1 << 21)
#define MAX_CHANGES (1 << 18)
#define MAX_SAMPLES (1 << 19)

volatile const u32 table_shift;
/* A small machine has a smaller ring in any case. */
volatile const u32 ring_size;

/* How many live tensors a process may have. User space lowers it as the table fills. */
u32 block_quota = MAX_BLOCKS / 2;

/* Counts the times that user space has emptied the ring and the table of changes. */
u32 drains;

/* The ids of the processes that have used up their quota of stacks. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(max_entries, 1 << 10);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, bool);
} over_stack_quota SEC(".maps");

INLINE bool may_add_stack(struct process *process)
{
	u32 id = process->id;
	return !bpf_map_lookup_elem(&over_stack_quota, &id);
}

INLINE struct drain_usage *drain_usage(struct process *process)
{
	if (process->usage.drain != drains)
		process->usage = (struct drain_usage){drains};
	return &process->usage;
}

INLINE bool may_add_change(struct process *process)
{
	return drain_usage(process)->changes++ < (MAX_CHANGES >> table_shift) / 2;
}

/* The last quarter of the ring is for processes that have sent little. */
INLINE bool may_send(struct process *process, u32 size, u64 waiting)
{
	struct drain_usage *usage = drain_usage(process);
	if (waiting > ring_size / 4 * 3 && usage->ring > ring_size / 16)
		return false;
	usage->ring += size;
	return true;
}

/* The pages of a native stack give way to the events about allocations. */
INLINE bool may_send_pages(struct process *process, u64 waiting)
{
	bool sent_little = drain_usage(process)->ring < ring_size / 64;
	return waiting < (sent_little ? ring_size / 8 * 7 : ring_size / 4) &&
	       may_add_stack(process);
}
