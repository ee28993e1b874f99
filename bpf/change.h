/* Sums the births and deaths of blocks by stack and interval. */
#pragma once

#include "quota.h"

struct change_table {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, MAX_CHANGES);
	MAP_INT(key_size, sizeof(struct change_key));
	MAP_INT(value_size, sizeof(struct change));
};

/* Holds the table that is being written. User space swaps it for an empty one,
 * which waits for every running program, and can then read exact sums. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	MAP_INT(max_entries, 1);
	MAP_TYPE(key, u32);
	struct change_table *values[];
} changes SEC(".maps");

/* A failure in any process starts a new failure epoch for all of them. Sums have no timestamp, but
 * they are kept apart by epoch, so user space can tell what each process held at the failure. */
u32 epoch;
u64 epochs_paid_until;

#define EPOCH_SPACING (20 * MILLISECOND)

/* Returns the number of the new epoch. Each adds entries to the table, so failures in quick
 * succession share one, once a burst of so many has had its own. */
INLINE u32 end_epoch(u32 burst)
{
	if (!take_turn(&epochs_paid_until, bpf_ktime_get_ns(), EPOCH_SPACING, burst))
		return epoch;
	return __sync_add_and_fetch(&epoch, 1);
}

/* The driver's refusals are many, and PyTorch gets over most. They must leave epochs for the
 * failures that the job sees. */
#define REFUSAL_BURST 4
#define FAILURE_BURST 16

/* Tells whether most of that burst is used up. */
INLINE bool failures_abound(void)
{
	return is_over_rate(epochs_paid_until, bpf_ktime_get_ns(),
			    FAILURE_BURST * 3 / 4 * EPOCH_SPACING);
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

	struct change_key key = {process->id, process->interval, stack, pool, epoch};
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

/* Records a block's birth if size is positive, and else its death. Returns its sums, or NULL. */
static struct change *record_change(struct process *process, u32 stack, u64 pool, s64 size,
				    s64 count)
{
	struct change *change = find_change(process, stack, pool);
	OPAQUE(pool);
	if (!change || pool >= POOLS)
		return NULL;

	/* A peak is gone before user space wakes. If the pool has reached a new high since these
	 * sums last changed, they still have their values at that peak, so keep a copy. */
	if (change->high_water != process->high_water[pool]) {
		change->high_water = process->high_water[pool];
		change->bytes_at_high_water = change->allocated - change->freed;
		change->blocks_at_high_water = change->born - change->died;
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
	if (live > process->high_water[pool])
		process->high_water[pool] = live;
	return change;
}
