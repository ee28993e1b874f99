/* Names stacks, and cuts a process's time into intervals where their label changes. */
#pragma once

#include "counters.h"
#include "deferred.h"
#include "frames.h"
#include "open_ranges.h"

/* By a hash of the process and the frames. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, 1 << 18);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, struct stack_info);
} stacks SEC(".maps");

/* By process id. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(max_entries, 1 << 10);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct heap_window);
} heap_windows SEC(".maps");

INLINE struct heap_window *heap_window(struct process *process)
{
	u32 id = process->id;
	return bpf_map_lookup_elem(&heap_windows, &id);
}

INLINE u64 heap_period(struct process *process)
{
	struct heap_window *window = heap_window(process);
	return window ? window->period : 0;
}

u32 last_stack_id = STACK_FIRST;

/* Marks a label that is only the stack's id. */
#define UNLABELLED 0x80000000

/* A thread may open 10,000 intervals a second, and ten seconds' worth at once. */
#define INTERVAL_SPACING (MILLISECOND / 10)
#define INTERVAL_CREDIT (10000 * MILLISECOND)
/* The stacks that spin in a process may open 500 intervals a second, and 20,000 at once. */
#define SPIN_SPACING (2 * MILLISECOND)
#define SPIN_BURST 20000
/* A stack sample can land on any instruction, so it could find new stacks for ever. */
#define MAX_SAMPLED_STACKS 32768
/* How often a process that has no Python opens an interval. */
#define NATIVE_TICK (250 * MILLISECOND)

INLINE bool on_autograd_thread(void)
{
	const char *name = bpf_get_current_task_btf()->comm;
	return *(const u64 *)name == *(const u64 *)"pt_autog";
}

INLINE u32 new_stack_id(void)
{
	return __sync_add_and_fetch(&last_stack_id, 1);
}

static long copy_range(u32 turn, struct copying *context)
{
	u64 index = turn;
	OPAQUE(index);
	context->event->ranges[index & (MAX_RANGES - 1)] = range_in_stack(context->thread, turn);
	return LOOP_CONTINUE;
}
LOOP_BODY(copy_range, MAX_RANGES)

INLINE u32 add_sized_stack(struct current *cur, u64 hash, struct stack_info info, bool native,
			   bool few)
{
	struct thread *thread = cur->thread;
	u32 size = sizeof(struct stack_event) -
		   (few ? (MAX_FRAMES - FEW_FRAMES) * sizeof(struct frame) : 0);
	struct stack_event *event =
		begin_event(cur->process, native ? EVENT_NATIVE_STACK : EVENT_STACK, info.id, size);
	if (!event)
		return 0;
	event->hash = hash;
	event->outer = thread->walk.outer;
	event->handed = thread->walk.handed;
	event->registers = thread->registers;
	LOOP(copy_range, (&(struct copying){thread, event}));
	copy_frames(thread, event, few);

	/* Another thread may have been first. */
	if (bpf_map_update_elem(&stacks, &hash, &info, native ? BPF_ANY : BPF_NOEXIST) && !native)
		bpf_ringbuf_discard(event, BPF_RB_NO_WAKEUP);
	else
		send_now(event);
	return info.id;
}

/* Sends and enters the stack that has just been hashed. sends is how often it has
 * been sent with native frames, this time included. Returns its id, or zero. */
__attribute__((noinline)) u32 add_stack(struct process *process, struct thread *thread, u64 hash,
					u32 sends)
{
	if (!process || !thread || !may_add_stack(process))
		return 0;
	struct current *cur = &(struct current){process, thread};
	u32 id = new_stack_id();
	struct stack_info info = {id, id | UNLABELLED, sends};
	/* A first step has thousands of new stacks, which at full size would fill the ring. */
	if (thread->walk.depth < FEW_FRAMES)
		return add_sized_stack(cur, hash, info, sends, true);
	return add_sized_stack(cur, hash, info, sends, false);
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
	event->cost = 0;
	for (int i = 0; i < COSTS; i++)
		event->cost += process->cost[i];
	bpf_probe_read_kernel(event->caches, sizeof(event->caches), process->caches);
	complete_caches(event->caches, process);
}

/* The pairs of labels that have followed each other in full detail, by a hash. A pair that starts
 * with zero says only that the second has been seen. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_LRU_HASH);
	MAP_INT(max_entries, 1 << 13);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, bool);
} successions SEC(".maps");

/* Tells whether a pair of labels is known, and learns it if it has been watched. */
INLINE bool is_succession(struct process *process, u32 from, u32 to, bool watched)
{
	u64 key = ((u64)from << 32 | to) + process->id * HASH_FACTOR;
	bool known = bpf_map_lookup_elem(&successions, &key), yes = true;
	if (!known && watched && !((from | to) & UNLABELLED))
		bpf_map_update_elem(&successions, &key, &yes, BPF_NOEXIST);
	return known;
}

