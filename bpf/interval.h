/* Names stacks, and cuts a process's time into intervals where their label changes. */
#pragma once

#include "event.h"
#include "python.h"

/* By a hash of the process and the frames. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, 1 << 18);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, struct stack_info);
} stacks SEC(".maps");

/* By process id, while its heap is watched: the bytes that one sample stands for. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(max_entries, 1 << 10);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u64);
} heap_periods SEC(".maps");

INLINE u64 heap_period(struct process *process)
{
	u32 id = process->id;
	u64 *period = bpf_map_lookup_elem(&heap_periods, &id);
	return period ? *period : 0;
}

u32 last_stack_id = STACK_FIRST;

/* Marks a label that is only the stack's id. */
#define UNLABELLED 0x80000000

#define MILLISECOND 1000000ULL
/* A thread may open 10,000 intervals a second, and ten seconds' worth at once. */
#define INTERVAL_PRICE (MILLISECOND / 10)
#define INTERVAL_CREDIT (10000 * MILLISECOND)
/* A glance can land on any instruction, so it could find new stacks for ever. */
#define MAX_GLANCED_STACKS 16384
/* The size of a chunk of CPython's data stack. */
#define CHUNK_SIZE 16384

INLINE bool on_autograd_thread(void)
{
	const char *name = bpf_get_current_task_btf()->comm;
	return *(const u64 *)name == *(const u64 *)"pt_autog";
}

INLINE struct stack_info *add_stack(struct current *cur, u64 hash, u64 top, u32 outer)
{
	u32 id = __sync_add_and_fetch(&last_stack_id, 1);
	struct stack_event *event = BEGIN_EVENT(struct stack_event, cur->process, EVENT_STACK, id);
	if (!event)
		return NULL;
	event->hash = hash;
	event->outer = outer;
	copy_frames(cur->thread, top, event);

	struct stack_info info = {id, id | UNLABELLED};
	if (bpf_map_update_elem(&stacks, &hash, &info, BPF_NOEXIST))
		bpf_ringbuf_discard(event, BPF_RB_NO_WAKEUP);
	else
		send_now(event);
	return bpf_map_lookup_elem(&stacks, &hash);
}

enum {
	MM_FILEPAGES = 0,
	MM_ANONPAGES = 1,
	MM_SHMEMPAGES = 3
};

/* The kernel's running count, which each CPU adds to in batches of some pages. */
#define RESIDENT_PAGES(mm, kind)                                                                   \
	({                                                                                         \
		struct mm_struct___old *old_ = (void *)(mm);                                       \
		s64 pages_ = -1;                                                                   \
		if (FIELD_EXISTS((mm)->rss_stat[kind].count))                                      \
			pages_ = KERNEL_READ((mm)->rss_stat[kind].count);                          \
		else if (FIELD_EXISTS(old_->rss_stat.count[kind].counter))                         \
			pages_ = KERNEL_READ(old_->rss_stat.count[kind].counter);                  \
		pages_;                                                                            \
	})

INLINE void read_levels(struct interval_event *event, struct process *process)
{
	struct mm_struct *mm = bpf_get_current_task_btf()->mm;
	event->resident_anon = RESIDENT_PAGES(mm, MM_ANONPAGES);
	event->resident_file = RESIDENT_PAGES(mm, MM_FILEPAGES);
	event->resident_shmem = RESIDENT_PAGES(mm, MM_SHMEMPAGES);
	event->heap_period = heap_period(process);
	bpf_probe_read_kernel(event->caches, sizeof(event->caches), process->caches);
}

