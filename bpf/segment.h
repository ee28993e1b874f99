/* Which of PyTorch's segments have live blocks in them. A page of an expandable
 * segment counts as a segment, since it is given back by itself. */
#pragma once

#include "process.h"

/* No segment is smaller than a granule. */
#define GRANULE_BITS 21
#define GRANULE (1ULL << GRANULE_BITS)
#define MAX_GRANULES (1 << 20)

/* By granule: the segment that holds its last byte. Only the entry of a
 * segment's first granule is kept up to date. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, MAX_GRANULES);
	MAP_TYPE(key, struct block_key);
	MAP_TYPE(value, struct segment);
} segments SEC(".maps");

INLINE struct segment *segment_of_granule(struct process *process, u64 granule)
{
	return bpf_map_lookup_elem(&segments, &(struct block_key){granule, process->id});
}

INLINE struct segment *find_segment(struct process *process, u64 address)
{
	u64 granule = address >> GRANULE_BITS;
	struct segment *segment = segment_of_granule(process, granule);
	/* A segment need not end where a granule does. */
	if (!segment || segment->start > address)
		segment = segment_of_granule(process, --granule);
	if (!segment || address - segment->start >= segment->size)
		return NULL;
	u64 first = segment->start >> GRANULE_BITS;
	return first == granule ? segment : segment_of_granule(process, first);
}

/* Adds a segment to its cache's sums, or takes it out. empty_cache leaves a
 * private pool alone, but only while that is in use, which is not known. */
INLINE void count_segment(struct process *process, const struct segment *segment, s64 sign)
{
	u64 device = segment->device;
	OPAQUE(device);
	if (device >= MAX_DEVICES || segment->private)
		return;
	process->caches[device].free += sign * (segment->size - segment->used);
	if (!segment->used)
		process->caches[device].idle += sign * segment->size;
}

static long set_granule(u32 index, struct current *cur)
{
	struct segment_walk *walk = &cur->thread->segment_walk;
	if (walk->granule >= (walk->segment.start + walk->segment.size) >> GRANULE_BITS)
		return LOOP_BREAK;
	struct block_key key = {walk->granule++, cur->process->id};
	/* Linux 6.1 takes a value only from the stack or a map. */
	struct segment segment = walk->segment;
	if (!walk->sign)
		bpf_map_delete_elem(&segments, &key);
	else if (bpf_map_update_elem(&segments, &key, &segment, BPF_ANY))
		count_loss(cur->process, LOSS_EVENT);
	return LOOP_CONTINUE;
}
LOOP_BODY(set_granule, MAX_GRANULES)

/* Enters the walk's segment in the table if its sign is set, and else removes it. */
__attribute__((noinline)) int set_granules(struct process *process, struct thread *thread)
{
	if (!process || !thread)
		return 0;
	struct segment_walk *walk = &thread->segment_walk;
	walk->granule = walk->segment.start >> GRANULE_BITS;
	LOOP(set_granule, (&(struct current){process, thread}));
	return 0;
}

static long add_segment(u32 index, struct current *cur)
{
	struct segment_walk *walk = &cur->thread->segment_walk;
	if (walk->segment.start >= walk->end)
		return LOOP_BREAK;
	if (!find_segment(cur->process, walk->segment.start)) {
		set_granules(cur->process, cur->thread);
		/* If the table is full, the segment stays unknown. */
		if (find_segment(cur->process, walk->segment.start))
			count_segment(cur->process, &walk->segment, 1);
	}
	walk->segment.start += walk->segment.size;
	return LOOP_CONTINUE;
}
LOOP_BODY(add_segment, MAX_GRANULES)

/* Takes the thread's fresh pieces for segments, if a new block lies in them. */
__attribute__((noinline)) int add_segments(struct process *process, struct thread *thread,
					   u32 device, u64 address, u64 size)
{
	if (!process || !thread)
		return 0;
	u64 first = thread->fresh.first, last = thread->fresh.last, piece = thread->fresh.size;
	thread->fresh.size = 0;
	if (piece < GRANULE || last >= address + size || last + piece <= address)
		return 0;

	u64 from = first > address && first <= last ? first : address;
	u64 earlier = from < last ? (last - from + piece - 1) / piece : 0;
	struct segment_walk *walk = &thread->segment_walk;
	walk->segment = (struct segment){.start = last - earlier * piece,
					 .size = piece,
					 .device = device,
					 .private = process->in_private_pool};
	walk->end = last + piece;
	walk->sign = 1;
	process->has_segments = true;
	LOOP(add_segment, (&(struct current){process, thread}));
	return 0;
}

static long visit_segment(u32 index, struct current *cur)
{
	struct process *process = cur->process;
	struct segment_walk *walk = &cur->thread->segment_walk;
	struct segment *segment = find_segment(process, walk->next);
	if (!segment) {
		/* Only a block of an expandable segment can run on into known pages. */
		walk->next = (walk->next | (GRANULE - 1)) + 1;
		return process->maps_pages && walk->next < walk->end ? LOOP_CONTINUE : LOOP_BREAK;
	}

	u64 end = segment->start + segment->size;
	count_segment(process, segment, -1);
	if (walk->sign) {
		segment->used += walk->sign * ((end < walk->end ? end : walk->end) - walk->next);
		count_segment(process, segment, 1);
	} else {
		walk->busy |= segment->used != 0;
		walk->segment = *segment;
		set_granules(process, cur->thread);
	}
	walk->next = end;
	return end < walk->end ? LOOP_CONTINUE : LOOP_BREAK;
}
LOOP_BODY(visit_segment, MAX_GRANULES)

/* Marks a range as used if sign is 1, and as free if it is -1. If it is 0, it
 * forgets the range's segments, and returns whether any was in use. */
__attribute__((noinline)) int walk_segments(struct process *process, struct thread *thread,
					    u64 address, u64 size, s64 sign)
{
	if (!process || !thread)
		return 0;
	struct segment_walk *walk = &thread->segment_walk;
	walk->next = address;
	walk->end = address + size;
	walk->sign = sign;
	walk->busy = false;
	LOOP(visit_segment, (&(struct current){process, thread}));
	return walk->busy;
}

/* size is negative for a block that is freed. */
INLINE void place_block(struct process *process, struct thread *thread, u64 address, s64 size)
{
	if (process->has_segments)
		walk_segments(process, thread, address, size < 0 ? -size : size, size < 0 ? -1 : 1);
}

INLINE bool forget_segments(struct current *cur, u64 address, u64 size)
{
	return walk_segments(cur->process, cur->thread, address, size, 0);
}
