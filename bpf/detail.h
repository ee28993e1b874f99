/* What user space runs to change how closely a process's tensors are watched. It cannot
 * write to struct process itself, for that would undo what the probes add meanwhile. */
#pragma once

#include "event.h"

INLINE struct process *process_by_id(u32 pid, u32 id)
{
	struct process *process = bpf_map_lookup_elem(&processes, &pid);
	return process && process->id == id ? process : NULL;
}

/* The event takes its place among the driver's calls and the mappings, whose meaning it changes. */
INLINE bool change_detail(struct process *process, enum detail detail)
{
	struct detail_event *event = BEGIN_EVENT(struct detail_event, process, EVENT_DETAIL, 0);
	if (!event)
		return false;
	event->detail = process->detail = detail;
	send(event);
	return true;
}

/* A GPU's level stays, as PyTorch's next report corrects it. */
INLINE void clear_tensor_sums(struct process *process)
{
	process->blocks = process->live[HOST_POOL] = 0;
	__builtin_memset(process->caches, 0, sizeof(process->caches));
}
