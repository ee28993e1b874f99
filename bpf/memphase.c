//go:build ignore

/* The entry points. Each finds out first whether the thread is traced. */

#include "driver.h"
#include "lifecycle.h"
#include "syscall.h"
#include "tensor.h"

char module_license[] SEC("license") = "Dual MIT/GPL";

/* One program serves every entry probe, so that a library takes one link. */
SEC("uprobe")
int function_entry(struct pt_regs *regs)
{
	struct current cur;
	if (!find_current(&cur))
		return 0;

	switch ((enum hook)bpf_get_attach_cookie(regs)) {
	case HOOK_CUDA_USAGE:
		on_cuda_usage(&cur, regs->di, regs->si, regs->dx, regs->cx, regs->r8);
		break;
	case HOOK_CPU_NEW:
		on_cpu_new(&cur, regs->si, regs->dx);
		break;
	case HOOK_CPU_DELETE:
		on_cpu_delete(&cur, regs->si);
		break;
	case HOOK_DEVICE_ALLOC:
		on_device_alloc(&cur, regs->di, regs->si);
		break;
	case HOOK_DEVICE_FREE:
		on_device_free(&cur, regs->di);
		break;
	case HOOK_MARKER:
		observe(&cur, MARKER);
		break;
	case HOOK_BACKWARD:
		if (!on_autograd_thread())
			cur.process->backward_stack = observe(&cur, MARKER);
		break;
	}
	return 0;
}

/* Only for C functions: an exception that unwinds through a return probe aborts the job. */
SEC("uretprobe")
int device_alloc_return(struct pt_regs *regs)
{
	struct current cur;
	if (find_current(&cur))
		on_device_alloc_return(&cur, regs->ax);
	return 0;
}

SEC("tp_btf/sys_exit")
int syscall_exit(u64 *args)
{
	struct pt_regs *regs = (struct pt_regs *)args[0];
	long result = args[1];
	struct current cur;

	enum syscall_kind kind = classify(regs, result);
	if (kind == IGNORED || !find_current(&cur))
		return 0;
	if (kind == MEMORY)
		on_memory_call(&cur, regs, result);
	else
		observe_if_stale(&cur, WAKING, kind == SLEEP ? MILLISECOND / 2 : SAMPLE_PERIOD);
	return 0;
}

/* Keeps the clock running through phases that neither allocate nor sleep. It
 * interrupts user code only, and so never one of the programs above. */
SEC("perf_event")
int sample(void *ctx)
{
	struct current cur;
	if (find_current(&cur))
		observe_if_stale(&cur, SAMPLE, SAMPLE_PERIOD / 2);
	return 0;
}

SEC("tp_btf/sched_process_fork")
int process_fork(u64 *args)
{
	on_fork((struct task_struct *)args[0], (struct task_struct *)args[1]);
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
	on_exit((struct task_struct *)args[0]);
	return 0;
}

/* bpf2go can only mirror the types that the object mentions. */
struct change_key *mirror_change_key;
struct change *mirror_change;
struct stack_event *mirror_stack_event;
struct process_event *mirror_process_event;
struct memory_event *mirror_memory_event;
struct file_event *mirror_file_event;
enum hook mirror_hook;
enum loss mirror_loss;
enum special_stack mirror_special_stack;
