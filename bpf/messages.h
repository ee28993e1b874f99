/* The events that go through the ring. bpf2go mirrors them in Go. */
#pragma once

#include "types.h"

enum event_kind : u32 {
	EVENT_STACK,
	EVENT_STACK_PAGE,
	EVENT_NATIVE_STACK,
	EVENT_RANGE,
	EVENT_INTERVAL,
	EVENT_DETAIL,
	/* Processes. IS_LIFECYCLE takes the first four as a range. */
	EVENT_FORK,
	EVENT_VFORK,
	EVENT_EXEC,
	EVENT_EXIT,
	EVENT_LIBRARY,
	EVENT_NEW_PROCESS,
	/* Mappings. */
	EVENT_MAP,
	EVENT_UNMAP,
	EVENT_REMAP,
	EVENT_MAPPED_TENSOR,
	/* Shared memory. */
	EVENT_SHM_CREATE,
	EVENT_SHM_RESIZE,
	EVENT_SHM_MAP,
	EVENT_SHM_CLOSE,
	EVENT_UNLINK,
	/* The CUDA driver. */
	EVENT_DRIVER_RELEASE,
	EVENT_DRIVER_RETURN,
	EVENT_RESERVED,
	/* Running out of memory. */
	EVENT_BLOCKS,
	EVENT_PEAK,
	EVENT_GPU_MAP,
	EVENT_FAILURE,
	EVENT_OOM_VICTIM,
};

/* Tells whether an event is the start or end of a process, which no quota may hold back. */
#define IS_LIFECYCLE(kind) ((kind) >= EVENT_FORK && (kind) <= EVENT_EXIT)

/* Starts every event. */
struct event_header {
	enum event_kind kind;
	u32 process;
	u32 thread;
	u32 interval;
	u64 time;
	u32 stack;
	u32 pid;
};

/* Opens an interval, and gives the levels at which the one before has ended. */
struct interval_event {
	struct event_header header;
	/* In pages, or -1 if this kernel keeps them in a way that is not known. */
	s64 resident_anon;
	s64 resident_file;
	s64 resident_shmem;
	u64 heap_period;
	u64 cost;
	struct cache caches[MAX_DEVICES];
	enum trigger trigger;
	/* The job's own number for a STEP, if it has one. */
	char number[20];
};

struct detail_event {
	struct event_header header;
	enum detail detail;
};

struct frame {
	u64 code;
	u64 instruction;
	/* Tells a code object from a later one at the same address. */
	u64 fingerprint;
	/* If C called the frame, an address in the native frame that runs it. */
	u64 host;
	/* How many code objects at that address have been seen and freed. */
	u32 generation;
};

#define MAX_PROBED_RETURNS 4

/* What it takes to unwind a native stack. */
struct registers {
	u64 ip;
	u64 sp;
	u64 bp;
	u64 link;
	/* Set if the innermost frame is a probed function that is about to return. */
	bool returning;
	/* The return addresses that probes have replaced, and their callers' stack pointers. */
	struct {
		u64 sp;
		u64 address;
	} returns[MAX_PROBED_RETURNS];
};

/* What an unwind rule's offset is added to. */
enum unwind_base : u32 {
	BASE_END,
	BASE_SP,
	BASE_BP,
	BASE_REALIGNED,
};

struct unwind_rule {
	enum unwind_base base;
	s32 offset;
	s32 saved_bp;
	s32 saved_ip;
};

struct stack_event {
	struct event_header header;
	u64 hash;
	/* The stack that continues this one outwards, or zero. */
	u32 outer;
	/* Set if that stack is only known to have woken this thread. */
	bool handed;
	/* Past MAX_FRAMES, frames go round and round the upper half of the array. */
	u32 depth;
	/* The ids of the open ranges, outermost first, with gaps. The top bit is set
	 * for one that another coroutine has opened. */
	u32 ranges[MAX_RANGES];
	/* Set for an EVENT_NATIVE_STACK, whose pages the thread has just sent. */
	struct registers registers;
	struct frame frames[MAX_FRAMES];
};

struct page_event {
	struct event_header header;
	u64 address;
	u8 bytes[4096];
};

enum range_kind : u32 {
	RANGE_RECORD,
	RANGE_NVTX,
	RANGE_MARK,
};

/* Names a range, which the header's stack has opened. */
struct range_event {
	struct event_header header;
	u64 hash;
	u32 id;
	enum range_kind kind;
	char name[RANGE_NAME_SIZE];
};

