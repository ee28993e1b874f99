/* Walks CPython's frames.
 *
 * A read of user memory costs about 0.1 us whatever its size, so the walk makes
 * few. Most frames lie side by side in the interpreter's data stack, and are
 * read a page at a time into a window. But each call through C (three for each
 * nn.Module) puts an entry frame on the C stack between two of them. A shortcut
 * remembers which frame lay behind an entry frame, and is taken only if that
 * frame is still what it was. */
#pragma once

#include "process.h"

/* By process id. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, 1 << 14);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct python_layout);
} interpreters SEC(".maps");

/* Who owns a frame's memory. */
enum {
	OWNER_THREAD = 0,
	OWNER_C_STACK = 3
};

/* glibc keeps the values of the first pthread keys in the thread's descriptor. */
#define PTHREAD_SLOTS_OFFSET 0x310
#define PTHREAD_SLOTS 32
struct pthread_slot {
	u64 sequence;
	u64 value;
};

INLINE u64 mix(u64 hash, u64 word)
{
	hash = (hash ^ word) * 0x9e3779b97f4a7c15;
	return hash ^ hash >> 32;
}

struct slot_search {
	struct thread *thread;
	u64 descriptor;
};

static long try_slot(u32 index, struct slot_search *search)
{
	struct thread *thread = search->thread;
	u64 key = index;
	OPAQUE(key);
	key &= PTHREAD_SLOTS - 1;
	u64 state = ((struct pthread_slot *)thread->window)[key].value;
	if (!state || user_word(state + thread->python.thread_id) != search->descriptor)
		return LOOP_CONTINUE;
	thread->state_slot = search->descriptor + PTHREAD_SLOTS_OFFSET +
			     key * sizeof(struct pthread_slot) +
			     __builtin_offsetof(struct pthread_slot, value);
	return LOOP_BREAK;
}

/* Finds the pthread key under which CPython keeps the thread's state: the one
 * whose value points back at this thread. Unlike the interpreter's thread-local
 * variable, it stays set while torch has released the GIL. */
INLINE bool find_state_slot(struct thread *thread)
{
	if (!thread->has_python) {
		u32 id = thread->process;
		struct python_layout *layout = bpf_map_lookup_elem(&interpreters, &id);
		if (!layout)
			return false;
		thread->python = *layout;
		thread->has_python = true;
	}
	struct slot_search search = {thread, bpf_get_current_task_btf()->thread.fsbase};
	if (bpf_probe_read_user(thread->window, PTHREAD_SLOTS * sizeof(struct pthread_slot),
				search.descriptor + PTHREAD_SLOTS_OFFSET))
		return false;
	bpf_loop(PTHREAD_SLOTS, try_slot, &search, 0);
	return thread->state_slot;
}

/* Returns the innermost frame of the thread state that was last seen, or zero. */
INLINE u64 top_frame_of_state(struct thread *thread)
{
	u64 holder = thread->state;
	if (holder && thread->python.cframe)
		holder = user_word(holder + thread->python.cframe);
	return holder ? user_word(holder + thread->python.current_frame) : 0;
}

/* Returns the current thread's innermost frame, or zero. */
INLINE u64 top_frame(struct thread *thread)
{
	if (!thread->state_slot && !find_state_slot(thread))
		return 0;
	thread->state = user_word(thread->state_slot);
	return top_frame_of_state(thread);
}

/* The fields of an interpreter frame. */
struct python_frame {
	u64 code;
	u64 previous;
	u64 instruction;
	/* stacktop, which is -1 while the frame calls C. */
	u32 stack_top;
	u8 owner;
};

INLINE u64 word_at(const u8 *frame, u64 offset)
{
	return *(const u64 *)(frame + (offset & 0x38));
}

INLINE void decode_frame(const struct python_layout *layout, const u8 *bytes,
			 struct python_frame *frame)
{
	frame->code = word_at(bytes, layout->code);
	frame->previous = word_at(bytes, layout->previous);
	frame->instruction = word_at(bytes, layout->instruction);
	frame->stack_top = *(const u32 *)(bytes + 64);
	frame->owner = bytes[64 + (layout->owner & 7)];
}

INLINE bool read_lone_frame(struct thread *thread, u64 address, struct python_frame *frame)
{
	if (bpf_probe_read_user(thread->lone_frame, FRAME_SIZE, address))
		return false;
	decode_frame(&thread->python, thread->lone_frame, frame);
	return true;
}

/* Reads a frame through the window. Callers lie below their callees, so a miss
 * fetches the frame's page from its start. */
INLINE bool read_frame(struct thread *thread, u64 address, struct python_frame *frame)
{
	struct walk *walk = &thread->walk;
	u64 offset = address & (PAGE_SIZE - 1);
	if (address < walk->window_page || address > walk->window_last) {
		walk->window_last = 0;
		if (bpf_probe_read_user(thread->window, offset + FRAME_SIZE, address - offset))
			return false;
		walk->window_page = address - offset;
		walk->window_last = address;
	}
	decode_frame(&thread->python, thread->window + offset, frame);
	return true;
}

/* A shortcut holds, in its low bits, how far below a frame its caller lies. The
 * rest is a check of both frames and of the entry frames above and below the
 * caller. A generator in between would have moved the upper entry frame or, if
 * it runs inline, changed the caller's stack_top. */
