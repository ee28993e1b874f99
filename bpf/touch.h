/* Which line first touches the pages that stay, for growth inside a mapping that no probe sees
 * into.
 *
 * The same pages are always sampled. A page that faults again has been given back meanwhile, so its
 * earlier toucher loses it. Memory that comes and goes therefore sums to a constant. */
#pragma once

#include "meter.h"

/* One page in so many bytes is sampled. A huge page counts once, and only if its start is touched
 * first, so the sums give shares and no sizes. */
#define TOUCH_PERIOD (512 << 10)
/* For 16 GiB of one process's addresses. */
#define MAX_TOUCHED_PAGES (1 << 15)

/* By process and address: the stack that touched the page. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, 4 * MAX_TOUCHED_PAGES);
	MAP_TYPE(key, struct block_key);
	MAP_TYPE(value, u32);
} touched_pages SEC(".maps");

/* A thread that runs no Python, such as one of Arrow's, works for the line that woke it. If none is
 * known to have, it works for the main thread while that waits, and holds its frames still. */
INLINE u32 toucher_of(struct current *cur)
{
	struct thread *thread = cur->thread;
	if (top_frame(thread) || !thread->has_python)
		return observe(cur, HINT);
	if (thread->works_for)
		return thread->works_for;

	struct task_struct *leader = bpf_get_current_task_btf()->group_leader;
	struct thread *waiting = NULL;
	if (leader->__state && bpf_task_pt_regs(leader)->syscall == SYS_FUTEX)
		waiting = bpf_task_storage_get(&threads, leader, NULL, 0);
	if (!waiting)
		return observe(cur, HINT);
	u64 own_slot = thread->state_slot, own_rival = thread->rival_slot,
	    own_state = thread->state;
	thread->state_slot = waiting->state_slot;
	thread->rival_slot = waiting->rival_slot;
	u32 stack = observe(cur, HINT);
	thread->state_slot = own_slot;
	thread->rival_slot = own_rival;
	thread->state = own_state;
	return stack;
}

INLINE void record_touch(struct current *cur, u64 page)
{
	struct process *process = cur->process;
	struct block_key key = {page, process->id};
	u32 *earlier = bpf_map_lookup_elem(&touched_pages, &key);
	if (!earlier && process->touched_pages >= MAX_TOUCHED_PAGES >> table_shift)
		return;
	u32 stack = toucher_of(cur);
	if (earlier && *earlier == stack)
		return;
	if (earlier) {
		record_change(process, *earlier, TOUCH_POOL, -TOUCH_PERIOD, -1);
		*earlier = stack;
	} else if (!bpf_map_update_elem(&touched_pages, &key, &stack, BPF_NOEXIST)) {
		process->touched_pages++;
	} else {
		return;
	}
	record_change(process, stack, TOUCH_POOL, TOUCH_PERIOD, 1);
}

/* Every write fault of every process comes here, and nearly all leave at the first test. */
INLINE void on_page_touched(u64 address)
{
	if (address % TOUCH_PERIOD >= page_size)
		return;
	struct process *process = find_process(bpf_get_current_task_btf());
	struct current cur;
	if (!process || !process->samples_touches || !find_thread(&cur, true))
		return;
	start_meter(cur.thread, COST_OTHER);
	record_touch(&cur, address - address % TOUCH_PERIOD);
	stop_meter(&cur, COST_OTHER, SYSCALL_OVERHEAD);
}
