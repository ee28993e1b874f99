/* Reads the counters of PyTorch's CUDA allocator, which keep a GPU's levels exact while its tensors
 * have no probe. User space finds them; see tracer/internal/caching. */
#pragma once

#include "change.h"
#include "event.h"

/* By process id. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, 1 << 12);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct allocator_layout);
} allocators SEC(".maps");

INLINE struct allocator_layout *allocator_of(struct process *process)
{
	u32 id = process->id;
	return bpf_map_lookup_elem(&allocators, &id);
}

/* c10's Stat. Each comes first in an array of three, whose others are for its two pools. */
struct torch_stat {
	s64 current;
	s64 peak;
	s64 added;
	s64 removed;
};

#define STAT_ARRAY (3 * sizeof(struct torch_stat))
/* From allocator_layout.stats on. */
#define SEGMENTS (1 * STAT_ARRAY)
#define ALLOCATED_BYTES (4 * STAT_ARRAY)
#define RESERVED_BYTES (5 * STAT_ARRAY)
/* From allocator_layout.active_bytes on. */
#define INACTIVE_SPLIT_BYTES (1 * STAT_ARRAY)

/* Tells user space what PyTorch has reserved, and which tensor it has just made, if any. */
INLINE void send_reserved(struct process *process, u64 device, u64 reserved, u64 address, u64 size)
{
	struct reserved_event *event =
		BEGIN_EVENT(struct reserved_event, process, EVENT_RESERVED, 0);
	if (!event)
		return;
	event->reserved = process->reserved[device] = reserved;
	event->address = address;
	event->size = size;
	event->device = device;
	send(event);
}

/* Brings a GPU's level to one of PyTorch's totals. The difference has no stack. */
INLINE void set_level(struct process *process, u64 device, s64 allocated)
{
	s64 unseen = allocated - process->live[device];
	if (unseen)
		record_change(process, STACK_BEFORE_ATTACH, device, unseen, 0);
}

/* Records what the allocator has done since the last reading, none of which a probe has seen. */
INLINE void record_unprobed(struct process *process, u64 device, const struct torch_stat *now)
{
	struct counters *last = &process->counters[device];
	s64 net = now->current - process->live[device];
	/* The job may have reset the sum, and probes may have counted a part of it. */
	s64 added = now->added < last->added ? now->added : now->added - last->added;
	if (last->probed || added < net)
		added = net > 0 ? net : 0;
	/* Whether it has risen or been reset, a peak that has changed is a level since then. */
	s64 peak = now->peak != last->peak ? now->peak : now->current;
	if (!net && !added && peak == now->current)
		return;

	struct change *change = find_change(process, STACK_THINNED, device);
	if (!change)
		return;
	__sync_fetch_and_add(&process->live[device], net);
	__sync_fetch_and_add(&change->allocated, added);
	__sync_fetch_and_add(&change->freed, added - net);
	if (peak > change->peak)
		change->peak = peak;
}

/* The counters say how much of the cache is in wholly free segments, unless some of those are
 * expandable, which they do not count, or are a private pool's, which empty_cache leaves alone. */
INLINE void read_cache(struct process *process, const struct allocator_layout *layout, u64 device,
		       s64 reserved)
{
	struct counters *last = &process->counters[device];
	u64 allocator = layout->devices[device];
	last->has_cache = !layout->has_private_pool && !process->had_private_pool &&
			  (!reserved || user_word(allocator + layout->stats + SEGMENTS));
	last->cache.free = reserved - user_word(allocator + layout->active_bytes);
	last->cache.idle = last->cache.free -
			   user_word(allocator + layout->active_bytes + INACTIVE_SPLIT_BYTES);
}

__attribute__((noinline)) int read_device(struct process *process, struct allocator_layout *layout,
					  u32 index)
{
	u64 device = index;
	OPAQUE(device);
	if (!process || !layout || device >= MAX_DEVICES)
		return 0;
	u64 allocator = layout->devices[device];
	struct torch_stat stat;
	if (bpf_probe_read_user(&stat, sizeof(stat), allocator + layout->stats + ALLOCATED_BYTES))
		return 0;

	struct counters *last = &process->counters[device];
	bool paused = process->detail == DETAIL_PAUSED;
	if (last->read && (paused || !last->probed))
		record_unprobed(process, device, &stat);
	else if (paused || !last->probed)
		set_level(process, device, stat.current);
	last->peak = stat.peak;
	last->added = stat.added;
	last->read = true;
	if (paused)
		last->probed = false;

	u64 reserved;
	if (bpf_probe_read_user(&reserved, sizeof(reserved),
				allocator + layout->stats + RESERVED_BYTES) ||
	    !(reserved | last->had_memory))
		return 0;
	last->had_memory = true;
	read_cache(process, layout, device, reserved);
	/* While its mutex is held, the allocator may have yet to count a call of the driver's. */
	if (reserved != process->reserved[device] && !(u32)user_word(allocator))
		send_reserved(process, device, reserved, 0, 0);
	return 0;
}

/* Reads the counters of all GPUs, unless another thread is at it. */
__attribute__((noinline)) int read_counters(struct process *process)
{
	if (!process)
		return 0;
	struct allocator_layout *layout = allocator_of(process);
	if (!layout || __sync_val_compare_and_swap(&process->reading_counters, 0, 1))
		return 0;
	for (u32 device = 0; device < MAX_DEVICES && layout->devices[device]; device++)
		read_device(process, layout, device);
	process->reading_counters = 0;
	return 0;
}

/* The peak is about to be reset, after which any value of it is news. */
INLINE void on_peak_reset(struct process *process, u64 device)
{
	read_counters(process);
	OPAQUE(device);
	if (device < MAX_DEVICES)
		process->counters[device].peak = -1;
}

/* Takes the counters' account of the cache, for each GPU whose segments are not all known. */
INLINE void complete_caches(struct cache *caches, const struct process *process)
{
	for (int device = 0; device < MAX_DEVICES; device++) {
		const struct counters *counters = &process->counters[device];
		if (counters->has_cache &&
		    caches[device].free != process->reserved[device] - process->live[device])
			caches[device] = counters->cache;
	}
}
