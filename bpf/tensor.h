/* The hot path: PyTorch's tensors, summed by stack and interval. */
#pragma once

#include "deferred.h"
#include "heap.h"
#include "segment.h"

/* The live tensors. Nothing is ever evicted, for the oldest are the leaks. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, MAX_BLOCKS);
	MAP_TYPE(key, struct block_key);
	MAP_TYPE(value, struct block);
} blocks SEC(".maps");

/* Counts the CUDA tensors that outlived their interval. User space infers the lines of the blocks
 * of a pause from it. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_LRU_HASH);
	MAP_INT(max_entries, 1 << 13);
	MAP_TYPE(key, struct size_key);
	MAP_TYPE(value, u32);
} tensor_sizes SEC(".maps");

/* This and the next are not inlined, as their caller has no room on the stack. */
static __attribute__((noinline)) void count_size(struct process *process, s64 size, u32 stack)
{
	if (stack < STACK_FIRST || stack & STACK_INFERRED)
		return;
	struct size_key key = {size, process->id, stack};
	u32 *count = bpf_map_lookup_elem(&tensor_sizes, &key), one = 1;
	if (count)
		*count += 1;
	else
		bpf_map_update_elem(&tensor_sizes, &key, &one, BPF_NOEXIST);
}

/* Ends a block whose free went unseen, in a pause or while the probes were being attached. */
static __attribute__((noinline)) void end_stale(struct process *process, const struct block *stale,
						u32 pool)
{
	record_change(process, stale->stack, pool, -stale->size, -1);
	/* A GPU's total took the free in, at the cost of the memory that has no stack. */
	if (pool != HOST_POOL)
		record_change(process, STACK_BEFORE_ATTACH, pool, stale->size, 0);
}

/* A smaller tensor gets no stack while the detail is thinned. */
#define SMALL_TENSOR (1 << 20)

INLINE u32 allocation_stack(struct current *cur, s64 size)
{
	if (cur->process->detail == DETAIL_FULL || size >= SMALL_TENSOR)
		return native_tensors ? observe_native(cur) : observe(cur, ALLOCATION);
	/* A stack sample now and then keeps the clock of phases closer than the timer can. */
	if (bpf_ktime_get_ns() - cur->thread->seen_at > MILLISECOND)
		observe(cur, MARKER);
	return STACK_THINNED;
}

/* This and the next are global, so that the verifier checks each once. */
__attribute__((noinline)) int tensor_born(struct process *process, struct thread *thread, u32 pool,
					  u64 address, s64 size)
{
	if (!process || !thread)
		return 0;
	struct current *cur = &(struct current){process, thread};
	u32 stack = allocation_stack(cur, size);
	struct block_key key = {address, process->id, pool};
	struct block block = {size, stack, process->interval};

	long err = -E2BIG;
	if (process->blocks < block_quota)
		err = bpf_map_update_elem(&blocks, &key, &block, BPF_NOEXIST);
	struct block *stale = err == -EEXIST ? bpf_map_lookup_elem(&blocks, &key) : NULL;
	if (stale) {
		end_stale(process, stale, pool);
		*stale = block;
	} else if (err) {
		/* Its free will find no stack either, so it must not count against one. */
		count_loss(process, LOSS_BLOCK);
		if (pool != HOST_POOL)
			record_change(process, STACK_BEFORE_ATTACH, pool, size, 1);
		return 0;
	} else {
		__sync_fetch_and_add(&process->blocks, 1);
	}
	record_change(process, stack, pool, size, 1);
	return 0;
}

/* size is zero if the probe does not tell it. */
__attribute__((noinline)) int tensor_freed(struct process *process, struct thread *thread, u32 pool,
					   u64 address, s64 size)
{
	if (!process || !thread)
		return 0;
	struct current *cur = &(struct current){process, thread};
	struct block_key key = {address, process->id, pool};
	struct block *found = bpf_map_lookup_elem(&blocks, &key);
	struct block block = {size, STACK_BEFORE_ATTACH};
	if (found) {
		if (size && size != found->size)
			end_stale(process, found, pool);
		else
			block = *found;
		bpf_map_delete_elem(&blocks, &key);
		__sync_fetch_and_add(&process->blocks, -1);
	}
	bool survivor = block.interval != process->interval;
	if (block.stack != STACK_THINNED)
		observe_free(cur, survivor);
	struct change *change = record_change(process, block.stack, pool, -block.size, -1);
	if (change && survivor && collector_runs(process))
		__sync_fetch_and_add(&change->collected, block.size);
	if (survivor && pool != HOST_POOL)
		count_size(process, block.size, block.stack);
	return 0;
}

/* c10::ProfiledCPUMemoryReporter::New(this, address, size) */
INLINE void on_cpu_new(struct current *cur, u64 address, u64 size)
{
	struct thread *thread = cur->thread;
	if (!address)
		return;
	tensor_born(cur->process, thread, HOST_POOL, address, size);

	/* What malloc gave this tensor must not count again. */
	if (address == thread->sampled)
		on_free(cur, address);
	if (has_own_mapping(thread, address, size)) {
		settle_mappings(cur->process, address, 1);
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
		tensor_freed(cur->process, cur->thread, HOST_POOL, address, 0);
}

/* Takes a c10::Device. Some builds for ROCm report HIP's type, and later ones CUDA's. */
INLINE bool is_gpu(u64 device)
{
	const u8 cuda = 1, hip = 6;
	return (u8)device == cuda || (u8)device == hip;
}

/* c10::reportMemoryUsageToProfiler(address, size, allocated, reserved, device).
 * It runs under the allocator's lock, and its totals include this change. */
INLINE void on_cuda_usage(struct current *cur, u64 address, s64 size, s64 allocated, u64 reserved,
			  u64 device)
{
	struct process *process = cur->process;
	u64 index = (u8)(device >> 8);
	if (!is_gpu(device))
		return;
	OPAQUE(index);
	if (index >= MAX_DEVICES) {
		count_loss(process, LOSS_BLOCK);
		return;
	}

	/* What came before the first report is found in this phase, which may be a new one: the
	 * level after an attach, or the counters' peak in the last moments of a pause. */
	struct counters *counters = &process->counters[index];
	if (!counters->probed) {
		observe(cur, FREE);
		if (counters->read)
			read_counters(process, 0);
	}
	counters->probed = true;
	/* The totals are absolute, so the first report tells what came before it. */
	set_level(process, index, allocated - size);
	bool fresh = size > 0 && cur->thread->fresh.size;
	if (size > 0) {
		tensor_born(process, cur->thread, index, address, size);
		cur->thread->tensor_device = index + 1;
	} else {
		tensor_freed(process, cur->thread, index, address, -size);
	}
	if (fresh)
		add_segments(process, cur->thread, index, address, size);
	place_block(process, cur->thread, address, size);

	if (reserved != process->reserved[index] || fresh)
		send_reserved(process, index, reserved, address, size > 0 ? size : 0);
}
