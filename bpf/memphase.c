//go:build ignore

/* The entry points. Each finds out first whether the thread is traced. */

#include "detail.h"
#include "driver.h"
#include "handoff.h"
#include "lifecycle.h"
#include "meter.h"
#include "new_process.h"
#include "range.h"
#include "syscall.h"
#include "tensor.h"
#include "touch.h"

char module_license[] SEC("license") = "Dual MIT/GPL";

#define ARG(n) argument(cur->thread, cookie, n)

INLINE void on_entry(struct current *cur, u64 cookie)
{
	switch ((enum hook)cookie) {
	case HOOK_NONE:
		break;
	case HOOK_CUDA_USAGE:
		on_cuda_usage(cur, ARG(1), ARG(2), ARG(3), ARG(4), ARG(5));
		map_repeated_peak(cur->process, cur->thread, ARG(5), ARG(2));
		break;
	case HOOK_CUDA_FAILURE:
		on_cuda_failure(cur, ARG(1), ARG(2), ARG(3), ARG(4));
		break;
	case HOOK_CPU_NEW:
		on_cpu_new(cur, ARG(2), ARG(3));
		break;
	case HOOK_CPU_DELETE:
		on_cpu_delete(cur, ARG(2));
		break;
	case HOOK_RECORD_ENTER:
		/* A std::string starts with a pointer to its text. */
		open_range(cur->process, cur->thread, RANGE_RECORD,
			   user_word(ARG(ARG_AFTER_OBJECT)));
		break;
	case HOOK_RECORD_EXIT:
		close_range(cur->process, cur->thread, RANGE_RECORD, 0);
		/* This is how zero_grad ends, and with it many a step. */
		read_in_pause(cur, MARKER);
		break;
	case HOOK_NVTX_PUSH:
		open_range(cur->process, cur->thread, RANGE_NVTX, ARG(1));
		break;
	case HOOK_NVTX_POP:
		close_range(cur->process, cur->thread, RANGE_NVTX, 0);
		break;
	case HOOK_CODE_FREE:
		on_code_free(cur->process, ARG(1));
		break;
	case HOOK_STEP:
		cur->thread->step_number = 0;
		observe(cur, STEP);
		break;
	case HOOK_DISPATCH:
		observe(cur, DISPATCH);
		break;
	case HOOK_MARKER:
		observe(cur, MARKER);
		break;
	case HOOK_BACKWARD:
		cur->thread->trains = true;
		if (on_autograd_thread())
			break;
		cur->process->backward_stack = observe(cur, MARKER);
		/* The activations are at their most. */
		list_new_high(cur->process, cur->thread, cur->process->backward_stack, 0);
		map_backward_start(cur->process, cur->thread);
		break;
	case HOOK_POOL_BEGIN:
	case HOOK_POOL_END:
		cur->process->in_private_pool = (enum hook)cookie == HOOK_POOL_BEGIN;
		cur->process->had_private_pool = true;
		break;
	case HOOK_PEAK_RESET:
		on_peak_reset(cur->process, (u8)ARG(2));
		break;
	case HOOK_DEVICE_ALLOC ... HOOK_RELEASE:
		on_driver_call(cur, cookie);
		break;
	case HOOK_SET_DEVICE:
		cur->thread->asked_device = ARG(1) + 1;
		break;
	case HOOK_RETAIN_CONTEXT:
		cur->thread->context_result = ARG(1);
		cur->thread->context_device = ARG(2);
		break;
	case HOOK_POP_CONTEXT:
		cur->thread->chosen_device = cur->thread->pushed_device;
		cur->thread->unknown_context = cur->thread->pushed_context;
		break;
	case HOOK_PUSH_CONTEXT:
		cur->thread->pushed_device = cur->thread->chosen_device;
		cur->thread->pushed_context = cur->thread->unknown_context;
		[[fallthrough]];
	case HOOK_SET_CONTEXT:
		on_set_context(cur, ARG(1));
		break;
	case HOOK_MALLOC:
		on_malloc(cur, ARG(1), 0);
		break;
	case HOOK_CALLOC:
		on_malloc(cur, ARG(1) * ARG(2), 0);
		break;
	case HOOK_REALLOC:
		on_free(cur, ARG(1));
		on_malloc(cur, ARG(2), 0);
		break;
	case HOOK_MEMALIGN:
		on_malloc(cur, ARG(2), 0);
		break;
	case HOOK_POSIX_MEMALIGN:
		on_malloc(cur, ARG(3), ARG(1));
		break;
	case HOOK_FREE:
		on_free(cur, ARG(1));
		break;
	}
}

