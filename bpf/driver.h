/* cudaMalloc and cudaFree, and the libcuda calls beneath them, which have the
 * same arguments. They take milliseconds, so each is an event. */
#pragma once

#include "interval.h"

INLINE void send_device_event(struct current *cur, enum event_kind kind, u32 stack, u64 address,
			      u64 size)
{
	struct memory_event *event = BEGIN_EVENT(struct memory_event, cur->process, kind, stack);
	if (!event)
		return;
	event->address = address;
	event->size = size;
	send(event);
}

/* The driver's call overwrites the runtime's, and its return clears it: so one
 * allocation is sent once, whether one of them is probed or both. */
INLINE void on_device_alloc(struct current *cur, u64 result, u64 size)
{
	cur->thread->device_result = result;
	cur->thread->device_size = size;
}

INLINE void on_device_alloc_return(struct current *cur, u32 error)
{
	struct thread *thread = cur->thread;
	u64 address = thread->device_result && !error ? user_word(thread->device_result) : 0;
	thread->device_result = 0;
	if (!address)
		return;
	send_device_event(cur, EVENT_DEVICE_ALLOC, observe(cur, ALLOCATION), address,
			  thread->device_size);
	thread->new_segment = true;
}

/* Sent on entry, before another thread can be given the same address. */
INLINE void on_device_free(struct current *cur, u64 address)
{
	if (!address)
		return;
	observe(cur, FREE);
	send_device_event(cur, EVENT_DEVICE_FREE, 0, address, 0);
}
