/* Calls into CUDA's driver, and into the runtime above it. Each is an event,
 * whose arguments user space makes sense of. */
#pragma once

#include "block_list.h"
#include "native.h"
#include "segment.h"
#include "site.h"

/* The driver and the runtime have the same number for it. */
#define CUDA_OUT_OF_MEMORY 2

INLINE bool releases(u64 cookie)
{
	return (enum hook)cookie >= HOOK_DEVICE_FREE;
}

INLINE struct driver_event *begin_driver_event(struct current *cur, enum event_kind kind, u32 stack)
{
	struct thread *thread = cur->thread;
	struct driver_event *event = BEGIN_EVENT(struct driver_event, cur->process, kind, stack);
	if (!event)
		return NULL;
	event->cookie = thread->call.cookie;
	for (int i = 0; i < 4; i++)
		event->args[i] = thread->call.args[i];
	event->device = (thread->chosen_device ?: thread->tensor_device) - 1;
	return event;
}

/* A context that is not known changes nothing yet. It is from before the attach, or still to be
 * retained: the runtime sets a context first. */
INLINE void on_set_context(struct current *cur, u64 context)
{
	cur->thread->unknown_context = context;
	for (u32 device = 0; context && device < MAX_DEVICES; device++) {
		if (cur->process->contexts[device] == context) {
			cur->thread->chosen_device = device + 1;
			cur->thread->unknown_context = 0;
			return;
		}
	}
}

/* A release is sent on entry, before another thread can be given the same address. */
INLINE void on_release(struct current *cur, enum hook hook, u64 address, u64 size)
{
	bool busy = false;
	u32 stack = observe(cur, FREE);
	if (hook != HOOK_RELEASE) {
		busy = forget_segments(cur, address, hook == HOOK_DEVICE_UNMAP ? size : 1);
		/* Have PyTorch's next report sent, to confirm what it still holds. */
		__builtin_memset(cur->process->reserved, 0xff, sizeof(cur->process->reserved));
	}
	struct driver_event *event = begin_driver_event(cur, EVENT_DRIVER_RELEASE, stack);
	if (!event)
		return;
	event->busy = busy;
	send(event);
}

/* The driver's call overwrites the runtime's, and its return clears it: so one
 * call is sent once, whether one of them is probed or both. */
INLINE void on_driver_call(struct current *cur, u64 cookie)
{
	struct thread *thread = cur->thread;
	bool sent = releases(thread->call.cookie) &&
		    thread->call.args[0] == argument(thread, cookie, 1);
	/* The call may lock any of the host's pages. */
	settle_mappings(cur->process, 0, -1);
	thread->call.cookie = cookie;
	thread->call.args[0] = argument(thread, cookie, 1);
	thread->call.args[1] = argument(thread, cookie, 2);
	thread->call.args[2] = argument(thread, cookie, 3);
	thread->call.args[3] = argument(thread, cookie, 4);
	if (releases(cookie) && !sent && thread->call.args[0])
		on_release(cur, cookie, thread->call.args[0], thread->call.args[1]);
	thread->call.start = bpf_ktime_get_ns();
	on_set_context(cur, thread->unknown_context);
}

INLINE void note_fresh(struct thread *thread, u64 address, u64 size, bool continues)
{
	if (!continues || thread->fresh.size != size)
		thread->fresh.first = address;
	thread->fresh.last = address;
	thread->fresh.size = size;
}

INLINE void on_driver_return(struct current *cur, u32 error)
{
	struct thread *thread = cur->thread;
	enum hook hook = thread->call.cookie;
	if (!hook)
		return;
	u64 duration = bpf_ktime_get_ns() - thread->call.start;
	u64 *args = thread->call.args;
	u32 stack = releases(hook) ? STACK_UNKNOWN : observe_native(cur);
	struct driver_event *event = begin_driver_event(cur, EVENT_DRIVER_RETURN, stack);
	thread->call.cookie = 0;
	if (!event)
		return;
	event->duration = duration;
	event->error = error;
	if (error == CUDA_OUT_OF_MEMORY) {
		event->epoch = end_epoch(REFUSAL_BURST);
		/* As in on_failure. */
		thread->seen_at = event->header.time;
	}
	if (!error && !releases(hook) && hook != HOOK_DEVICE_MAP) {
		event->results[0] = user_word(args[0]);
		event->results[1] = user_word(args[1]);
		event->results[2] = user_word(args[2] + sizeof(u64));
	}
	if (!error && hook == HOOK_DEVICE_ALLOC)
		note_fresh(thread, event->results[0], args[1], false);
	if (!error && hook == HOOK_DEVICE_MAP) {
		note_fresh(thread, args[0], args[1], true);
		cur->process->maps_pages = true;
	}
	send(event);
	if (cur->process->detail != DETAIL_PAUSED || !thread->fresh.size)
		return;
	/* The blocks that go into these pieces will not be seen. */
	thread->fresh.size = 0;
	list_new_high(cur->process, thread, stack, args[1]);
}

INLINE void on_context_retained(struct current *cur, u32 error)
{
	u64 device = cur->thread->context_device;
	OPAQUE(device);
	if (!error && device < MAX_DEVICES)
		cur->process->contexts[device] = user_word(cur->thread->context_result);
}
