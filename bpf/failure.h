/* Allocations that fail, and signals that end a process for want of memory. */
#pragma once

#include "block_list.h"
#include "shm.h"

enum {
	SIGBUS = 7,
	SIGKILL = 9
};

INLINE struct failure_event *begin_failure(struct current *cur, enum failure failure, u32 stack,
					   u64 wanted)
{
	struct failure_event *event =
		BEGIN_EVENT(struct failure_event, cur->process, EVENT_FAILURE, stack);
	if (!event)
		return NULL;
	event->failure = failure;
	event->epoch = end_epoch(FAILURE_BURST);
	event->wanted = wanted;
	/* The next interval may be dated back to this, and must not come before the failure. */
	cur->thread->seen_at = event->header.time;
	return event;
}

INLINE void on_failure(struct current *cur, enum failure failure, u64 wanted)
{
	struct failure_event *event = begin_failure(cur, failure, observe(cur, ALLOCATION), wanted);
	if (event)
		send_now(event);
}

/* c10::reportOutOfMemoryToProfiler(size, allocated, reserved, device) */
INLINE void on_cuda_failure(struct current *cur, u64 wanted, s64 allocated, u64 reserved,
			    u64 device)
{
	struct process *process = cur->process;
	u64 index = (u8)(device >> 8);
	if (!is_gpu(device))
		return;
	u32 stack = observe(cur, ALLOCATION);
	read_counters(process, 0);
	OPAQUE(index);
	if (index < MAX_DEVICES) {
		set_level(process, index, allocated);
		if (reserved != process->reserved[index])
			send_reserved(process, index, reserved, 0, 0);
	}
	/* A job that does little but fail has the same blocks each time. */
	bool repeated = allocated == process->listed_at_failure && failures_abound();
	bool listed = !repeated && list_blocks(process, cur->thread, index, FAILURE_CREDIT);
	if (listed)
		process->listed_at_failure = allocated;

	u32 earlier_epoch = epoch;
	struct failure_event *event = begin_failure(cur, FAILED_TENSOR, stack, wanted);
	if (!event)
		return;
	event->list = (struct block_list){allocated, index, listed};
	event->reserved = reserved;
	/* To wake the reader for each of a thousand failures a second would cost the job too much.
	 */
	if (event->epoch == earlier_epoch)
		send(event);
	else
		send_now(event);
}

/* The victim's memory is gone by the time user space could read its cgroups. */
INLINE void read_cgroups(struct failure_event *event, struct task_struct *task)
{
	/* This many pages are no limit. */
	const s64 unlimited = (1ULL << 60) / page_size;
	if (!ENUMERATOR_EXISTS(enum cgroup_subsys_id, memory_cgrp_id))
		return;
	struct css_set *set = KERNEL_READ(task->cgroups);
	struct mem_cgroup *group;
	bpf_probe_read_kernel(&group, sizeof(group),
			      (void **)&set->subsys +
				      ENUMERATOR(enum cgroup_subsys_id, memory_cgrp_id));
	struct page_counter *counter = &group->memory;
	for (int depth = 0; depth < 8 && counter; depth++, counter = KERNEL_READ(counter->parent)) {
		s64 used = KERNEL_READ(counter->usage.counter), limit = KERNEL_READ(counter->max);
		if (limit < unlimited &&
		    (!event->limit || limit - used < event->limit - event->used)) {
			event->used = used;
			event->limit = limit;
		}
	}
}

/* Runs in whoever sends the signal. */
INLINE void on_deadly_signal(int signal, struct task_struct *victim)
{
	struct process *process = find_process(victim);
	if (!process || !process->id)
		return;
	struct failure_event *event = BEGIN_EVENT(struct failure_event, process, EVENT_FAILURE, 0);
	if (!event)
		return;
	struct task_struct *sender = bpf_get_current_task_btf();
	struct mm_struct *mm = victim->mm;
	event->header.pid = visible_pid(sender);
	event->failure = signal == SIGKILL ? KILLED : BUS_ERROR;
	event->epoch = end_epoch(FAILURE_BURST);
	event->resident_anon = RESIDENT_PAGES(mm, MM_ANONPAGES);
	bpf_probe_read_kernel_str(event->program, sizeof(event->program),
				  sender->group_leader->comm);
	read_cgroups(event, victim);
	send_now(event);
}
