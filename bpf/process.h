/* Which processes are traced, and the state of their threads. */
#pragma once

#include "loop.h"
#include "messages.h"
#include "rate.h"

/* The inode of the tracer's PID namespace, or zero if that is the first one. */
volatile const u32 pid_namespace;

/* By PID, as the tracer sees it. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, 1 << 16);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct process);
} processes SEC(".maps");

/* The part of an interpreter frame that the walk reads. */
#define FRAME_SIZE 80
/* The same for a frame object, from its FRAME_OBJECT_HEAD on. */
#define FRAME_OBJECT_SIZE 88
#define SHORTCUTS 256

/* Where a walk of the stack has got to. On the BPF stack the verifier would
 * follow its values through every turn of the loop, and from Linux 6.7 give up. */
struct walk {
	/* The innermost frame, and the stack that continues this one outwards. */
	u64 top;
	u32 outer;
	/* Set if that is the thread's works_for. */
	bool handed;
	u64 next;
	/* The frames that start from buffer_page to buffer_last are in the buffer. */
	u64 buffer_page;
	u64 buffer_last;
	u64 hash;
	u64 root_code;
	u64 generator;
	/* Stands for the outermost coroutine or generator, or is zero. */
	u32 task;
	u64 other_ranges;
	/* At least the number of frames, and the same for stacks of one shape. */
	u32 depth;
	bool failed;
	/* For the walks that follow: frames to skip or frames copied, and the next CFrame. */
	u32 count;
	u64 cframe;
};

/* Where a walk of the native stack has got to. */
struct unwinding {
	u64 ip;
	u64 sp;
	u64 bp;
	/* Zero after the first frame. */
	u64 link;
	u64 end;
	u64 hash;
	/* The page of the stack that is in the buffer, or is to be sent. */
	u64 page;
	/* Set if a rule is missing. */
	bool stuck;
};

struct open_range {
	/* Zero for one that has no name. */
	u32 id;
	/* What closes it. */
	u32 key;
	/* As in struct walk, or ANY_TASK. */
	u32 task;
	/* Zero for a free slot. */
	u16 count;
	u16 kind;
};

/* Slots count from 1 here. */
struct range_search {
	struct open_range wanted;
	u32 found;
	/* The innermost of its kind and task, and one with the same id or key in any task. */
	u32 innermost;
	u32 alike;
	u32 end;
	u32 hole;
};

struct range_name {
	u64 hash;
	u64 length;
	char text[RANGE_NAME_SIZE];
};

/* Where a walk over the segments in a range has got to, and what it does to them. */
struct segment_walk {
	u64 next;
	u64 end;
	/* The granules that are being entered or removed, and what they hold. */
	u64 granule;
	struct segment segment;
	s64 sign;
	bool busy;
};

#define RECENT_STACKS 4

/* The stack of a line that has lately made a mapping of some size. */
struct recent_stack {
	u64 key;
	u64 seen_at;
	u32 stack;
};

/* A mapping that a thread makes again and again; see deferred.h. */
struct repetition {
	u64 sp;
	/* The address of the latest, until that is unmapped. */
	u64 live;
	/* How many more may be taken for the same. */
	u32 left;
	bool of_chunks;
	/* Set if the latest was taken for the same. */
	bool assumed;
	/* Set for good once such a mapping has outlasted the next. */
	bool disproved;
};

struct thread {
	/* The process that the next fields belong to. */
	u32 process;
	u32 label;
	/* One more than the process's detail_changes as it got that label, or zero if it has had
	 * another since, for which no interval was opened. */
	u32 labelled_in;
	/* When the stack was last looked at, and its innermost frame then. */
	u64 seen_at;
	u64 top_frame;
	/* The innermost frame that decides the phase. */
	u64 anchor_frame;
	/* Set unless that is on the interpreter's data stack. */
	bool anchor_on_heap;
	/* The code of the outermost frame. */
	u64 root_code;
	/* These limit its intervals, and the samples at its writes; see rate.h. */
	u64 intervals_paid_until;
	u64 writes_paid_until;
	/* See meter.h. */
	u64 metered_from;
	u32 untimed_hits;
	u32 unmetered_calls;

	struct python_layout python;
	bool has_python;
	/* Set once it has called backward. */
	bool trains;
	/* The pthread slot that holds the PyThreadState, and what it last held. */
	u64 state_slot;
	u64 state;
	/* From 3.15, a second slot that has held it, until it is known which of the two lasts. */
	u64 rival_slot;
	/* The stack that has handed it its work, or zero; see handoff.h. */
	u32 works_for;

	struct open_range ranges[MAX_RANGES];
	/* Their hash, and the task that it holds for. */
	u64 ranges_hash;
	u32 ranges_task;
	/* How many more are open than there is room for. */
	u32 unkept_ranges;
	/* The text of the number that goes with a STEP. */
	u64 step_number;

