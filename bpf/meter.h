/* Measures the time that the probes take from a process. */
#pragma once

#include "interval.h"
#include "site.h"

/* In nanoseconds. A program cannot time the trap that leads to it, so user space measures these. */
u32 trap_overhead;
u32 single_step_overhead;
/* The kernel's way to a program on system calls, in the ratio that mmap and munmap have shown. */
#define SYSCALL_OVERHEAD (trap_overhead / 4)
/* What the links of other processes add to a hit on tensors. */
u32 cpu_links_overhead;
u32 cuda_links_overhead;

/* A hot probe is timed once in this many hits. It is odd, as births and deaths take turns. */
#define METER_STRIDE 17
/* A hit that takes longer has been interrupted. */
#define LONGEST_HIT (MILLISECOND / 10)

INLINE bool is_hot(enum cost category)
{
	return category != COST_OTHER;
}

INLINE void start_meter(struct thread *thread, enum cost category)
{
	bool hot = is_hot(category);
	thread->metered_from = 0;
	if (hot && thread->untimed_hits++ < METER_STRIDE - 1)
		return;
	if (hot)
		thread->untimed_hits = 0;
	thread->metered_from = bpf_ktime_get_ns();
}

INLINE u32 overhead_of(u64 cookie, enum cost category)
{
	u32 overhead = cookie & SINGLE_STEPPED ? single_step_overhead : trap_overhead;
	if (category != COST_TENSORS)
		return overhead;
	return overhead +
	       ((enum hook)cookie == HOOK_CUDA_USAGE ? cuda_links_overhead : cpu_links_overhead);
}

/* Returns the overhead of a system call, and of the earlier ones that were too quick to time. */
INLINE u32 take_call_overhead(struct thread *thread)
{
	u32 calls = 1 + thread->unmetered_calls;
	thread->unmetered_calls = 0;
	return calls * SYSCALL_OVERHEAD;
}

/* The costs of all threads add up, as they do under the GIL. Where threads run side by side, user
 * space finds from the job's steps that it is slowed by less. */
__attribute__((noinline)) int charge(struct process *process, struct thread *thread, u32 category,
				     u32 overhead)
{
	if (!process || !thread)
		return 0;
	bool hot = is_hot(category);
	u64 time = bpf_ktime_get_ns() - thread->metered_from;
	if (hot && time > LONGEST_HIT)
		time = LONGEST_HIT;
	time = (time + overhead) * (hot ? METER_STRIDE : 1);

	u64 index = category;
	OPAQUE(index);
	if (index < COSTS)
		__sync_fetch_and_add(&process->cost[index], time);
	return 0;
}

INLINE void stop_meter(struct current *cur, enum cost category, u32 overhead)
{
	if (cur->thread->metered_from)
		charge(cur->process, cur->thread, category, overhead);
}