/* How a thread's move to another label was seen. In a pause, the timer finds a phase under way, and
 * a short phase can pass unseen between two calls that are probed. */
enum move {
	MOVED_NOW,
	MOVED_EARLIER,
	/* The label is new, as when the job has left its loop, and may have freed all since. */
	MOVED_AWAY,
};

__attribute__((noinline)) u32 classify_move(struct process *process, struct thread *thread, u32 to,
					    u32 trigger)
{
	if (!process || !thread || trigger == STEP || !allocator_of(process))
		return MOVED_NOW;
	/* A label from before the window may be several phases old. */
	bool full = process->detail == DETAIL_FULL;
	bool fresh = thread->labelled_in == process->detail_changes + 1;
	bool usual = is_succession(process, 0, to, full);
	bool direct = is_succession(process, thread->label, to, full && fresh);
	/* These can come at any point of a phase. */
	bool midway = trigger == SAMPLE || trigger == ALLOCATION || trigger == FREE;
	if ((fresh && process->detail != DETAIL_PAUSED) || (direct && !midway))
		return MOVED_NOW;
	return usual ? MOVED_EARLIER : MOVED_AWAY;
}

/* Returns what is doubtful about a thread's reading of the counters. A thread in the background
 * does not know whether the one that trains is still in its phase. */
INLINE u32 doubts_of(struct current *cur, enum trigger trigger)
{
	bool bystander = cur->process->backward_stack && !cur->thread->trains;
	/* A window's first tensor is observed as a free, when the counters have it already. */
	bool late = bystander || trigger == FREE;
	return (trigger == SAMPLE ? READ_INTERRUPTED : 0) | (late ? READ_LATE : 0);
}

/* Keeps a GPU's level up to date within an interval of a pause, in which the thread has been seen.
 */
INLINE void read_in_pause(struct current *cur, enum trigger trigger)
{
	if (cur->process->detail == DETAIL_PAUSED)
		read_counters(cur->process, doubts_of(cur, trigger));
}

INLINE void open_interval(struct current *cur, u32 stack, u32 label, u64 now, enum trigger trigger)
{
	struct thread *thread = cur->thread;
	if (is_over_rate(thread->intervals_paid_until, now, INTERVAL_CREDIT)) {
		count_loss(cur->process, LOSS_INTERVAL);
		return;
	}
	enum move move =
		classify_move(cur->process, thread, thread->walk.top ? label : UNLABELLED, trigger);
	u32 doubts = doubts_of(cur, trigger);
	/* These belong to the interval that ends. */
	settle_mappings(cur->process, 0, -1);
	if (move != MOVED_AWAY)
		read_counters(cur->process, move == MOVED_NOW ? doubts : doubts | READ_LATE);
	struct interval_event *event =
		BEGIN_EVENT(struct interval_event, cur->process, EVENT_INTERVAL, stack);
	if (!event)
		return;
	event->header.interval = __sync_add_and_fetch(&cur->process->interval, 1);
	/* Had the thread run for longer before it slept, a sample would have seen it. */
	bool slept = HAS_SLEPT(trigger) && thread->seen_at && thread->has_python;
	event->header.time = slept ? thread->seen_at + 1 : now;
	event->trigger = trigger;
	if (trigger == STEP)
		bpf_probe_read_user_str(event->number, sizeof(event->number), thread->step_number);
	read_levels(event, cur->process);
	send(event);
	if (move != MOVED_NOW)
		read_counters(cur->process, doubts);

	thread->label = label;
	thread->labelled_in = cur->process->detail_changes + 1;
	pay(&thread->intervals_paid_until, now, INTERVAL_SPACING);
}

/* Tells whether a stack may open an interval, which one that has come straight after itself can do
 * only so often. In an inner loop, each turn would open one until the loop of steps is known. */
INLINE bool affords_turn(struct process *process, struct stack_info *info, u64 now)
{
	bool spins = now - info->seen_at < INTERVAL_SPACING;
	info->seen_at = now;
	if (!spins || take_turn(&process->spins_paid_until, now, SPIN_SPACING, SPIN_BURST))
		return true;
	count_loss(process, LOSS_INTERVAL);
	return false;
}

/* Returns the id of the current stack, having opened an interval if its label
 * is not the one that this thread had last. It is global so that the verifier
 * checks it once, and not once for each way to reach it. */
__attribute__((noinline)) u32 observe_thread(struct process *process, struct thread *thread,
					     enum trigger trigger)
{
	if (!process || !thread)
		return STACK_UNKNOWN;
	struct current *cur = &(struct current){process, thread};