struct process_event {
	struct event_header header;
	/* The process that was forked or replaced. */
	u32 parent;
	/* As wait(2) gives it. */
	u32 status;
	/* The last counts of the process that ended. */
	u64 lost[LOSS_KINDS];
	u64 cost[COSTS];
	char name[16];
};

struct memory_event {
	struct event_header header;
	u64 address;
	u64 size;
	/* The source of an EVENT_REMAP. */
	u64 old_address;
	u64 old_size;
	/* Where the call was made, then the top of the stack, which holds its caller. */
	u64 callers[CALLER_WORDS];
	/* mmap's own. An EVENT_REMAP has only MAP_FIXED. */
	u32 flags;
	u32 protection;
	/* Set if a call into CUDA made the mapping. */
	bool in_driver;
	/* Set if Python's collector made an EVENT_UNMAP. */
	bool collected;
};

struct driver_event {
	struct event_header header;
	u64 cookie;
	u64 args[4];
	/* What the first two arguments point to on return, and the second word of
	 * the third. The call says which of them mean anything. */
	u64 results[3];
	u64 duration;
	u32 error;
	/* The failure epoch that follows the call, if it ran out of memory. */
	u32 epoch;
	/* The thread's GPU, or -1. */
	s32 device;
	/* Set if what is released has live tensors in it. */
	bool busy;
};

/* What PyTorch has reserved, and the tensor that it has just made, if any. */
struct reserved_event {
	struct event_header header;
	u64 reserved;
	u64 address;
	u64 size;
	u32 device;
};

struct file_event {
	struct event_header header;
	u64 address;
	u64 size;
	u64 inode;
	u64 file_size;
	/* Where in its file an EVENT_LIBRARY starts. */
	u64 offset;
	u64 name_hash;
	u32 filesystem;
	/* The one that an EVENT_SHM_CREATE opened, or an EVENT_SHM_CLOSE closed. */
	u32 descriptor;
	/* The errno of an EVENT_UNLINK. */
	u32 error;
	bool fixed;
	/* Set if the file has a name at the top of its file system, as shm_open makes. */
	bool linked;
	/* The name of the process behind an EVENT_UNLINK. */
	char program[16];
	char name[NAME_SIZE];
};

#define LISTED_BLOCKS 64

/* A block of PyTorch's CUDA allocator. One that is not active can be listed twice. */
struct listed_block {
	u64 address;
	s64 size;
	u64 stream;
	/* By how much its request was rounded up, if it is allocated. */
	u32 rounding;
	/* These are from the table of live tensors, or zero. */
	u32 stack;
	u32 interval;
	bool active;
	bool allocated;
	/* Set if it starts a segment. */
	bool first;
	bool private;
};

/* A part of the list that comes before a thread's FAILED_TENSOR, EVENT_PEAK or EVENT_GPU_MAP. */
struct blocks_event {
	struct event_header header;
	u32 count;
	struct listed_block blocks[LISTED_BLOCKS];
};

/* Ends a list. */
struct block_list {
	/* PyTorch's own total. */
	s64 allocated;
	u32 device;
	/* Set if all the blocks have been sent. */
	bool whole;
};

/* A new high of a GPU's tensors in a pause. An EVENT_GPU_MAP has only the list. */
struct peak_event {
	struct event_header header;
	struct block_list list;
	/* What the driver has just given the header's stack, for a block that the list lacks so
	 * far. It is zero if the stack has only been seen there. */
	s64 segment;
	/* The size of that block, or zero if it is small. */
	s64 wanted;
};

enum failure : u32 {
	FAILED_TENSOR,
	FAILED_MAPPING,
	FAILED_SHM,
	/* A SIGBUS, which is what a page gets that finds no room in its tmpfs. */
	BUS_ERROR,
	KILLED,
};

/* For a signal, the header has the process that gets it, and the thread and PID that sent it. */
struct failure_event {
	struct event_header header;
	enum failure failure;
	/* The failure epoch that follows it. */
	u32 epoch;
	u64 wanted;
	/* These two are for FAILED_TENSOR. */
	struct block_list list;
	s64 reserved;
	/* The rest is for KILLED, in pages. Of the victim's cgroups, these are of the
	 * one with the least room. The limit is zero if none has any. */
	s64 used;
	s64 limit;
	s64 resident_anon;
	char program[16];
};
