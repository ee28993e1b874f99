/* The hot path: PyTorch's tensors, summed by stack and interval. */
#pragma once

#include "interval.h"

/* The live tensors. Nothing is ever evicted, for the oldest are the leaks. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, 1 << 21);
	MAP_TYPE(key, struct block_key);
	MAP_TYPE(value, struct block);
} blocks SEC(".maps");

struct change_table {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, 1 << 18);
	MAP_INT(key_size, sizeof(struct change_key));
	MAP_INT(value_size, sizeof(struct change));
};

/* Holds the table that is being written. User space swaps it for an empty one,
 * which waits for every running program, and then drains it in peace. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_ARRAY_OF_MAPS);
	MAP_INT(max_entries, 1);
	MAP_TYPE(key, u32);
	struct change_table *values[];
} changes SEC(".maps");

static struct change *find_change(struct process *process, u32 stack, u32 pool)
{
	u32 zero = 0;
	void *table = bpf_map_lookup_elem(&changes, &zero);
	if (!table)
		return NULL;

	struct change_key key = {process->id, process->interval, stack, pool};
	struct change *change = bpf_map_lookup_elem(table, &key);
	if (change)
		return change;
	bpf_map_update_elem(table, &key, &(struct change){}, BPF_NOEXIST);
	change = bpf_map_lookup_elem(table, &key);
	if (!change)
		count_loss(process, LOSS_CHANGE);
	return change;
}

/* Books the birth of a tensor if size is positive, and else its death. */
static void book(struct process *process, u32 stack, u64 pool, s64 size, s64 count)
{
	struct change *change = find_change(process, stack, pool);
	OPAQUE(pool);
	if (!change || pool > HOST_POOL)
		return;

	s64 live = __sync_add_and_fetch(&process->live[pool], size);
	__sync_fetch_and_add(&change->blocks, count);
	if (size < 0) {
		__sync_fetch_and_add(&change->freed, -size);
		return;
	}
	__sync_fetch_and_add(&change->allocated, size);
	if (live > change->peak)
		change->peak = live;
}

static void tensor_born(struct current *cur, u32 pool, u64 address, s64 size)
{
	struct process *process = cur->process;
	u32 stack = observe(cur, ALLOCATION);
	struct block_key key = {address, process->id, pool};
	struct block block = {size, stack, process->interval};

	long err = bpf_map_update_elem(&blocks, &key, &block, BPF_NOEXIST);
	struct block *stale = err == -EEXIST ? bpf_map_lookup_elem(&blocks, &key) : NULL;
	if (stale) {
		/* Its free went unseen, while the probes were being attached. */
		book(process, stale->stack, pool, -stale->size, -1);
		*stale = block;
	} else if (err) {
		/* Its free will find no stack either, so it must not count against one. */
		count_loss(process, LOSS_BLOCK);
		if (pool != HOST_POOL)
			book(process, STACK_BEFORE_ATTACH, pool, size, 1);
		return;
	}
	book(process, stack, pool, size, 1);
}

/* size is zero if the probe does not tell it. */
static void tensor_freed(struct current *cur, u32 pool, u64 address, s64 size)
{
	struct process *process = cur->process;
	struct block_key key = {address, process->id, pool};
	struct block *found = bpf_map_lookup_elem(&blocks, &key);
	struct block block = {size, STACK_BEFORE_ATTACH};
	if (found) {
		block = *found;
		bpf_map_delete_elem(&blocks, &key);
	}
	observe_free(cur, block.interval != process->interval);
	book(process, block.stack, pool, -block.size, -1);
}

/* c10::ProfiledCPUMemoryReporter::New(this, address, size) */
INLINE void on_cpu_new(struct current *cur, u64 address, u64 size)
{
	struct thread *thread = cur->thread;
	if (!address)
		return;
	tensor_born(cur, HOST_POOL, address, size);

	/* If malloc made a mapping just for this tensor, that must not count again. */
	if (address - thread->mapping < thread->mapping_size &&
	    thread->mapping_size - size <= 2 * PAGE_SIZE) {
		struct memory_event *event =
			BEGIN_EVENT(struct memory_event, cur->process, EVENT_MAPPED_TENSOR, 0);
		if (event) {
			event->address = thread->mapping;
			send(event);
		}
		thread->mapping_size = 0;
	}
}

/* c10::ProfiledCPUMemoryReporter::Delete(this, address) */
INLINE void on_cpu_delete(struct current *cur, u64 address)
{
	if (address)
		tensor_freed(cur, HOST_POOL, address, 0);
}

#define C10_CUDA 1

/* c10::reportMemoryUsageToProfiler(address, size, allocated, reserved, device).
 * It runs under the allocator's lock, and its totals include this change. */
INLINE void on_cuda_usage(struct current *cur, u64 address, s64 size, s64 allocated, u64 reserved,
			  u64 device)
{
	struct process *process = cur->process;
	u64 index = (u8)(device >> 8);
	if ((u8)device != C10_CUDA)
		return;
	OPAQUE(index);
	if (index >= MAX_DEVICES) {
		count_loss(process, LOSS_BLOCK);
		return;
	}

	/* The totals are absolute, so the first report tells what came before it. */
	s64 unseen = allocated - size - process->live[index];
	if (unseen)
		book(process, STACK_BEFORE_ATTACH, index, unseen, 0);
	if (size > 0)
		tensor_born(cur, index, address, size);
	else
		tensor_freed(cur, index, address, -size);

	if (reserved == process->reserved[index] && !cur->thread->new_segment)
		return;
	struct memory_event *event = BEGIN_EVENT(struct memory_event, process, EVENT_RESERVED, 0);
	if (!event)
		return;
	event->address = size > 0 ? address : 0;
	event->size = reserved;
	event->device = index;
	send(event);
	process->reserved[index] = reserved;
	cur->thread->new_segment = false;
}
