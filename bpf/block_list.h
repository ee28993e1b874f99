/* Lists the blocks of PyTorch's CUDA allocator as an allocation fails, or at a high. The thread
 * holds the allocator's mutex then, or nobody does, so the list is whole. By the time user space
 * woke, much would be freed. */
#pragma once

#include "tensor.h"

/* Enough for 65,000 blocks, which take some tens of milliseconds. */
#define MAX_SLOTS (1 << 18)
#define SLOTS_PER_READ 64

/* The header of a ska::flat_hash_set, and one of its slots. */
struct hash_set {
	u64 slots;
	u64 mask;
	u8 shift;
	u8 max_lookups;
};

struct hash_slot {
	/* Negative if the slot is empty. */
	s8 distance;
	u64 value;
};

/* The offset of a Block's stream, and a bound on that of its size; see tracer/internal/caching. */
#define BLOCK_STREAM 8
#define BLOCK_SIZE_BELOW 256

/* A Block of the allocator's, from allocator_layout.block_size on. */
struct torch_block {
	s64 size;
	s64 requested;
	u64 pool;
	u64 address;
	u8 allocated;
	u8 mapped;
	u64 previous;
	u64 next;
};

/* It lies in the thread's buffer. */
struct block_walk {
	struct hash_slot slots[SLOTS_PER_READ];
	/* The block that was read last, from its start. */
	u64 block[(BLOCK_SIZE_BELOW + sizeof(struct torch_block)) / 8];
	struct listed_block listed[LISTED_BLOCKS];
	u32 count;
	u32 device;
	u64 first_slot;
	u64 slot_count;
	u64 block_size;
	/* The default pools lie between these. */
	u64 allocator;
	u64 active_set;
	bool failed;
};

_Static_assert(sizeof(struct block_walk) <= SMALL_PAGE);

INLINE struct block_walk *block_walk_of(struct thread *thread)
{
	return (struct block_walk *)thread->buffer;
}

INLINE u64 size_offset(struct block_walk *walk)
{
	return walk->block_size & (BLOCK_SIZE_BELOW - 8);
}

INLINE struct torch_block *last_block(struct block_walk *walk)
{
	return (void *)walk->block + size_offset(walk);
}

INLINE void send_listed(struct process *process, struct block_walk *walk)
{
	struct blocks_event *event = BEGIN_EVENT(struct blocks_event, process, EVENT_BLOCKS, 0);
	if (event) {
		event->count = walk->count;
		bpf_probe_read_kernel(event->blocks, sizeof(event->blocks), walk->listed);
		send(event);
	}
	walk->failed |= !event;
	walk->count = 0;
}

/* Lists the block at an address, if it is active or else free, and leaves it in the walk. */
__attribute__((noinline)) int list_block(struct process *process, struct thread *thread, u64 at,
					 u32 active)
{
	if (!process || !thread || !at)
		return 0;
	struct block_walk *walk = block_walk_of(thread);
	struct torch_block *block = last_block(walk);
	walk->failed |=
		bpf_probe_read_user(walk->block, size_offset(walk) + sizeof(*block), at) != 0;
	if (!block->mapped || (block->allocated && !active))
		return 0;

	if (walk->count >= LISTED_BLOCKS)
		send_listed(process, walk);
	u64 index = walk->count++;
	OPAQUE(index);
	struct listed_block *listed = &walk->listed[index & (LISTED_BLOCKS - 1)];
	*listed = (struct listed_block){
		.address = block->address,
		.size = block->size,
		.rounding = block->size - block->requested,
		.stream = walk->block[BLOCK_STREAM / 8],
		.active = active,
		.allocated = block->allocated,
		.first = !block->previous,
		.private = block->pool - walk->allocator >= walk->active_set - walk->allocator,
	};
	struct block_key key = {block->address, process->id, walk->device};
	struct block *known = block->allocated ? bpf_map_lookup_elem(&blocks, &key) : NULL;
	if (known && known->size == block->size) {
		listed->stack = known->stack;
		listed->interval = known->interval;
	}
	return 0;
}

/* At a failure PyTorch has just given back its wholly free segments, so each free block has an
 * active neighbour. */
