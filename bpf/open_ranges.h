/* The ranges that a thread has open, which are part of its stack. */
#pragma once

#include "python.h"

/* A range that more coroutines are in than there are slots for. */
#define ANY_TASK 1
#define OTHER_TASK 0x80000000

INLINE struct open_range *range_at(struct thread *thread, u64 index)
{
	OPAQUE(index);
	return &thread->ranges[index & (MAX_RANGES - 1)];
}

/* Returns what a stack event says of a slot. */
INLINE u32 range_in_stack(struct thread *thread, u32 index)
{
	struct open_range *range = range_at(thread, index);
	if (!range->count || !range->id)
		return 0;
	bool own = range->task == thread->walk.task || range->task == ANY_TASK;
	return own ? range->id : range->id | OTHER_TASK;
}

static long hash_range(u32 index, struct thread **context)
{
	struct thread *thread = *context;
	u32 id = range_in_stack(thread, index);
	/* Other tasks come and go in any order, and each order must not be a new stack. */
	if (id & OTHER_TASK)
		thread->walk.other_ranges |= 1ULL << (mix(0, id) & 63);
	else if (id)
		thread->ranges_hash = mix(thread->ranges_hash, id);
	return LOOP_CONTINUE;
}
LOOP_BODY(hash_range, MAX_RANGES)

/* Hashes the ranges, as they bear on the stack that has just been walked. */
INLINE void hash_ranges(struct thread *thread)
{
	thread->ranges_hash = thread->walk.other_ranges = 0;
	thread->ranges_task = thread->walk.task;
	LOOP(hash_range, &thread);
	thread->ranges_hash += thread->walk.other_ranges * HASH_FACTOR;
}