INLINE enum cost category_of(enum hook hook)
{
	if (hook == HOOK_CUDA_USAGE || hook == HOOK_CPU_NEW || hook == HOOK_CPU_DELETE)
		return COST_TENSORS;
	if (hook == HOOK_DISPATCH)
		return COST_DISPATCH;
	return IS_HEAP_HOOK(hook) ? COST_HEAP : COST_OTHER;
}

/* One program serves every entry probe, so that a link can take any of them. */
SEC("uprobe")
int function_entry(struct pt_regs *regs)
{
	struct current cur;
	if (!find_current(&cur))
		return 0;

	if (native_tensors)
		note_registers(cur.thread, regs, regs->ip + 1);
	u64 cookie = bpf_get_attach_cookie(regs);
	enum cost category = category_of(cookie);
	start_meter(cur.thread, category);
	copy_registers(cur.thread, regs);
	/* Probes come and go one by one, and take their time. */
	if (category != COST_TENSORS || cur.process->detail != DETAIL_PAUSED)
		on_entry(&cur, cookie);
	stop_meter(&cur, category, overhead_of(cookie, category));
	return 0;
}

INLINE void on_return(struct current *cur, enum hook hook, u64 result)
{
	if (IS_HEAP_HOOK(hook))
		on_malloc_return(cur, result);
	else if (hook == HOOK_RETAIN_CONTEXT)
		on_context_retained(cur, result);
	else if (hook != HOOK_SET_DEVICE)
		on_driver_return(cur, result);
	else if (!(u32)result)
		cur->thread->chosen_device = cur->thread->asked_device;
}

/* Runs on a function's way out, or after its return if it left by a tail call. The latter is
 * only for C functions: an exception that unwinds through a return probe aborts the job. */
SEC("uprobe")
int function_exit(struct pt_regs *regs)
{
	struct current cur;
	if (!find_current(&cur))
		return 0;

	u64 cookie = bpf_get_attach_cookie(regs);
	bool returning = !(cookie & AFTER_RETURN);
	note_registers(cur.thread, regs, regs->ip + returning);
	cur.thread->registers.returning = returning;
	enum cost category = category_of(cookie);
	start_meter(cur.thread, category);
	copy_registers(cur.thread, regs);
	if (condition_holds(regs, cookie_field(cookie, CONDITION)))
		on_return(&cur, cookie, named_register(cur.thread, cookie, RESULT_REGISTER));
	stop_meter(&cur, category, overhead_of(cookie, category));
	return 0;
}

SEC("tp_btf/sys_enter")
int syscall_entry(u64 *args)
{
	struct pt_regs *regs = (struct pt_regs *)args[0];
	struct current cur;
	if (args[1] != SYS_FUTEX || !wakes_threads(regs) || !find_thread(&cur, true) ||
	    !(cur.process->allocates_in_pool || cur.process->samples_touches))
		return 0;
	start_meter(cur.thread, COST_OTHER);
	on_wake(&cur, SYSCALL_ARG(regs, 1));
	stop_meter(&cur, COST_OTHER, 0);
	return 0;
}

