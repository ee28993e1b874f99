/* Walks native frames, by the rules of .eh_frame.
 *
 * A library can have millions of rules, and a job meets a few thousand. So the
 * kernel keeps only those that it has needed, and only hashes the frames. For a
 * stack that is new, or that it lacks a rule for, it sends the stack's pages.
 * User space unwinds those, so nothing is lost, and adds the rules that it used. */
#pragma once

#include "interval.h"

/* Adds native frames to the stacks of tensors. */
volatile const bool native_tensors;

/* By process and return address. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, 1 << 18);
	MAP_TYPE(key, struct block_key);
	MAP_TYPE(value, struct unwind_rule);
} unwind_rules SEC(".maps");

#define PUSHED_BY_CALL (HAS_LINK_REGISTER ? 0 : 8)
#define MAX_NATIVE_DEPTH 1024
#define MAX_STACK_PAGES 64
/* Beyond these, a process's new stacks are Python's alone. */
#define MAX_NATIVE_STACKS 65536
/* How often a stack is sent while its rules are on their way. After that it is
 * taken to be the same as the last. */
#define MAX_RESENDS 16

/* next is the address after the instruction that is under way. */
INLINE void note_registers(struct thread *thread, struct pt_regs *regs, u64 next)
{
	thread->registers.ip = next;
	thread->registers.sp = regs->sp;
	thread->registers.bp = regs->bp;
	thread->registers.returning = false;
	if (HAS_LINK_REGISTER)
		thread->registers.link = LINK_REGISTER(regs);
}

/* A return probe replaces a return address. The kernel keeps the true one. */
INLINE void note_returns(struct registers *registers)
{
	struct uprobe_task *probed = KERNEL_READ(bpf_get_current_task_btf()->utask);
	struct return_instance *instance = KERNEL_READ(probed->return_instances);
	for (int i = 0; i < MAX_PROBED_RETURNS; i++) {
		registers->returns[i].sp =
			instance ? KERNEL_READ(instance->stack) + PUSHED_BY_CALL : 0;
		if (instance) {
			registers->returns[i].address = KERNEL_READ(instance->orig_ret_vaddr);
			instance = KERNEL_READ(instance->next);
		}
	}
}

/* Reads the stack through the thread's buffer. Yields 0 if the address is bad. */
INLINE u64 stack_word(struct thread *thread, u64 address)
{
	struct unwinding *unwinding = &thread->unwinding;
	u64 page = address & ~(SMALL_PAGE - 1ULL);
	if (page != unwinding->page) {
		unwinding->page = page;
		bpf_probe_read_user(thread->buffer, SMALL_PAGE, page);
	}
	OPAQUE(address);
	return *(u64 *)(thread->buffer + (address & (SMALL_PAGE - 8)));
}

/* Hashes one frame, and moves to its caller. tracer/internal/stack/unwind.go does the same. */
static long unwind_frame(u32 index, struct thread **context)
{
	struct thread *thread = *context;
	struct unwinding *at = &thread->unwinding;
	at->hash = mix(at->hash, at->ip);

	struct unwind_rule *rule =
		bpf_map_lookup_elem(&unwind_rules, &(struct block_key){at->ip, thread->process});
	at->stuck = !rule;
	if (!rule || rule->base == BASE_END)
		return LOOP_BREAK;
	u64 frame = (rule->base == BASE_SP ? at->sp : at->bp) + rule->offset;
	if (rule->base == BASE_REALIGNED) {
		frame = user_word(frame);
		at->bp = user_word(at->bp);
	} else if (rule->saved_bp) {
		at->bp = stack_word(thread, frame + rule->saved_bp);
	}
	/* Only a function that has not saved its link register can do without a frame. */
	if (frame < at->sp || (frame == at->sp && rule->saved_ip) || frame > at->end)
		return LOOP_BREAK;

	at->sp = frame;
	at->ip = code_address(rule->saved_ip ? stack_word(thread, frame + rule->saved_ip)
					     : at->link);
	at->link = 0;
	for (int i = 0; i < MAX_PROBED_RETURNS; i++) {
		if (thread->registers.returns[i].sp == frame && at->ip) {
			at->ip = thread->registers.returns[i].address;
			break;
		}
	}
	return at->ip ? LOOP_CONTINUE : LOOP_BREAK;
}
LOOP_BODY(unwind_frame, MAX_NATIVE_DEPTH)