	/* The call into CUDA that is under way, unless the cookie is zero. */
	struct {
		u64 cookie;
		u64 args[4];
		u64 start;
	} call;
	/* Where cuDevicePrimaryCtxRetain will put the context of a device. */
	u64 context_result;
	/* The thread's context while its device is not known, and that before a push. */
	u64 unknown_context;
	u64 pushed_context;
	u32 context_device;
	/* One more than the GPU that the thread has chosen, and than that of its last tensor. */
	u32 chosen_device;
	u32 tensor_device;
	/* chosen_device as cudaSetDevice is about to make it, and as it was before a push. */
	u32 asked_device;
	u32 pushed_device;
	/* The pieces of device memory, all of one size, that the thread has got since
	 * PyTorch's last report. They may be segments. */
	struct {
		u64 first;
		u64 last;
		u64 size;
	} fresh;

	/* The sample that malloc is about to return, unless its size is zero. */
	struct sample sample;
	u64 sample_request;
	u64 sample_result;
	/* The address of the last sample, which may turn out to be a tensor. */
	u64 sampled;

	/* The latest anonymous mapping, which may be malloc's for a tensor. */
	u64 mapping;
	u64 mapping_size;
	/* The latest chunk of Python's data stack. */
	u64 chunk;
	/* See deferred.h. */
	u64 mappings_paid_until;
	struct recent_stack recent_stacks[RECENT_STACKS];
	struct repetition repetition;

	/* Scratch space; see python.h, site.h, native.h, range.h and segment.h. */
	u64 shortcuts[SHORTCUTS];
	u64 general[GENERAL_REGISTERS];
	struct deferred_mapping new_mapping;
	struct walk walk;
	struct registers registers;
	struct unwinding unwinding;
	struct range_name range_name;
	struct range_search range_search;
	struct segment_walk segment_walk;
	u8 buffer[SMALL_PAGE + FRAME_SIZE];
	u8 lone_frame[FRAME_OBJECT_SIZE];
};

struct {
	MAP_INT(type, BPF_MAP_TYPE_TASK_STORAGE);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_TYPE(key, int);
	MAP_TYPE(value, struct thread);
} threads SEC(".maps");

static __attribute__((noinline)) u32 pid_in_namespace(struct task_struct *task)
{
	struct pid *pid = task->group_leader->thread_pid;
	u64 depth = pid->level;
	struct upid *upid = pid->numbers;
	/* From here on, the pointer is a number: the array is longer than its type says. */
	bpf_probe_read_kernel(&upid, sizeof(upid), &upid);
	for (u32 level = 0; level < 8; level++, upid++) {
		/* Else clang counts down from the lesser bound, which Linux 6.1 cannot see ending.
		 */
		OPAQUE(depth);
		if (level > depth)
			break;
		struct pid_namespace *ns = KERNEL_READ(upid->ns);
		if (KERNEL_READ(ns->ns.inum) == pid_namespace)
			return KERNEL_READ(upid->nr);
	}
	return 0;
}

/* Returns the PID of a task's process in the tracer's namespace, or zero. */
INLINE u32 visible_pid(struct task_struct *task)
{
	return pid_namespace ? pid_in_namespace(task) : task->tgid;
}

INLINE struct process *find_process(struct task_struct *task)
{
	u32 pid = visible_pid(task);
	return bpf_map_lookup_elem(&processes, &pid);
}

INLINE void count_loss(struct process *process, enum loss loss)
{
	__sync_fetch_and_add(&process->lost[loss], 1);
}

/* The thread that a program runs on. */
struct current {
	struct process *process;
	struct thread *thread;
};

/* Returns false if the current thread is not traced, or there is no memory for its
 * state just now. The latter counts as a loss unless the event is optional, as a stack sample is.
 */
INLINE bool find_thread(struct current *cur, bool optional)
{
	struct task_struct *task = bpf_get_current_task_btf();
	struct process *process = find_process(task);
	if (!process || !process->id)
		return false;

	struct thread *thread =
		bpf_task_storage_get(&threads, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	/* Making it takes no lock, so it can fail by chance. */
	if (!thread)
		thread = bpf_task_storage_get(&threads, task, NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
	if (!thread) {
		if (!optional)
			count_loss(process, LOSS_EVENT);
		return false;
	}
	if (thread->process != process->id) {
		/* The storage is new, or has outlived an exec. */
		__builtin_memset(thread, 0, __builtin_offsetof(struct thread, shortcuts));
		thread->process = process->id;
		process->host_pid = task->tgid;
	}
	cur->process = process;
	cur->thread = thread;
	return true;
}

INLINE bool find_current(struct current *cur)
{
	return find_thread(cur, false);
}