SEC("tp_btf/sys_exit")
int syscall_exit(u64 *args)
{
	struct pt_regs *regs = (struct pt_regs *)args[0];
	long result = args[1];
	struct current cur;

	enum syscall_kind kind = classify(regs, result);
	if (kind == UNLINK) {
		on_unlink(regs->syscall == SYS_UNLINK ? SYSCALL_ARG(regs, 1) : SYSCALL_ARG(regs, 2),
			  -result);
		return 0;
	}
	if (kind == IGNORED)
		return 0;
	if (!find_thread(&cur, kind != MEMORY)) {
		if (announce_new_processes && regs->syscall == SYS_MMAP &&
		    SYSCALL_ARG(regs, 3) & PROT_EXEC)
			on_foreign_library(SYSCALL_ARG(regs, 5));
		return 0;
	}
	if (kind == MEMORY && take_quickly(&cur, regs, result)) {
		cur.thread->unmetered_calls++;
		return 0;
	}
	/* After a wait or any other call, the thread may be anywhere. */
	cur.thread->repetition.left = 0;
	if (kind == WAIT && cur.thread->state && wakes_too_often(&cur)) {
		cur.thread->unmetered_calls++;
		return 0;
	}
	start_meter(cur.thread, COST_OTHER);
	if (kind == MEMORY)
		on_memory_call(&cur, regs, result);
	else if (kind == MARK)
		on_mark(&cur, ACCESS_MODE(regs), ACCESS_PATH(regs));
	else if (kind == FAILURE)
		on_failed_call(&cur, regs);
	else if (kind == HEAP)
		on_break(&cur, result);
	else if (kind == ARENA)
		on_writable(&cur, SYSCALL_ARG(regs, 1), SYSCALL_ARG(regs, 2));
	else if (kind == WAIT)
		observe_waking(&cur, WAKING, WAKING_AGE);
	else
		observe_waking(&cur, kind == PYTHON_SLEEP ? SLEPT : WAKING, MILLISECOND / 2);
	if (kind >= SLEEP)
		on_wait_end(&cur, regs, result);
	stop_meter(&cur, COST_OTHER, take_call_overhead(cur.thread));
	return 0;
}

/* Keeps the clock running through phases that neither allocate nor sleep. It
 * interrupts user code only, and so never one of the programs above. */
SEC("perf_event")
int timer_tick(void *ctx)
{
	struct current cur;
	if (!find_thread(&cur, true))
		return 0;
	start_meter(cur.thread, COST_OTHER);
	/* A thread that is in no known place may be tearing the job down. */
	u32 stack = observe(&cur, SAMPLE);
	if (stack != STACK_UNKNOWN) {
		read_in_pause(&cur, SAMPLE);
		list_new_high(cur.process, cur.thread, stack, 0);
	}
	stop_meter(&cur, COST_OTHER, trap_overhead);
	return 0;
}

SEC("tp_btf/sched_process_fork")
int process_fork(u64 *args)
{
	struct task_struct *task = (void *)args[0], *child = (void *)args[1];
	if (child->tgid == task->tgid)
		on_thread_start(child);
	else
		on_fork(task, child);
	return 0;
}

SEC("tp_btf/sched_process_exec")
int process_exec(u64 *args)
{
	on_exec((struct task_struct *)args[0]);
	return 0;
}

SEC("tp_btf/sched_process_exit")
int process_exit(u64 *args)
{
	on_thread_end((struct task_struct *)args[0]);
	on_exit((struct task_struct *)args[0]);
	return 0;
}

SEC("tp_btf/signal_generate")
int signal_sent(u64 *args)
{
	if ((int)args[0] == SIGKILL || (int)args[0] == SIGBUS)
		on_deadly_signal(args[0], (struct task_struct *)args[2]);
	return 0;
}

