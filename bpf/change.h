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

/* A failure anywhere ends the era of all processes. Sums are kept apart by era, so
 * user space can tell what each process held at that instant. */
u32 era;
u64 era_began;

/* Returns the first era after now. Of failures in quick succession, the first stands for all. */
INLINE u32 end_era(void)
{
	const u64 shortest = 20 * 1000 * 1000;
	u64 now = bpf_ktime_get_ns();
	if (now - era_began < shortest)
		return era;
	era_began = now;
	return __sync_add_and_fetch(&era, 1);
}

/* Too large for the BPF stack to spare. */
const struct change no_change;

/* Counts the entries ever made, so that user space need not search an empty table. */
u64 changes_made;

static struct change *find_change(struct process *process, u32 stack, u32 pool)
{
	u32 zero = 0;
	void *table = bpf_map_lookup_elem(&changes, &zero);
	if (!table)
		return NULL;

	struct change_key key = {process->id, process->interval, stack, pool, era};
	struct change *change = bpf_map_lookup_elem(table, &key);
	if (change)
		return change;
	if (may_add_change(process) && !bpf_map_update_elem(table, &key, &no_change, BPF_NOEXIST))
		__sync_fetch_and_add(&changes_made, 1);
	change = bpf_map_lookup_elem(table, &key);
	if (!change)
		count_loss(process, LOSS_CHANGE);
	return change;
}

/* Books the birth of a block if size is positive, and else its death. Returns its sums, or NULL. */
static struct change *book(struct process *process, u32 stack, u64 pool, s64 size, s64 count)
{
	struct change *change = find_change(process, stack, pool);
	OPAQUE(pool);
	if (!change || pool >= POOLS)
		return NULL;

	/* A peak is gone before user space wakes. If there has been a new one since these
	 * sums last moved, they are still what they were at that peak. */
	if (change->record != process->record[pool]) {
		change->record = process->record[pool];
		change->bytes_at_record = change->allocated - change->freed;
		change->blocks_at_record = change->born - change->died;
	}
	s64 live = __sync_add_and_fetch(&process->live[pool], size);
	if (count < 0)
		__sync_fetch_and_add(&change->died, -count);
	else
		__sync_fetch_and_add(&change->born, count);
	if (size < 0) {
		__sync_fetch_and_add(&change->freed, -size);
		return change;
	}
	__sync_fetch_and_add(&change->allocated, size);
	if (live > change->peak)
		change->peak = live;
	if (live > process->record[pool])
		process->record[pool] = live;
	return change;
}
