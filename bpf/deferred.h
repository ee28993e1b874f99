/* Keeps a job that does little but map and unmap memory from paying for each call.
 *
 * Once a thread maps at a great rate, its small mappings wait in the process's entry. Most are
 * unmapped from there, and never become events. The rest are sent as their interval ends, at the
 * next drain, or before any call that touches them.
 *
 * Most of a call's cost is to read who made it. So a mapping that looks like the last one, which is
 * gone again, is taken to be from the same place. Should such a mapping last, it may be a leak on
 * another line, and from then on each is read. */
#pragma once

#include "event.h"

/* A slot's address is this while its other fields are being written. */
#define SLOT_BUSY 1

/* A thread may make 500 mappings a second in full, and 1,000 at once. */
#define MAPPING_SPACING (2 * MILLISECOND)
#define MAPPING_BURST 1000
/* So many mappings in a row are taken to be from the place of the last that was read. */
#define MAX_REPEATS 64
/* Smaller than an arena of Python's. */
#define MAX_DEFERRED_SIZE (1 << 20)

/* Counts a mapping that is made at some time, and tells whether the thread is over its rate. */
INLINE bool maps_too_often(struct thread *thread, u64 now)
{
	return !take_turn(&thread->mappings_paid_until, now, MAPPING_SPACING, MAPPING_BURST);
}

/* Takes the mapping in the thread's scratch space, and tells whether there was room. */
__attribute__((noinline)) int defer_mapping(struct process *process, struct thread *thread)
{
	if (!process || !thread)
		return false;
	for (int i = 0; i < DEFERRED_MAPPINGS; i++) {
		struct deferred_mapping *slot = &process->deferred[i];
		if (slot->address || __sync_val_compare_and_swap(&slot->address, 0, SLOT_BUSY))
			continue;
		process->deferred_at = thread->metered_from;
		slot->call = thread->new_mapping.call;
		__sync_lock_test_and_set(&slot->address, thread->new_mapping.address);
		return true;
	}
	return false;
}

/* Forgets a mapping that is being unmapped, and tells whether it was a deferred one. */
__attribute__((noinline)) int cancel_mapping(struct process *process, u64 address, u64 size)
{
	if (!process)
		return false;
	for (int i = 0; i < DEFERRED_MAPPINGS; i++) {
		struct deferred_mapping *slot = &process->deferred[i];
		if (slot->address == address && slot->call.size == size)
			return __sync_val_compare_and_swap(&slot->address, address, 0) == address;
	}
	return false;
}

/* Takes a new mapping for the thread's latest. */
INLINE void follow_repetition(struct repetition *repetition, u64 address, bool assumed)
{
	repetition->disproved |= repetition->assumed && repetition->live;
	repetition->live = address;
	repetition->assumed = assumed;
}

/* Defers a mapping as a repeat of the thread's last, and tells whether it has. */
INLINE bool repeat_mapping(struct current *cur, u64 address, u64 size, u32 protection, u32 flags,
			   u64 sp)
{
	struct thread *thread = cur->thread;
	struct repetition *repetition = &thread->repetition;
	struct deferred_mapping *last = &thread->new_mapping;
	if (!repetition->left || repetition->sp != sp || last->call.size != size ||
	    last->call.protection != protection || last->call.flags != flags)
		return false;
	/* The chunks of Python's data stack lie on top of each other, and have no line. */
	bool is_chunk = repetition->of_chunks;
	if (!is_chunk && (repetition->live || repetition->disproved))
		return false;
	last->address = address;
	if (!defer_mapping(cur->process, thread))
		return false;
	thread->mapping = address;
	thread->mapping_size = size;
	if (is_chunk)
		thread->chunk = address;
	follow_repetition(repetition, address, !is_chunk);
	repetition->left--;
	return true;
}

__attribute__((noinline)) int send_deferred(struct process *process, u32 index)
{
	u64 i = index;
	OPAQUE(i);
	if (!process || i >= DEFERRED_MAPPINGS)
		return 0;
	struct deferred_mapping *slot = &process->deferred[i];
	u64 address = slot->address;
	/* The event gets its place first, so that it is ahead of the munmap that finds no slot. */
	struct memory_event *event =
		BEGIN_EVENT(struct memory_event, process, EVENT_MAP, slot->call.stack);
	if (!event)
		return 0;
	event->address = address;
	event->size = slot->call.size;
	event->flags = slot->call.flags;
	event->protection = slot->call.protection;
	__builtin_memcpy(event->callers, slot->call.callers, sizeof(event->callers));
	if (address > SLOT_BUSY &&
	    __sync_val_compare_and_swap(&slot->address, address, 0) == address)
		send(event);
	else
		bpf_ringbuf_discard(event, BPF_RB_NO_WAKEUP);
	return 0;
}

/* Sends the deferred mappings that overlap a range. */
__attribute__((noinline)) int send_deferred_in(struct process *process, u64 start, u64 end)
{
	if (!process)
		return 0;
	for (int i = 0; i < DEFERRED_MAPPINGS; i++) {
		struct deferred_mapping *slot = &process->deferred[i];
		u64 address = slot->address;
		if (address > SLOT_BUSY && address < end && start < address + slot->call.size)
			send_deferred(process, i);
	}
	return 0;
}

/* Call this before an event about a range of addresses. */
INLINE void settle_mappings(struct process *process, u64 address, u64 size)
{
	if (process->deferred_at)
		send_deferred_in(process, address, address + size);
}