	/* Autograd's threads work for the thread that waits in backward. */
	u32 outer = on_autograd_thread() ? process->backward_stack : 0;
	if (outer && trigger != ALLOCATION)
		return STACK_UNKNOWN;
	struct walk *walk = &thread->walk;
	if (IS_SAMPLE(trigger))
		recheck_layout(thread);
	if (trigger != RELABEL)
		hash_frames(process, thread, top_frame(thread), outer);
	u64 top = walk->top, now = bpf_ktime_get_ns();
	if (outer && !top)
		return outer;
	if (walk->failed)
		goto unknown;
	bool torn = (trigger == SAMPLE || trigger == HINT) && thread->root_code &&
		    walk->root_code != thread->root_code;
	bool ticks = !thread->has_python && now - process->ticked_at >= NATIVE_TICK;
	/* A worker thread that has left Python has left its phase. */
	bool uninformative =
		!top && !ticks && (trigger == SAMPLE || (trigger > SAMPLE && !thread->top_frame));
	if (torn || uninformative)
		return STACK_UNKNOWN;

	if (trigger == RELABEL || (thread->ranges_hash && thread->ranges_task != walk->task))
		hash_ranges(thread);
	u64 hash = walk->hash ^ thread->ranges_hash;
	struct stack_info *info = bpf_map_lookup_elem(&stacks, &hash);
	if (!info && IS_SAMPLE(trigger) &&
	    (reader_is_behind() || process->sampled_stacks++ >= MAX_SAMPLED_STACKS))
		return STACK_UNKNOWN;
	if (!info && add_stack(process, thread, hash, 0))
		info = bpf_map_lookup_elem(&stacks, &hash);
	if (!info)
		goto unknown;

	u32 id = info->id, label = info->label;
	if (trigger == HINT)
		return id;
	/* A thread that has never run Python has no phases to tell apart, but for its ranges. */
	bool moved = label != thread->label || (trigger == SLEPT && top);
	if (moved && trigger != SLEPT)
		moved = affords_turn(process, info, now);
	/* A loop may do nothing else that shows. */
	moved |= trigger == DISPATCH && top && !info->slack;
	bool placed = top || thread->label || thread->ranges_hash;
	if (!outer && ((moved && placed) || ticks || trigger == STEP)) {
		process->ticked_at = now;
		set_anchor(thread, info->slack);
		open_interval(cur, id, label, now, trigger);
	}
	if (label != thread->label)
		thread->labelled_in = 0;
	thread->seen_at = now;
	thread->top_frame = top;
	thread->root_code = walk->root_code;
	return id;

unknown:
	if (trigger == ALLOCATION)
		count_loss(process, LOSS_STACK);
	return STACK_UNKNOWN;
}

INLINE u32 observe(struct current *cur, enum trigger trigger)
{
	return observe_thread(cur->process, cur->thread, trigger);
}

/* After a wait for anything but the clock, the stack is sampled unless it has been for so long. */
#define WAKING_AGE (3 * MILLISECOND)

/* Tells whether the end of a wait is to be passed over. Threads that contend for the GIL wake some
 * 100,000 times a second, and to ask each time whether they have left their phase is too costly. */
INLINE bool wakes_too_often(struct current *cur)
{
	const u64 spacing = MILLISECOND / 4, burst = 256;
	u64 now = bpf_ktime_get_ns();
	return now - cur->thread->seen_at < WAKING_AGE &&
	       !take_turn(&cur->process->wakes_paid_until, now, spacing, burst);
}

/* Samples the stack if nothing else has for a while, or if the thread has
 * left its phase: an actor may wait only briefly between two calls of one method. */
INLINE void observe_waking(struct current *cur, enum trigger trigger, u64 age)
{
	struct thread *thread = cur->thread;
	if (thread->metered_from - thread->seen_at < age) {
		if (!thread->top_frame)
			return;
		u64 top = top_frame(thread);
		if (top == thread->top_frame || (top && !back_at_anchor(thread, top)))
			return;
	}
	observe(cur, trigger);
}

/* A line in a log, or an actor's reply, may be all that shows of a step's end. So a write is
 * sampled however lately the stack was, unless the thread writes all the time. */
INLINE void observe_writing(struct current *cur)
{
	const u64 burst = 8;
	struct thread *thread = cur->thread;
	bool seldom =
		take_turn(&thread->writes_paid_until, thread->metered_from, WAKING_AGE, burst);
	observe_waking(cur, WAKING, seldom ? 0 : WAKING_AGE);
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
	bool moved = top != thread->top_frame;
	if ((moved && (survivor || !top)) || back_at_anchor(thread, top))
		observe(cur, FREE);
}
