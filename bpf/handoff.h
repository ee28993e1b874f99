/* Which line of Python a pool's thread works for.
 *
 * XLA queues a task, wakes a thread that runs no Python, and returns. That thread is taken to work
 * for the line that woke it, and passes the line on to those it wakes. Arrow reads ahead
 * in the same way. Wakes are followed only in a process that has loaded JAX, or whose page faults
 * are being sampled. */
#pragma once

#include "interval.h"

enum {
	FUTEX_WAIT = 0,
	FUTEX_WAKE = 1,
	FUTEX_WAIT_BITSET = 9,
	FUTEX_WAKE_BITSET = 10,
	FUTEX_COMMAND = 127
};

/* What one of glibc's mutexes holds while a thread waits for it. */
#define LOCK_CONTENDED 2

/* A thread that spins is woken far more often than it sleeps. Each sleep pays for so many walks. */
#define WALKS_PER_SLEEP 4

struct handoff {
	/* The stack that the last waker had or worked for, or zero. */
	u32 stack;
	s32 walks_left;
};

/* By process and address: the futexes on which threads that run no Python have slept. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_LRU_HASH);
	MAP_INT(max_entries, 1 << 13);
	MAP_TYPE(key, struct block_key);
	MAP_TYPE(value, struct handoff);
} handoffs SEC(".maps");

INLINE bool wakes_threads(struct pt_regs *regs)
{
	u32 command = SYSCALL_ARG(regs, 2) & FUTEX_COMMAND;
	return command == FUTEX_WAKE || command == FUTEX_WAKE_BITSET;
}

/* Runs before the call: by its end, the thread that it woke may have done all its work. */
INLINE void on_wake(struct current *cur, u64 futex)
{
	struct handoff *handoff =
		bpf_map_lookup_elem(&handoffs, &(struct block_key){futex, cur->process->id});
	if (!handoff)
		return;
	u32 stack = cur->thread->works_for;
	if (cur->thread->state && handoff->walks_left > 0) {
		handoff->walks_left--;
		stack = observe(cur, MARKER);
		if (stack == STACK_UNKNOWN || !cur->thread->walk.top)
			stack = 0;
	}
	handoff->stack = stack;
}

/* A thread that has waited for anything but another thread has work of its own. */
INLINE void on_wait_end(struct current *cur, struct pt_regs *regs, long result)
{
	struct thread *thread = cur->thread;
	if (!thread->has_python || thread->state || regs->syscall != SYS_FUTEX ||
	    result == -ETIMEDOUT) {
		thread->works_for = 0;
		return;
	}
	u32 command = SYSCALL_ARG(regs, 2) & FUTEX_COMMAND;
	bool for_lock = command == FUTEX_WAIT && (u32)SYSCALL_ARG(regs, 3) == LOCK_CONTENDED;
	if (for_lock || (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET))
		return;

	struct block_key key = {SYSCALL_ARG(regs, 1), cur->process->id};
	struct handoff *handoff = bpf_map_lookup_elem(&handoffs, &key);
	thread->works_for = handoff ? handoff->stack : 0;
	if (handoff)
		handoff->walks_left = WALKS_PER_SLEEP;
	else
		bpf_map_update_elem(&handoffs, &key, &(struct handoff){0, WALKS_PER_SLEEP},
				    BPF_NOEXIST);
}
