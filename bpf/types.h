/* The types that the kernel shares with user space. bpf2go mirrors them in Go. */
#pragma once

#include "vmlinux.h"

#define MAX_FRAMES 256
#define MAX_DEVICES 16
/* Room for "/dev/shm/" and the longest file name. */
#define NAME_SIZE 274

/* Tensors are counted per pool: one for each GPU, then one for the host. */
#define HOST_POOL MAX_DEVICES

/* What a uprobe is on. It is the probe's cookie. */
enum hook : u32 {
	HOOK_CUDA_USAGE,
	HOOK_CPU_NEW,
	HOOK_CPU_DELETE,
	HOOK_DEVICE_ALLOC,
	HOOK_DEVICE_FREE,
	HOOK_MARKER,
	HOOK_BACKWARD,
};

enum loss : u32 {
	LOSS_EVENT,
	LOSS_BLOCK,
	LOSS_CHANGE,
	LOSS_STACK,
	LOSS_INTERVAL,
	LOSS_KINDS,
};

/* Stack ids that stand for no stack. */
enum special_stack : u32 {
	STACK_BEFORE_ATTACH,
	STACK_UNKNOWN,
	STACK_FIRST,
};

/* One address space that is traced: exec makes a new one under the same PID. */
struct process {
	/* Odd if user space chose it, even if the kernel did. Zero marks a process
	 * that is not traced itself, but whose children are. */
	u32 id;
	u32 interval;
	/* The stack that last called backward, which autograd's threads work for. */
	u32 backward_stack;
	/* How many stacks were first seen by a glance and not by an allocation. */
	u32 glanced_stacks;
	s64 live[MAX_DEVICES + 1];
	/* What PyTorch last said that it had reserved. */
	u64 reserved[MAX_DEVICES];
	u64 lost[LOSS_KINDS];
};

/* Offsets into the structures of one CPython release. */
struct python_layout {
	u8 thread_id;     /* in PyThreadState */
	u8 cframe;        /* in PyThreadState; zero from 3.13 */
	u8 current_frame; /* in _PyCFrame, or else in PyThreadState */
	u8 code;          /* in _PyInterpreterFrame, as are the next three */
	u8 previous;
	u8 instruction;
	u8 owner;
	u8 line_table; /* in PyCodeObject, as is the next */
	u8 first_line;
};

struct stack_info {
	u32 id;
	/* A thread opens an interval when this changes. User space sets it; until
	 * then every stack is a label of its own. */
	u32 label;
	/* How many of the innermost frames can move without changing the phase. */
	u32 slack;
};

struct change_key {
	u32 process;
	u32 interval;
	u32 stack;
	u32 pool;
};

/* What became of the tensors of one stack during one interval. */
struct change {
	s64 allocated;
	s64 freed;
	s64 blocks;
	/* The pool's highest level just after one of these allocations. */
	s64 peak;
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

enum event_kind : u32 {
	EVENT_STACK,
	EVENT_INTERVAL,
	/* Processes. */
	EVENT_FORK,
	EVENT_VFORK,
	EVENT_EXEC,
	EVENT_EXIT,
	EVENT_LIBRARY,
	/* Mappings. */
	EVENT_MAP,
	EVENT_UNMAP,
	EVENT_REMAP,
	EVENT_MAPPED_TENSOR,
	/* Shared memory. */
	EVENT_SHM_CREATE,
	EVENT_SHM_RESIZE,
	EVENT_SHM_MAP,
	EVENT_UNLINK,
	/* The CUDA driver. */
	EVENT_DEVICE_ALLOC,
	EVENT_DEVICE_FREE,
	EVENT_RESERVED,
};

/* Starts every event, and is the whole of an EVENT_INTERVAL. */
struct event_header {
	enum event_kind kind;
	u32 process;
	u32 thread;
	u32 interval;
	u64 time;
	u32 stack;
	u32 pid;
};

struct frame {
	u64 code;
	u64 instruction;
	/* Tells a code object from an earlier one at the same address. */
	u64 fingerprint;
};

struct stack_event {
	struct event_header header;
	u64 hash;
	/* The stack that continues this one outwards, or zero. */
	u32 outer;
	u32 depth;
	struct frame frames[MAX_FRAMES];
};

struct process_event {
	struct event_header header;
	/* The process that was forked or replaced. */
	u32 parent;
	/* As wait(2) gives it. */
	u32 status;
	/* The last count of the process that ended. */
	u64 lost[LOSS_KINDS];
	char name[16];
};

struct memory_event {
	struct event_header header;
	u64 address;
	u64 size;
	/* The source of an EVENT_REMAP. */
	u64 old_address;
	u64 old_size;
	/* The GPU of an EVENT_RESERVED. */
	u32 device;
	/* Set if the mapping replaces whatever was at its address. */
	bool fixed;
	/* Set for a mapping that holds no memory of its own. */
	bool uncounted;
};

struct file_event {
	struct event_header header;
	u64 address;
	u64 size;
	u64 inode;
	u64 file_size;
	u32 filesystem;
	bool fixed;
	/* Set if the file has a name at the top of its file system, as shm_open makes. */
	bool linked;
	char name[NAME_SIZE];
};