/* It follows the OOM killer's SIGKILL, on the same thread. Its arguments differ by kernel. */
SEC("tp_btf/mark_victim")
int oom_victim(void *ctx)
{
	struct event_header *event = reserve_event(EVENT_OOM_VICTIM, sizeof(*event));
	if (event)
		send_now(event);
	return 0;
}

#ifdef __TARGET_ARCH_x86 /* No other has these tracepoints. */
enum {
	FAULT_ON_PRESENT_PAGE = 1,
	FAULT_ON_WRITE = 2
};

SEC("tp_btf/page_fault_user")
int page_fault(u64 *args)
{
	if (!(args[2] & FAULT_ON_WRITE))
		return 0;
	if (args[2] & FAULT_ON_PRESENT_PAGE)
		on_page_copied();
	on_page_touched(args[0]);
	return 0;
}

/* A call such as read is the first to touch the buffer that it fills. The programs above write to
 * no address of the job, so they never lead here. */
SEC("tp_btf/page_fault_kernel")
int page_fault_in_call(u64 *args)
{
	bool is_user_address = (s64)args[0] > 0;
	if (args[2] & FAULT_ON_WRITE && is_user_address)
		on_page_touched(args[0]);
	return 0;
}
#endif

/* The rest are attached to nothing. They take a PID and a process's id, and return 0 if done. */
SEC("raw_tp")
int set_detail(u64 *args)
{
	struct process *process = process_by_id(args[0], args[1]);
	return !process || !change_detail(process, args[2]);
}

SEC("raw_tp")
int sample_touches(u64 *args)
{
	struct process *process = process_by_id(args[0], args[1]);
	if (process)
		process->samples_touches = args[2];
	return !process;
}

SEC("raw_tp")
int note_pool(u64 *args)
{
	struct process *process = process_by_id(args[0], args[1]);
	if (process)
		process->allocates_in_pool = true;
	return !process;
}

SEC("raw_tp")
int send_mappings(u64 *args)
{
	struct process *process = process_by_id(args[0], args[1]);
	if (process)
		settle_mappings(process, 0, -1);
	return !process;
}

SEC("raw_tp")
int forget_tensors(u64 *args)
{
	struct process *process = process_by_id(args[0], args[1]);
	if (process)
		clear_tensor_sums(process, args[2], args[3]);
	return !process;
}

SEC("raw_tp")
int set_totals(u64 *args)
{
	struct process *process = process_by_id(args[0], args[1]);
	return !process || !take_totals(process, args[2], args[3], args[4]);
}

SEC("raw_tp")
int add_block(u64 *args)
{
	struct process *process = process_by_id(args[0], args[1]);
	struct block_key key = {.process = args[1], .pool = args[2], .address = args[3]};
	struct block block = {.interval = args[4], .size = args[5], .stack = args[6]};
	return !process || !enter_block(process, key, block);
}

SEC("raw_tp")
int drop_block(u64 *args)
{
	struct process *process = process_by_id(args[0], args[1]);
	struct block_key key = {.process = args[1], .pool = args[2], .address = args[3]};
	return !process || !remove_block(process, key, args[4]);
}

/* bpf2go can only mirror the types that the object mentions. */
struct change_key *mirror_change_key;
struct interval_event *mirror_interval_event;
struct detail_event *mirror_detail_event;
struct driver_event *mirror_driver_event;
struct reserved_event *mirror_reserved_event;
struct stack_event *mirror_stack_event;
struct page_event *mirror_page_event;
struct range_event *mirror_range_event;
struct process_event *mirror_process_event;
struct memory_event *mirror_memory_event;
struct file_event *mirror_file_event;
struct blocks_event *mirror_blocks_event;
struct peak_event *mirror_peak_event;
struct failure_event *mirror_failure_event;
enum hook mirror_hook;
enum loss mirror_loss;
enum cost mirror_cost;
enum failure mirror_failure;
enum trigger mirror_trigger;
enum special_stack mirror_special_stack;
enum pool mirror_pool;
enum detail mirror_detail;
