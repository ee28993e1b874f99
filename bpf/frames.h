/* The walks of CPython's frames that read each by itself. They run once for each
 * new stack, interval or native stack. */
#pragma once

#include "python.h"

struct copying {
	struct thread *thread;
	struct stack_event *event;
};

/* A module's code often takes the addresses of an earlier one's, and of its parts
 * too. So this takes in the size of the code as well. */
INLINE u64 fingerprint(const struct python_layout *layout, u64 code)
{
	const u64 size = 16;
	u64 hash = user_word(code + layout->first_line);
	hash = hash * HASH_FACTOR + user_word(code + size);
	hash = hash * HASH_FACTOR + user_word(code + layout->file);
	hash = hash * HASH_FACTOR + user_word(code + layout->name);
	return hash * HASH_FACTOR + user_word(code + layout->line_table);
}

/* Returns a code object's generation, and has its freeing noticed from now on. */
INLINE u32 watch_code(u32 process, u64 code)
{
	struct block_key key = {code, process};
	u32 *generation = bpf_map_lookup_elem(&generations, &key);
	if (generation)
		return *generation;
	bpf_map_update_elem(&generations, &key, &(u32){0}, BPF_NOEXIST);
	return 0;
}

INLINE struct frame *frame_at(struct stack_event *event, u64 depth, u64 room)
{
	const u64 half = MAX_FRAMES / 2;
	u64 index = depth < half ? depth : half + depth % half;
	OPAQUE(index);
	return &event->frames[index & (room - 1)];
}

/* Each call from C keeps a CFrame on the native stack, or from 3.12 an entry frame.
 * 3.9 keeps neither, so user space finds its calls among the native frames. */
INLINE u64 first_cframe(struct thread *thread)
{
	bool has_cframes = thread->python.cframe && thread->python.minor < 12;
	return has_cframes ? user_word(thread->state + thread->python.cframe) : 0;
}

INLINE long copy_frame(struct copying *context, u64 room)
{
	struct thread *thread = context->thread;
	struct walk *walk = &thread->walk;
	struct python_frame frame;
	if (!read_lone_frame(thread, walk->next, &frame))
		return LOOP_BREAK;

	if (frame.owner < OWNER_C_STACK) {
		struct frame *copy = frame_at(context->event, walk->count++, room);
		copy->code = frame.code;
		copy->instruction = frame.instruction;
		copy->fingerprint = fingerprint(&thread->python, frame.code);
		copy->generation = watch_code(thread->process, frame.code);
		copy->host = frame.from_c ? walk->cframe : 0;
		if (copy->host)
			walk->cframe =
				user_word(walk->cframe + (has_frame_objects(thread) ? 8 : 16));
	} else if (walk->count) {
		struct frame *callee = frame_at(context->event, walk->count - 1, room);
		callee->host = callee->host ?: walk->next;
	}
	walk->next = frame.previous;
	return walk->next && walk->count < (room < MAX_FRAMES ? room : MAX_DEPTH) ? LOOP_CONTINUE
										  : LOOP_BREAK;
}

static long copy_one_of_few(u32 index, struct copying *context)
{
	return copy_frame(context, FEW_FRAMES);
}
LOOP_BODY(copy_one_of_few, 2 * MAX_DEPTH)

static long copy_one_of_many(u32 index, struct copying *context)
{
	return copy_frame(context, MAX_FRAMES);
}
LOOP_BODY(copy_one_of_many, 2 * MAX_DEPTH)

/* Fills in the frames of the stack that has just been hashed. */
INLINE void copy_frames(struct thread *thread, struct stack_event *event, bool few)
{
	struct copying context = {thread, event};
	struct walk *walk = &thread->walk;
	walk->next = walk->top;
	walk->count = 0;
	walk->cframe = first_cframe(thread);
	if (few)
		LOOP_IF(walk->top, copy_one_of_few, &context);
	else
		LOOP_IF(walk->top, copy_one_of_many, &context);
	event->depth = walk->count;
}

static long find_entry_frame(u32 index, struct thread **context)
{
	struct walk *walk = &(*context)->walk;
	struct python_frame frame;
	if (!read_lone_frame(*context, walk->next, &frame)) {
		walk->next = 0;
		return LOOP_BREAK;
	}
	if (frame.owner >= OWNER_C_STACK)
		return LOOP_BREAK;
	walk->next = frame.previous;
	return LOOP_CONTINUE;
}
LOOP_BODY(find_entry_frame, MAX_DEPTH)

/* Returns an address in the native frame that runs the innermost Python frame, or zero. */
INLINE u64 innermost_host(struct thread *thread)
{
	struct walk *walk = &thread->walk;
	if (!walk->top || thread->python.minor < 10)
		return 0;
	if (thread->python.cframe)
		return user_word(thread->state + thread->python.cframe);
	walk->next = walk->top;
	LOOP(find_entry_frame, &thread);
	return walk->next;
}

static long skip_frame(u32 index, struct thread **context)
{
	struct thread *thread = *context;
	struct walk *walk = &thread->walk;
	struct python_frame frame;
	if (!read_lone_frame(thread, walk->next, &frame))
		return LOOP_BREAK;
	thread->anchor_on_heap = frame.owner != OWNER_THREAD;
	if (frame.owner < OWNER_C_STACK && walk->count-- == 0)
		return LOOP_BREAK;
	walk->next = frame.previous;
	return LOOP_CONTINUE;
}
LOOP_BODY(skip_frame, 2 * MAX_FRAMES)

/* Anchors the thread's phase at the frame that lies a number of calls outside the innermost. */
INLINE void set_anchor(struct thread *thread, u32 calls)
{
	struct walk *walk = &thread->walk;
	walk->next = walk->top;
	walk->count = calls;
	thread->anchor_on_heap = false;
	LOOP_IF(walk->top, skip_frame, &thread);
	thread->anchor_frame = walk->next;
}

/* The size of a chunk of CPython's data stack. */
#define CHUNK_SIZE 16384
/* f_state of a frame object, which is zero while it runs, and 3.9's f_executing, which is not. */
#define FRAME_OBJECT_STATE 108
#define FRAME_OBJECT_EXECUTING 116

/* Tells, with one read at most, whether the thread is back in its anchor or past it. */
INLINE bool back_at_anchor(struct thread *thread, u64 top)
{
	u64 anchor = thread->anchor_frame;
	if (!thread->anchor_on_heap)
		return anchor - top < CHUNK_SIZE;
	if (top == anchor)
		return true;
	if (thread->python.minor < 10)
		return !(u8)user_word(anchor + FRAME_OBJECT_EXECUTING);
	if (has_frame_objects(thread))
		return (u8)user_word(anchor + FRAME_OBJECT_STATE);
	/* A coroutine that is not running has no caller. */
	return !user_word(anchor + thread->python.previous);
}
