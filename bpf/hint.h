/* Growth that no allocation shows: of glibc's heaps, of the pages that a fork has
 * copied, and of threads. Counters measure it, and these sums say on which line. */
#pragma once

#include "change.h"
#include "interval.h"

/* Only a new high counts, for glibc gives the end of its heap back and takes it again. */
INLINE void on_break(struct current *cur, u64 end)
{
	struct process *process = cur->process;
	u64 highest = process->highest_break;
	/* The other calls only keep the clock of phases. */
	if (end <= highest && bpf_ktime_get_ns() - cur->thread->seen_at < MILLISECOND)
		return;
	u32 stack = observe(cur, MARKER);
	if (end <= highest)
		return;
	process->highest_break = end;
	if (highest)
		record_change(process, stack, EXTENT_POOL, end - highest, 1);
}

/* The heap of a thread's arena is aligned to its greatest size, and says how much of it is
 * writable. */
#define ARENA_SIZE (64ULL << 20)
#define ARENA_WRITABLE 24

INLINE void on_writable(struct current *cur, u64 address, u64 size)
{
	u64 offset = address % ARENA_SIZE;
	if (offset && user_word(address - offset + ARENA_WRITABLE) == offset)
		record_change(cur->process, observe(cur, HINT), EXTENT_POOL, size, 1);
}

INLINE void on_page_copied(void)
{
	const u64 period = 64;
	struct process *process = find_process(bpf_get_current_task_btf());
	struct current cur;
	if (!process || ++process->copied_pages % period || !find_thread(&cur, true))
		return;
	record_change(process, observe(&cur, HINT), COPY_POOL, period * page_size, 1);
}

/* By thread id: the process and the stack that started it. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, 1 << 16);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u64);
} thread_origins SEC(".maps");

INLINE void on_thread_start(struct task_struct *child)
{
	struct current cur;
	if (!find_thread(&cur, true))
		return;
	u32 id = child->pid, stack = observe(&cur, HINT);
	u64 origin = (u64)cur.process->id << 32 | stack;
	if (!bpf_map_update_elem(&thread_origins, &id, &origin, BPF_ANY))
		record_change(cur.process, stack, THREAD_POOL, 1, 1);
	else
		count_loss(cur.process, LOSS_STACK);
}

INLINE void on_thread_end(struct task_struct *task)
{
	u32 id = task->pid;
	u64 *found = bpf_map_lookup_elem(&thread_origins, &id);
	if (!found)
		return;
	u64 origin = *found;
	bpf_map_delete_elem(&thread_origins, &id);
	struct process *process = find_process(task);
	if (process && process->id == origin >> 32)
		record_change(process, origin, THREAD_POOL, -1, -1);
}
