/* The ring that carries rare events to user space. */
#pragma once

#include "quota.h"

struct {
	MAP_INT(type, BPF_MAP_TYPE_RINGBUF);
	MAP_INT(max_entries, MAX_RING_SIZE);
} events SEC(".maps");

/* Returns an event of no process, zeroed unless it is large. Returns NULL if
 * the ring is full. */
INLINE void *reserve_event(enum event_kind kind, u32 size)
{
	struct event_header *header = bpf_ringbuf_reserve(&events, size, 0);
	if (!header)
		return NULL;
	__builtin_memset(__builtin_assume_aligned(header, 8), 0,
			 size > 1024 ? sizeof(*header) : size);
	header->kind = kind;
	header->thread = bpf_get_current_pid_tgid();
	header->time = bpf_ktime_get_ns();
	return header;
}

/* Tells whether the ring is too full for optional events. */
INLINE bool reader_is_behind(void)
{
	return bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) > ring_size / 2;
}

/* It is global so that the verifier checks it once. */
__attribute__((noinline)) int has_room(struct process *process, u32 size)
{
	return process && may_send(process, size, bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA));
}

/* Reserves an event of a process. If there is no room, it counts a loss against the process. */
INLINE void *begin_event(struct process *process, enum event_kind kind, u32 stack, u32 size)
{
	bool vital = IS_LIFECYCLE(kind);
	struct event_header *header =
		vital || has_room(process, size) ? reserve_event(kind, size) : NULL;
	if (!header) {
		count_loss(process, LOSS_EVENT);
		return NULL;
	}
	header->process = process->id;
	header->interval = process->interval;
	header->stack = stack;
	return header;
}

#define BEGIN_EVENT(type, process, kind, stack)                                                    \
	((type *)begin_event(process, kind, stack, sizeof(type)))

/* Sends an event that can wait for the next drain. Waking the reader would cost
 * the job more than the event did. */
INLINE void send(void *event)
{
	bool filling = bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) > ring_size / 32;
	bpf_ringbuf_submit(event, filling ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
}

/* Sends an event that user space must act on while the process is still there. */
INLINE void send_now(void *event)
{
	bpf_ringbuf_submit(event, BPF_RB_FORCE_WAKEUP);
}
