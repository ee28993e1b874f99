/* The types that the kernel shares with user space. bpf2go mirrors them in Go. */
#pragma once

#include "vmlinux.h"

/* Of a deeper stack, half as many are kept at each end. */
#define MAX_FRAMES 256
/* The event of a stack that is no deeper than this ends early. */
#define FEW_FRAMES 64
#define MAX_RANGES 16
#define RANGE_NAME_SIZE 64
#define MAX_DEVICES 16
/* Room for "/dev/shm/" and the longest file name. */
#define NAME_SIZE 274
/* For the hashes that user space computes too: fingerprints and names. */
#define HASH_FACTOR 0x100000001b3

/* Blocks are counted per pool: one for the tensors of each GPU, then these. */
enum pool : u32 {
	HOST_POOL = MAX_DEVICES,
	HEAP_POOL,
	/* These are no memory of their own; see hint.h. */
	EXTENT_POOL,
	COPY_POOL,
	TOUCH_POOL,
	THREAD_POOL,
	POOLS,
};

/* What a uprobe is on. It is the low byte of the probe's cookie; see site.h. User space goes by the
 * names alone. The programs test the ranges that are noted here, which costs one comparison. */
enum hook : u8 {
	HOOK_NONE,
	/* PyTorch. */
	HOOK_CUDA_USAGE,
	HOOK_CUDA_FAILURE,
	HOOK_CPU_NEW,
	HOOK_CPU_DELETE,
	HOOK_RECORD_ENTER,
	HOOK_RECORD_EXIT,
	HOOK_MARKER,
	HOOK_BACKWARD,
	HOOK_POOL_BEGIN,
	HOOK_POOL_END,
	HOOK_PEAK_RESET,
	/* JAX, NVTX, the interpreter, and a native function that the user takes for the step. */
	HOOK_DISPATCH,
	HOOK_NVTX_PUSH,
	HOOK_NVTX_POP,
	HOOK_CODE_FREE,
	HOOK_STEP,
	/* CUDA's calls on memory, which on_entry takes as a range: three that acquire, then three
	 * that release (see releases). The DEVICE ones can make or end a segment of PyTorch's. */
	HOOK_DEVICE_ALLOC,
	HOOK_DEVICE_MAP,
	HOOK_ACQUIRE,
	HOOK_DEVICE_FREE,
	HOOK_DEVICE_UNMAP,
	HOOK_RELEASE,
	/* CUDA's calls that choose a GPU. */
	HOOK_SET_DEVICE,
	HOOK_RETAIN_CONTEXT,
	HOOK_SET_CONTEXT,
	HOOK_PUSH_CONTEXT,
	HOOK_POP_CONTEXT,
	/* The heap. These stay last; see IS_HEAP_HOOK. */
	HOOK_MALLOC,
	HOOK_CALLOC,
	HOOK_REALLOC,
	HOOK_MEMALIGN,
	HOOK_POSIX_MEMALIGN,
	HOOK_FREE,
};

#define IS_HEAP_HOOK(hook) ((hook) >= HOOK_MALLOC)

enum loss : u32 {
	LOSS_EVENT,
	LOSS_BLOCK,
	LOSS_CHANGE,
	LOSS_STACK,
	LOSS_INTERVAL,
	LOSS_KINDS,
};

/* Why a stack is walked. The order matters to IS_SAMPLE, HAS_SLEPT and observe_thread. */
enum trigger : u32 {
	ALLOCATION,
	/* The rest only keep the clock of phases running. */
	FREE,
	MARKER,
	/* The stack that has just been walked has other ranges now. */
	RELABEL,
	/* The job says that a step begins. */
	STEP,
	/* A compiled function is called, which may return before its work is done. */
	DISPATCH,
	/* The thread was interrupted, maybe half way through a call. */
	SAMPLE,
	/* The same, but only the stack is wanted. It opens no interval. */
	HINT,
	/* The thread has just woken up, at the place where it fell asleep. */
	WAKING,
	/* The same, as Python's time.sleep returns. */
	SLEPT,
};

