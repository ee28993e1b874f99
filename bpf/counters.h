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

/* Each counter comes first in an array of three, whose others are for PyTorch's two pools. */
#define STAT_ARRAY (3 * sizeof(struct torch_stat))
/* From allocator_layout.stats on. */
#define ALLOCATIONS (0 * STAT_ARRAY)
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
__attribute__((noinline)) int record_unprobed(struct process *process, u32 index)
{
	u64 device = index;
	OPAQUE(device);
	if (!process || device >= MAX_DEVICES)
		return 0;
	const struct torch_stat *now = &process->allocated;
	const struct counters *last = &process->counters[device];
	s64 net = now->current - process->live[device];
	/* The job may have reset the sum, and probes may have counted a part of it. */
	s64 added = now->added < last->added ? now->added : now->added - last->added;
	if (last->probed || added < net)
		added = net > 0 ? net : 0;
	/* Whether it has risen or been reset, a peak that has changed is a level since then. */
	s64 peak = now->peak != last->peak ? now->peak : now->current;
	if (!net && !added && peak == now->current)
		return 0;

	struct change *change = find_change(process, STACK_THINNED, device);
	if (!change)
		return 0;
	__sync_fetch_and_add(&process->live[device], net);
	__sync_fetch_and_add(&change->allocated, added);
	__sync_fetch_and_add(&change->freed, added - net);
	if (peak > change->peak)
		change->peak = peak;
	return 0;
}

/* What makes a reading doubtful. */
enum {
	/* The reading is for the end of an interval that was some time ago. A level that has risen
	 * is left to the next reading, as a step must not seem to end with the next one's
	 * activations. */
	READ_LATE = 1,
	/* The thread may be half way through a call of the allocator's. */
	READ_INTERRUPTED = 2,
};

/* Reads what is reserved, and how much of the cache is in wholly free segments. */
__attribute__((noinline)) int read_cache(struct process *process, struct allocator_layout *layout,
					 u32 index, u32 doubts)
{
	u64 device = index;
	OPAQUE(device);
	if (!process || !layout || device >= MAX_DEVICES)
		return 0;
	struct counters *last = &process->counters[device];
	u64 allocator = layout->devices[device], reserved;
	if (bpf_probe_read_user(&reserved, sizeof(reserved),
				allocator + layout->stats + RESERVED_BYTES) ||
	    !(reserved | last->had_memory))
		return 0;
	last->had_memory = true;
	bool locked = (u32)user_word(allocator);
	if (locked && doubts & READ_INTERRUPTED)
		return 0;
	/* The counters omit expandable segments, and empty_cache leaves private pools alone. */
	last->has_cache = !layout->has_private_pool && !process->had_private_pool &&
			  (!reserved || user_word(allocator + layout->stats + SEGMENTS));
	last->cache.free = reserved - user_word(allocator + layout->active_bytes);
	last->cache.idle = last->cache.free -
			   user_word(allocator + layout->active_bytes + INACTIVE_SPLIT_BYTES);
	/* While its mutex is held, the allocator may have yet to count a call of the driver's. */
	if (reserved != process->reserved[device] && !locked)
		send_reserved(process, device, reserved, 0, 0);
	return 0;
}

/* It is global so that the verifier checks it once, and not once for each GPU. */
__attribute__((noinline)) int read_device(struct process *process, struct allocator_layout *layout,
					  u32 index, u32 doubts)
{
	u64 device = index;
	OPAQUE(device);
	if (!process || !layout || device >= MAX_DEVICES)
		return 0;
	struct torch_stat *now = &process->allocated;
	if (bpf_probe_read_user(now, sizeof(*now),
				layout->devices[device] + layout->stats + ALLOCATED_BYTES) ||
	    (doubts & READ_LATE && now->current > process->live[device]))
		return 0;
	struct counters *last = &process->counters[device];
	bool paused = process->detail == DETAIL_PAUSED;
	if (last->read && (paused || !last->probed))
		record_unprobed(process, device);
	else if (paused || !last->probed)
		set_level(process, device, now->current);
	last->peak = now->peak;
	last->added = now->added;
	last->read = true;
	if (paused)
		last->probed = false;
	return read_cache(process, layout, device, doubts);
}

/* Reads the counters of all GPUs, unless another thread is at it. */
__attribute__((noinline)) int read_counters(struct process *process, u32 doubts)
{
	if (!process)
		return 0;
	struct allocator_layout *layout = allocator_of(process);
	if (!layout || __sync_val_compare_and_swap(&process->reading_counters, 0, 1))
		return 0;
	for (u64 device = 0; device < MAX_DEVICES && layout->devices[device]; device++)
		read_device(process, layout, device, doubts);
	process->reading_counters = 0;
	return 0;
}

/* The peak is about to be reset, after which any value of it is news. */
INLINE void on_peak_reset(struct process *process, u64 device)
{
	read_counters(process, 0);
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
