/* What user space runs to change how closely a process's tensors are watched. It cannot
 * write to struct process itself, for that would undo what the probes add meanwhile. */
#pragma once

#include "tensor.h"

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
	process->detail_changes++;
	event->detail = process->detail = detail;
	send(event);
	return true;
}

/* A GPU's level stays, as PyTorch's totals correct it. kept is how many blocks stay too. */
INLINE void clear_tensor_sums(struct process *process, s64 kept, bool forget_host)
{
	process->blocks = kept;
	if (forget_host)
		process->live[HOST_POOL] = 0;
	process->has_segments = false;
	__builtin_memset(process->caches, 0, sizeof(process->caches));
}

/* Takes the totals that user space has read, for a job that has been at rest since the attach.
 * Later ones could count in an interval that has ended, for a sleep is seen only as it ends. */
INLINE bool take_totals(struct process *process, u64 device, s64 allocated, u64 reserved)
{
	OPAQUE(device);
	if (device >= MAX_DEVICES || __sync_val_compare_and_swap(&process->reading_counters, 0, 1))
		return false;
	bool first = !process->counters[device].read && !process->counters[device].probed;
	if (first) {
		set_level(process, device, allocated);
		send_reserved(process, device, reserved, 0, 0);
	}
	process->reading_counters = 0;
	return first;
}

/* Enters a block that was born in the pause. Once the probes are back, it could be freed first. */
INLINE bool enter_block(struct process *process, struct block_key key, struct block block)
{
	if (process->detail != DETAIL_PAUSED || process->blocks >= block_quota ||
	    bpf_map_update_elem(&blocks, &key, &block, BPF_NOEXIST))
		return false;
	__sync_fetch_and_add(&process->blocks, 1);
	/* The host has no counters, so its level is the sum of these. */
	if (key.pool == HOST_POOL)
		record_change(process, block.stack, HOST_POOL, block.size, 1);
	return true;
}

/* Removes a block that has died in a pause, unless a later one has its address by now. */
INLINE bool remove_block(struct process *process, struct block_key key, u32 interval)
{
	struct block *found = bpf_map_lookup_elem(&blocks, &key);
	if (!found)
		return false;
	struct block block = *found;
	if (block.interval != interval || bpf_map_delete_elem(&blocks, &key))
		return false;
	__sync_fetch_and_add(&process->blocks, -1);
	if (key.pool == HOST_POOL)
		record_change(process, block.stack, HOST_POOL, -block.size, -1);
	return true;
}