static long send_page(u32 index, struct current *cur)
{
	struct unwinding *unwinding = &cur->thread->unwinding;
	u64 address = unwinding->page;
	if (address > unwinding->end)
		return LOOP_BREAK;
	struct page_event *event = reserve_event(EVENT_STACK_PAGE, sizeof(*event));
	if (!event)
		return LOOP_BREAK;
	if (bpf_probe_read_user(event->bytes, sizeof(event->bytes), address)) {
		bpf_ringbuf_discard(event, BPF_RB_NO_WAKEUP);
		return LOOP_BREAK;
	}
	event->header.process = cur->process->id;
	event->address = address;
	bpf_ringbuf_submit(event, BPF_RB_NO_WAKEUP);
	cur->process->usage.ring += sizeof(*event);
	unwinding->page = address + SMALL_PAGE;
	return LOOP_CONTINUE;
}
LOOP_BODY(send_page, MAX_STACK_PAGES)

/* A thread's descriptor lies just above its stack, but for the main thread's. */
INLINE u64 stack_end(u64 sp)
{
	struct task_struct *task = bpf_get_current_task_btf();
	u64 descriptor = thread_descriptor(task);
	return descriptor > sp ? descriptor : task->mm->start_stack;
}

/* Returns the id of the stack that has just been walked, with its native frames.
 *
 * Only the frames inside the innermost Python frame are hashed, and how deep that
 * lies: the rest all but follow from Python's, and are ten times as many. */
__attribute__((noinline)) u32 unwind_thread(struct process *process, struct thread *thread,
					    u32 python_stack)
{
	if (!process || !thread || python_stack == STACK_UNKNOWN)
		return STACK_UNKNOWN;
	struct current *cur = &(struct current){process, thread};
	struct registers *registers = &thread->registers;
	struct unwinding *unwinding = &thread->unwinding;

	note_returns(registers);
	u64 end = stack_end(registers->sp), host = innermost_host(thread);
	*unwinding = (struct unwinding){
		.ip = registers->ip,
		.sp = registers->sp,
		.bp = registers->bp,
		.link = registers->link,
		.end = host ?: ~0ULL,
		.hash = mix(mix(process->id, ~(u64)python_stack), host ? end - host : 0),
	};
	LOOP(unwind_frame, &thread);

	u64 hash = unwinding->stuck ? mix(unwinding->hash, unwinding->sp) : unwinding->hash;
	struct stack_info *known = bpf_map_lookup_elem(&stacks, &hash);
	if (known && (!unwinding->stuck || known->slack >= MAX_RESENDS))
		return known->id;

	u32 id = 0;
	u64 waiting = bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA);
	if (may_send_pages(process, waiting) &&
	    (known || process->native_stacks++ < MAX_NATIVE_STACKS)) {
		unwinding->page = registers->sp & ~(SMALL_PAGE - 1ULL);
		unwinding->end = host && waiting > ring_size / 16 ? host : end;
		LOOP(send_page, cur);
		id = add_stack(process, thread, hash, known ? known->slack + 1 : 1);
	}
	if (!id && !thread->has_python)
		count_loss(process, LOSS_STACK);
	return id ?: python_stack;
}

/* Returns the id of an allocation's stack, with native frames. Call note_registers first. */
INLINE u32 observe_native(struct current *cur)
{
	struct thread *thread = cur->thread;
	u32 stack = observe(cur, ALLOCATION);
	if (stack != STACK_UNKNOWN && thread->works_for && cur->process->allocates_in_pool &&
	    !thread->walk.top && !thread->walk.outer) {
		stack = thread->walk.outer = thread->works_for;
		thread->walk.handed = true;
	}
	return unwind_thread(cur->process, thread, stack);
}