/* Tells whether the thread may be anywhere in its code, and not at a call that is probed. */
#define IS_SAMPLE(trigger) ((trigger) >= SAMPLE)

#define HAS_SLEPT(trigger) ((trigger) >= WAKING)

/* Stack ids that stand for no stack. */
enum special_stack : u32 {
	/* Memory that was found, and not seen to be allocated. */
	STACK_BEFORE_ATTACH,
	STACK_UNKNOWN,
	/* Tensors that were counted, though their stacks were not looked at. */
	STACK_THINNED,
	STACK_FIRST,
	/* User space sets this bit in the id of a stack that it has inferred for a block. */
	STACK_INFERRED = 1 << 30,
};

/* How closely a process's tensors are watched. */
enum detail : u32 {
	DETAIL_FULL,
	DETAIL_THINNED,
	DETAIL_PAUSED,
};

/* The categories of the time that probes take. */
enum cost : u32 {
	COST_TENSORS,
	COST_HEAP,
	COST_DISPATCH,
	COST_OTHER,
	COSTS,
};

/* The free bytes in a GPU's segments, counting only the segments whose every block is known. */
struct cache {
	s64 free;
	/* The part that is in wholly free segments. */
	s64 idle;
};

/* Where a process has PyTorch's CUDA allocator; see tracer/internal/caching. */
struct allocator_layout {
	/* The allocator of each GPU, and then zeros. */
	u64 devices[MAX_DEVICES];
	u32 stats;
	u32 active_bytes;
	u32 active_set;
	u32 block_size;
	bool has_private_pool;
};

/* c10's Stat. */
struct torch_stat {
	s64 current;
	s64 peak;
	s64 added;
	s64 removed;
};

/* The last reading of a GPU's counters; see counters.h. */
struct counters {
	s64 peak;
	/* All the bytes that have been allocated. */
	s64 added;
	struct cache cache;
	bool has_cache;
	bool read;
	bool had_memory;
	/* Set while the GPU's level is kept by the probe on its tensors. */
	bool probed;
};

/* What a process has added to the ring and to the table of changes since some drain. */
struct drain_usage {
	u32 drain;
	u32 changes;
	u64 ring;
};

/* A time in which a process's malloc and free are probed. */
struct heap_window {
	/* The bytes that one sample stands for. */
	u64 period;
	s64 samples;
};

#define CALLER_WORDS 8
#define DEFERRED_MAPPINGS 8

/* A mapping whose event has not been sent; see deferred.h. */
struct deferred_mapping {
	/* Zero for a free slot. */
	u64 address;
	/* As in struct memory_event. */
	struct {
		u64 size;
		u64 callers[CALLER_WORDS];
		u32 flags;
		u32 protection;
		u32 stack;
	} call;
};