static long list_slot(u32 turn, struct current *cur)
{
	struct block_walk *walk = block_walk_of(cur->thread);
	if (turn >= walk->slot_count || walk->failed)
		return LOOP_BREAK;
	u64 index = turn % SLOTS_PER_READ;
	if (!index) {
		/* The mask keeps the count within its bounds for the verifier. */
		u64 count = walk->slot_count - turn < SLOTS_PER_READ ? walk->slot_count - turn
								     : SLOTS_PER_READ;
		count -= 1;
		OPAQUE(count);
		count = (count & (SLOTS_PER_READ - 1)) + 1;
		walk->failed =
			bpf_probe_read_user(walk->slots, count * sizeof(struct hash_slot),
					    walk->first_slot + turn * sizeof(struct hash_slot));
	}
	OPAQUE(index);
	struct hash_slot *slot = &walk->slots[index & (SLOTS_PER_READ - 1)];
	if (slot->distance < 0)
		return LOOP_CONTINUE;
	list_block(cur->process, cur->thread, slot->value, true);
	u64 next = last_block(walk)->next;
	list_block(cur->process, cur->thread, last_block(walk)->previous, false);
	list_block(cur->process, cur->thread, next, false);
	return LOOP_CONTINUE;
}
LOOP_BODY(list_slot, MAX_SLOTS)

/* Lists may take one part in LIST_SPACING of a process's time, and some credit at once. Peaks leave
 * half of that for a failure, and maps nearly all. */
#define LIST_SPACING 200
#define FAILURE_CREDIT (60 * MILLISECOND)
#define PEAK_CREDIT (FAILURE_CREDIT / 2)
#define MAP_CREDIT (FAILURE_CREDIT / 12)

INLINE bool may_list(struct process *process, u64 now, u64 credit)
{
	return !is_over_rate(process->lists_paid_until, now, credit * LIST_SPACING);
}

/* Sends the blocks of a GPU, and returns whether it has sent them all. */
__attribute__((noinline)) int list_blocks(struct process *process, struct thread *thread, u32 index,
					  u64 credit)
{
	u64 device = index, start = bpf_ktime_get_ns();
	OPAQUE(device);
	if (!process || !thread || device >= MAX_DEVICES)
		return false;
	struct allocator_layout *layout = allocator_of(process);
	if (!layout || !may_list(process, start, credit))
		return false;

	struct block_walk *walk = block_walk_of(thread);
	walk->allocator = layout->devices[device];
	walk->active_set = walk->allocator + layout->active_set;
	struct hash_set set;
	if (bpf_probe_read_user(&set, sizeof(set), walk->active_set) || set.mask >= MAX_SLOTS / 2)
		return false;
	walk->first_slot = set.slots;
	walk->slot_count = set.mask + set.max_lookups;
	walk->block_size = layout->block_size;
	walk->device = device;
	walk->count = 0;
	walk->failed = false;
	LOOP(list_slot, (&(struct current){process, thread}));
	send_listed(process, walk);

	pay(&process->lists_paid_until, start, (bpf_ktime_get_ns() - start) * LIST_SPACING);
	return !walk->failed;
}

/* Lists the blocks of a GPU if its tensors, with a block that is about to be made, are at a new
 * high. User space may answer by putting the probes back. */
__attribute__((noinline)) int list_if_high(struct process *process, struct thread *thread,
					   u32 index, u32 stack, u64 segment)
{
	u64 device = index;
	OPAQUE(device);
	if (!process || !thread || device >= MAX_DEVICES)
		return 0;
	struct allocator_layout *layout = allocator_of(process);
	if (!layout || !layout->devices[device])
		return 0;
	/* A segment of up to this size may be for a far smaller block. */
	const u64 shared_segment = 20 << 20;
	s64 wanted = segment > shared_segment ? segment : 0;
	s64 allocated = user_word(layout->devices[device] + layout->stats + ALLOCATED_BYTES);
	u64 highest = process->high_water[device];
	if (allocated + wanted <= highest + highest / 50)
		return 0;
	process->high_water[device] = allocated + wanted;
	bool listed = list_blocks(process, thread, device, PEAK_CREDIT);
	if (listed)
		process->listed_high[device] = allocated;
	struct peak_event *event = BEGIN_EVENT(struct peak_event, process, EVENT_PEAK, stack);
	if (event) {
		event->list = (struct block_list){allocated, device, listed};
		event->segment = segment;
		event->wanted = wanted;
		send_now(event);
	}
	return 0;
}