#define SHORTCUT_DISTANCE (PAGE_SIZE - 1)

INLINE u64 make_shortcut(u64 callee, u64 entry, u64 caller, const struct python_frame *frame)
{
	u64 check = mix(mix(callee ^ frame->code << 16, entry ^ (u64)frame->stack_top << 32),
			frame->previous ^ frame->instruction << 16);
	return (check & ~SHORTCUT_DISTANCE) | (callee - caller);
}

/* Hashes one frame, and finds the next that is not an entry frame. */
static long hash_frame(u32 index, struct thread **context)
{
	struct thread *thread = *context;
	struct walk *walk = &thread->walk;
	struct python_frame frame, behind;
	u64 address = walk->next;

	if (!read_frame(thread, address, &frame))
		goto failed;
	walk->next = frame.previous;
	if (frame.owner != OWNER_C_STACK) {
		walk->hash = mix(walk->hash, frame.instruction ^ frame.code << 17);
		walk->root_code = frame.code;
	}
	if (!frame.previous)
		return LOOP_BREAK;
	if (address - frame.previous < PAGE_SIZE)
		return LOOP_CONTINUE;

	/* Frames are over 64 bytes long, so those of one chunk never share a slot. */
	u64 *shortcut = &thread->shortcuts[(address >> 6) & (SHORTCUTS - 1)];
	u64 caller = address - (*shortcut & SHORTCUT_DISTANCE);
	if (caller != address && read_frame(thread, caller, &behind) &&
	    *shortcut == make_shortcut(address, frame.previous, caller, &behind)) {
		walk->next = caller;
		return LOOP_CONTINUE;
	}

	if (!read_lone_frame(thread, frame.previous, &behind))
		goto failed;
	if (behind.owner != OWNER_C_STACK)
		return LOOP_CONTINUE;
	caller = walk->next = behind.previous;
	if (!caller)
		return LOOP_BREAK;
	if (address - caller < PAGE_SIZE && read_frame(thread, caller, &behind) &&
	    behind.owner == OWNER_THREAD)
		*shortcut = make_shortcut(address, frame.previous, caller, &behind);
	return LOOP_CONTINUE;

failed:
	walk->failed = true;
	return LOOP_BREAK;
}

/* A walk that reads every frame by itself. It runs once for each new stack, and
 * once for each interval. */
struct slow_walk {
	struct thread *thread;
	struct stack_event *event;
};

/* Offsets in PyCodeObject that all supported releases share. */
enum {
	CODE_SIZE = 16,
	CODE_FILE = 112,
	CODE_NAME = 128,
	CODE_LINE_TABLE = 136
};

/* A module's code often takes the addresses of an earlier one's, and of its parts
 * too. So this takes in the size of the code as well. */
INLINE u64 fingerprint(struct thread *thread, u64 code)
{
	u64 hash = user_word(code + thread->python.first_line);
	hash = hash * HASH_FACTOR + user_word(code + CODE_SIZE);
	hash = hash * HASH_FACTOR + user_word(code + CODE_FILE);
	hash = hash * HASH_FACTOR + user_word(code + CODE_NAME);
	return hash * HASH_FACTOR + user_word(code + CODE_LINE_TABLE);
}

static long copy_frame(u32 index, struct slow_walk *context)
{
	struct thread *thread = context->thread;
	struct walk *walk = &thread->walk;
	struct python_frame frame;
	u64 depth = walk->depth;

	OPAQUE(depth);
	if (depth >= MAX_FRAMES || !read_lone_frame(thread, walk->next, &frame))
		return LOOP_BREAK;
	if (frame.owner != OWNER_C_STACK) {
		struct frame *copy = &context->event->frames[depth];
		copy->code = frame.code;
		copy->instruction = frame.instruction;
		copy->fingerprint = fingerprint(thread, frame.code);
		walk->depth = depth + 1;
	}
	walk->next = frame.previous;
	return walk->next ? LOOP_CONTINUE : LOOP_BREAK;
}

/* Fills in the frames of a stack event. */
INLINE void copy_frames(struct thread *thread, u64 top, struct stack_event *event)
{
	struct slow_walk context = {thread, event};
	thread->walk.next = top;
	thread->walk.depth = 0;
	bpf_loop(top ? 2 * MAX_FRAMES : 0, copy_frame, &context, 0);
	event->depth = thread->walk.depth;
}

static long skip_frame(u32 index, struct thread **context)
{
	struct walk *walk = &(*context)->walk;
	struct python_frame frame;
	if (!read_lone_frame(*context, walk->next, &frame))
		return LOOP_BREAK;
	if (frame.owner != OWNER_C_STACK && walk->depth-- == 0)
		return LOOP_BREAK;
	walk->next = frame.previous;
	return LOOP_CONTINUE;
}

/* Returns the frame that lies a number of calls outside top. */
INLINE u64 outer_frame(struct thread *thread, u64 top, u32 calls)
{
	thread->walk.next = top;
	thread->walk.depth = calls;
	bpf_loop(calls ? 2 * MAX_FRAMES : 0, skip_frame, &thread, 0);
	return thread->walk.next;
}