/* One address space that is traced: exec makes a new one under the same PID. */
struct process {
	/* Odd if user space chose it, even if the kernel did. Zero marks a process
	 * that is not traced itself, but whose children are. */
	u32 id;
	u32 interval;
	/* The stack that last called backward, which autograd's threads work for. */
	u32 backward_stack;
	/* How many stacks were first seen by a stack sample and not by an allocation. */
	u32 sampled_stacks;
	u32 native_stacks;
	u32 named_ranges;
	/* The PID in the machine's first namespace, which is what NVML may report. */
	u32 host_pid;
	/* Set while PyTorch allocates into a private pool, and once it has. */
	bool in_private_pool;
	bool had_private_pool;
	/* Set once it has mapped device memory, as expandable segments do. */
	bool maps_pages;
	/* Set if the table of segments has any of its own. A steady job makes none after a pause.
	 */
	bool has_segments;
	/* Set while its page faults are sampled, which have so many entries; see touch.h. */
	bool samples_touches;
	/* Set if threads that run no Python make its arrays; see handoff.h. */
	bool allocates_in_pool;
	u32 touched_pages;
	enum detail detail;
	/* How often that has changed. */
	u32 detail_changes;
	/* See meter.h. */
	u64 cost[COSTS];
	/* Its entries in the table of live tensors. */
	s64 blocks;
	struct drain_usage usage;
	s64 live[POOLS];
	/* The highest that each pool has ever been, and the highest end of the main heap. */
	s64 high_water[POOLS];
	u64 highest_break;
	u64 copied_pages;
	/* What PyTorch last said that it had reserved. */
	u64 reserved[MAX_DEVICES];
	struct cache caches[MAX_DEVICES];
	struct counters counters[MAX_DEVICES];
	/* Set while a thread reads the counters. */
	u64 reading_counters;
	/* What that thread has read. The stack has no room for it on Linux 6.1. */
	struct torch_stat allocated;
	/* Its blocks may be listed while this is not far in the future. */
	u64 lists_paid_until;
	/* A GPU's high_water when its tensors were last well below that, and their most in a list.
	 */
	u64 past_high[MAX_DEVICES];
	u64 listed_high[MAX_DEVICES];
	/* What was allocated at the last failure that had a list. */
	s64 listed_at_failure;
	u64 contexts[MAX_DEVICES];
	u64 lost[LOSS_KINDS];
	/* When it last opened an interval for want of Python. */
	u64 ticked_at;
	/* Its stacks that spin may open intervals while this is not far in the future. */
	u64 spins_paid_until;
	/* The same for its threads' checks of their phase as they wake. */
	u64 wakes_paid_until;
	/* When a mapping was last deferred, or zero. */
	u64 deferred_at;
	struct deferred_mapping deferred[DEFERRED_MAPPINGS];
	/* A bit for each hash of an address whose code object was in a stack, and has been freed.
	 */
	u8 freed_code[2048];
};

/* Offsets into the structures of one CPython release. */
struct python_layout {
	/* The 12 of 3.12. */
	u8 minor;
	/* In PyThreadState. cframe is zero in 3.9, and from 3.13. */
	u8 thread_id;
	u8 cframe;
	/* In _PyCFrame for 3.11 and 3.12, and otherwise in PyThreadState. */
	u8 current_frame;
	/* In the frame. Before 3.11, instruction is f_lasti and there is no owner. */
	u8 code;
	u8 previous;
	u8 instruction;
	u8 owner;
	/* In PyCodeObject. */
	u8 first_line;
	u8 file;
	u8 name;
	u8 line_table;
	/* The return address of the interpreter's call of mmap, once user space has seen it. */
	u64 chunk_caller;
	/* Likewise, the address of the flag that is set while the collector runs. */
	u64 collecting;
	/* The inode number of the program that runs this interpreter. */
	u64 program;
};

struct stack_info {
	u32 id;
	/* A thread opens an interval when this changes. User space sets it; until
	 * then every stack is a label of its own. */
	u32 label;
	/* How many of the innermost frames can move without changing the phase. For
	 * a stack with native frames, how often it has been sent. */
	u32 slack;
	/* When it last came under another label than its thread had. */
	u64 seen_at;
};

struct change_key {
	u32 process;
	u32 interval;
	u32 stack;
	u32 pool;
	/* See end_epoch. */
	u32 epoch;
};

/* What became of the tensors of one stack during one interval. */
struct change {
	s64 allocated;
	s64 freed;
	/* The part of freed that Python's collector freed. */
	s64 collected;
	s64 born;
	s64 died;
	/* The pool's highest level just after one of these allocations. */
	s64 peak;
	/* The pool's high_water before the latest change, and the net sums when it was reached. */
	s64 high_water;
	s64 bytes_at_high_water;
	s64 blocks_at_high_water;
};

struct block_key {
	u64 address;
	u32 process;
	u32 pool;
};

struct block {
	s64 size;
	u32 stack;
	u32 interval;
};

/* The CUDA tensors of one size from one stack. */
struct size_key {
	s64 size;
	u32 process;
	u32 stack;
};

/* A block of the heap, weighted to stand for all those that were not sampled. */
struct sample {
	s64 size;
	u32 stack;
	u32 count;
};

/* Memory that PyTorch's allocator has from the driver, and can give back as a whole. */
struct segment {
	u64 start;
	u64 size;
	u64 used;
	u32 device;
	bool private;
};