INLINE void open_interval(struct current *cur, u32 stack, u32 label, u64 now,
			  enum occasion occasion)
{
	struct thread *thread = cur->thread;
	if (thread->intervals_paid_until > now + INTERVAL_CREDIT) {
		count_loss(cur->process, LOSS_INTERVAL);
		return;
	}
	struct interval_event *event =
		BEGIN_EVENT(struct interval_event, cur->process, EVENT_INTERVAL, stack);
	if (!event)
		return;
	event->header.interval = __sync_add_and_fetch(&cur->process->interval, 1);
	/* Had the thread run for longer before it slept, a sample would have seen it. */
	event->header.time = occasion >= WAKING && thread->seen_at ? thread->seen_at + 1 : now;
	event->occasion = occasion;
	read_levels(event, cur->process);
	send(event);

	thread->label = label;
	if (thread->intervals_paid_until < now)
		thread->intervals_paid_until = now;
	thread->intervals_paid_until += INTERVAL_PRICE;
}

/* Returns the id of the current stack, having opened an interval if its label
 * is not the one that this thread had last. It is global so that the verifier
 * checks it once, and not once for each way to reach it. */
__attribute__((noinline)) u32 observe_thread(struct process *process, struct thread *thread,
					     enum occasion occasion)
{
	if (!process || !thread)
		return STACK_UNKNOWN;
	struct current *cur = &(struct current){process, thread};

	/* Autograd's threads work for the thread that waits in backward. */
	u32 outer = on_autograd_thread() ? process->backward_stack : 0;
	if (outer && occasion != ALLOCATION)
		return STACK_UNKNOWN;
	u64 top = top_frame(thread);
	if (outer && !top)
		return outer;

	u64 now = bpf_ktime_get_ns();
	struct walk *walk = &thread->walk;
	*walk = (struct walk){.next = top, .hash = mix(process->id, (u64)outer << 32)};
	bpf_loop(top ? MAX_FRAMES : 0, hash_frame, &thread, 0);
	if (walk->failed)
		goto unknown;
	bool torn = occasion == SAMPLE && thread->root_code && walk->root_code != thread->root_code;
	if (torn || (!top && occasion >= SAMPLE))
		return STACK_UNKNOWN;

	u64 hash = walk->hash;
	struct stack_info *info = bpf_map_lookup_elem(&stacks, &hash);
	if (!info && occasion >= SAMPLE && process->glanced_stacks++ >= MAX_GLANCED_STACKS)
		return STACK_UNKNOWN;
	if (!info)
		info = add_stack(cur, hash, top, outer);
	if (!info)
		goto unknown;

	u32 id = info->id, label = info->label;
	/* A thread that has never run Python has no phases to tell apart. */
	bool moved = label != thread->label || occasion == SLEPT;
	if (moved && !outer && (top || thread->label)) {
		thread->anchor_frame = outer_frame(thread, top, info->slack);
		open_interval(cur, id, label, now, occasion);
	}
	thread->seen_at = now;
	thread->top_frame = top;
	thread->root_code = walk->root_code;
	return id;

unknown:
	if (occasion == ALLOCATION)
		count_loss(process, LOSS_STACK);
	return STACK_UNKNOWN;
}

INLINE u32 observe(struct current *cur, enum occasion occasion)
{
	return observe_thread(cur->process, cur->thread, occasion);
}

/* Glances at the stack if nothing else has for a while. */
INLINE void observe_waking(struct current *cur, enum occasion occasion, u64 age)
{
	if (bpf_ktime_get_ns() - cur->thread->seen_at >= age)
		observe(cur, occasion);
}

/* A free must count in the phase that made it: a phase may only free, and the
 * job frees its leak as soon as it leaves its loop. To walk at every free would
 * double the cost, so one read decides whether the phase can have changed. */
INLINE void observe_free(struct current *cur, bool survivor)
{
	struct thread *thread = cur->thread;
	if (!thread->state) {
		observe(cur, FREE);
		return;
	}
	u64 top = top_frame_of_state(thread);
	bool returned = thread->anchor_frame - top < CHUNK_SIZE;
	bool moved = top != thread->top_frame;
	if (returned || (moved && (survivor || !top)))
		observe(cur, FREE);
}
