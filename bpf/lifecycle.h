/* Follows fork, exec and exit in the kernel, so that no child is ever unseen. */
#pragma once

#include "event.h"
#include "python.h"

u32 last_process_id;

/* Too large for the BPF stack to spare. */
const struct process blank_process;

INLINE struct process_event *begin_process_event(struct process *process, enum event_kind kind,
						 struct task_struct *task)
{
	struct process_event *event = BEGIN_EVENT(struct process_event, process, kind, 0);
	if (!event)
		return NULL;
	event->header.pid = visible_pid(task);
	for (int i = 0; i < LOSS_KINDS; i++)
		event->lost[i] = process->lost[i];
	for (int i = 0; i < COSTS; i++)
		event->cost[i] = process->cost[i];
	bpf_probe_read_kernel_str(event->name, sizeof(event->name), task->comm);
	return event;
}

/* Gives a task's PID a fresh entry, and announces it. Returns its id, or zero. */
INLINE u32 add_process(struct process *parent, enum event_kind kind, struct task_struct *task)
{
	struct process_event *event = begin_process_event(parent, kind, task);
	if (!event)
		return 0;
	event->parent = parent->id;

	u32 pid = event->header.pid;
	struct process *process = NULL;
	if (!bpf_map_update_elem(&processes, &pid, &blank_process, BPF_ANY))
		process = bpf_map_lookup_elem(&processes, &pid);
	if (!process) {
		bpf_ringbuf_discard(event, BPF_RB_NO_WAKEUP);
		count_loss(parent, LOSS_EVENT);
		return 0;
	}
	/* A loader forks new workers all the time, so they get next to no credit of their own. */
	if (kind == EVENT_FORK && (parent->high_water[HOST_POOL] || parent->backward_stack))
		process->spins_paid_until = event->header.time + (SPIN_BURST - 128) * SPIN_SPACING;
	u32 id = process->id = event->header.process = __sync_add_and_fetch(&last_process_id, 2);
	send_now(event);
	return id;
}

INLINE void on_fork(struct task_struct *task, struct task_struct *child)
{
	struct process *parent = find_process(task);
	if (!parent)
		return;
	u32 id = add_process(parent, (u64)child->mm == (u64)task->mm ? EVENT_VFORK : EVENT_FORK,
			     child);
	struct python_layout *layout = bpf_map_lookup_elem(&interpreters, &parent->id);
	if (id && layout)
		bpf_map_update_elem(&interpreters, &id, layout, BPF_ANY);
}

INLINE void on_exec(struct task_struct *task)
{
	struct process *old = find_process(task);
	if (!old || !old->id)
		return;
	u32 old_id = old->id, id = add_process(old, EVENT_EXEC, task);

	/* User space takes longer to recognize Python than Python takes to start. So a process
	 * that runs the same program again, as a spawned worker does, keeps the layout. */
	struct python_layout *known = bpf_map_lookup_elem(&interpreters, &old_id);
	if (!id || !known || known->program != task->mm->exe_file->f_inode->i_ino)
		return;
	struct python_layout layout = *known;
	layout.chunk_caller = layout.collecting = 0;
	bpf_map_update_elem(&interpreters, &id, &layout, BPF_ANY);
}

INLINE void on_exit(struct task_struct *task)
{
	struct process *process = find_process(task);
	if (!process || task->signal->live.counter)
		return;
	struct process_event *event = begin_process_event(process, EVENT_EXIT, task);
	if (event) {
		event->status = task->signal->group_exit_code ?: task->exit_code;
		send_now(event);
	}
	u32 pid = visible_pid(task);
	bpf_map_delete_elem(&processes, &pid);
}
