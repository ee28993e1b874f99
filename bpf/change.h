/* Sums the births and deaths of blocks by stack and interval. */
#pragma once

#include "share.h"

struct change_table {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, MAX_CHANGES);
	MAP_INT(key_size, sizeof(struct change_key));
	MAP_INT(value_size, sizeof(struct change));
};

/* Holds the table that is being written. User space swaps it for an empty one,
 * which waits for every running program, and then drains it in peace. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	MAP_INT(max_entries, 1);
	MAP_TYPE(key, u32);
	struct change_table *values[];
} changes SEC(".maps");

static struct change *find_change(struct process *process, u32 stack, u32 pool)
{
	u32 zero = 0;
	void *table = bpf_map_lookup_elem(&changes, &zero);
	if (!table)
		return NULL;

	struct change_key key = {process->id, process->interval, stack, pool};
	struct change *change = bpf_map_lookup_elem(table, &key);
	if (change)
		return change;
	if (may_add_change(process))
		bpf_map_update_elem(table, &key, &(struct change){}, BPF_NOEXIST);
	change = bpf_map_lookup_elem(table, &key);
	if (!change)
		count_loss(process, LOSS_CHANGE);
	return change;
}

/* Books the birth of a block if size is positive, and else its death. */
static void book(struct process *process, u32 stack, u64 pool, s64 size, s64 count)
{
	struct change *change = find_change(process, stack, pool);
	OPAQUE(pool);
	if (!change || pool > HEAP_POOL)
		return;

	s64 live = __sync_add_and_fetch(&process->live[pool], size);
	__sync_fetch_and_add(&change->blocks, count);
	if (size < 0) {
		__sync_fetch_and_add(&change->freed, -size);
		return;
	}
	__sync_fetch_and_add(&change->allocated, size);
	if (live > change->peak)
		change->peak = live;
}