/* Looks for a new high in a pause. size is what the driver has just given the thread, for a stack.
 * It is zero for a look at the counters alone, which finds a high that fits in the cache. */
__attribute__((noinline)) int list_new_high(struct process *process, struct thread *thread,
					    u32 stack, u64 size)
{
	if (!process || !thread || process->detail != DETAIL_PAUSED)
		return 0;
	struct allocator_layout *layout = allocator_of(process);
	if (!layout)
		return 0;
	/* A call of the driver's is for the GPU whose mutex is held. Otherwise none may be held. */
	for (u64 device = 0; device < MAX_DEVICES && layout->devices[device]; device++) {
		u64 highest = process->high_water[device];
		bool locked = (u32)user_word(layout->devices[device]);
		if (size ? locked : !locked && process->live[device] > highest + highest / 50)
			return list_if_high(process, thread, device, stack, size);
	}
	return 0;
}

/* Whether a level is worth a list, for the map of the peak. */
INLINE bool passes_lists(struct process *process, u64 device, u64 level)
{
	u64 listed = process->listed_high[device];
	return level > listed + listed / 100;
}

/* Lists the blocks of a GPU for the map of its peak, unless that has to wait for credit. */
__attribute__((noinline)) int list_for_map(struct process *process, struct thread *thread,
					   u32 index, u32 stack)
{
	u64 device = index;
	OPAQUE(device);
	if (!process || !thread || device >= MAX_DEVICES)
		return 0;
	struct allocator_layout *layout = allocator_of(process);
	if (!layout || !layout->devices[device] ||
	    !may_list(process, bpf_ktime_get_ns(), MAP_CREDIT))
		return 0;
	u64 stats = layout->devices[device] + layout->stats;
	/* A map must cost no event its place in the ring. Each block may bring two free ones. */
	u64 bytes = 3 * sizeof(struct listed_block) * user_word(stats + ALLOCATIONS);
	if (bytes + bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) > ring_size / 2)
		return 0;
	s64 allocated = user_word(stats + ALLOCATED_BYTES);
	process->listed_high[device] = allocated;
	bool listed = list_blocks(process, thread, device, MAP_CREDIT);
	struct peak_event *event = BEGIN_EVENT(struct peak_event, process, EVENT_GPU_MAP, stack);
	if (event) {
		event->list = (struct block_list){allocated, device, listed};
		send(event);
	}
	return 0;
}

/* A peak is known only once it is over. But a loop comes back to it, and then it is listed. This
 * follows a tensor's birth or free on a GPU, under the allocator's mutex. */
__attribute__((noinline)) int map_repeated_peak(struct process *process, struct thread *thread,
						u64 c10_device, s64 size)
{
	u64 device = (u8)(c10_device >> 8);
	OPAQUE(device);
	if (!process || !thread || !is_gpu(c10_device) || device >= MAX_DEVICES)
		return 0;
	u64 live = process->live[device], highest = process->high_water[device];
	u64 past = process->past_high[device];
	if (live < highest - highest / 50)
		process->past_high[device] = highest;
	else if (size > 0 && live >= past - past / 200 && passes_lists(process, device, past))
		list_for_map(process, thread, device, 0);
	return 0;
}

/* A peak that comes only once, as a long batch's does, is at the start of a backward pass or soon
 * after it. */
__attribute__((noinline)) int map_backward_start(struct process *process, struct thread *thread)
{
	if (!process || !thread)
		return 0;
	struct allocator_layout *layout = allocator_of(process);
	if (!layout)
		return 0;
	for (u64 device = 0; device < MAX_DEVICES && layout->devices[device]; device++) {
		/* No other thread may hold the mutex. */
		if (passes_lists(process, device, process->live[device]) &&
		    !(u32)user_word(layout->devices[device]))
			list_for_map(process, thread, device, process->backward_stack);
	}
	return 0;
}
