/* Walks CPython's frames.
 *
 * A read of user memory costs about 0.1 us whatever its size, so the walk makes
 * few. Most frames lie side by side in the interpreter's data stack, and are
 * read a page at a time into a buffer. But each call through C (three for each
 * nn.Module) puts an entry frame on the C stack between two of them. A shortcut
 * remembers which frame lay behind an entry frame, and is taken only if that
 * frame is still what it was. */
#pragma once

#include "process.h"

/* By process id. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, 1 << 16);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, struct python_layout);
} interpreters SEC(".maps");

/* By process and address: the generation of each code object that has been in a stack. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_HASH);
	MAP_INT(map_flags, BPF_F_NO_PREALLOC);
	MAP_INT(max_entries, 1 << 18);
	MAP_TYPE(key, struct block_key);
	MAP_TYPE(value, u32);
} generations SEC(".maps");

/* Twice Python's usual limit on recursion. */
#define MAX_DEPTH 2048

/* Who owns a frame's memory. Higher numbers are on the C stack too. */
enum {
	OWNER_THREAD,
	OWNER_GENERATOR,
	OWNER_FRAME_OBJECT,
	OWNER_C_STACK
};

/* glibc keeps the values of the first pthread keys in the thread's descriptor. */
#define PTHREAD_SLOTS 32
struct pthread_slot {
	u64 sequence;
	u64 value;
};

#define MIX_FACTOR 0x9e3779b97f4a7c15

INLINE u64 mix(u64 hash, u64 word)
{
	hash = (hash ^ word) * MIX_FACTOR;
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
	u64 state = ((struct pthread_slot *)thread->buffer)[key].value;
	if (!state || user_word(state + thread->python.thread_id) != search->descriptor)
		return LOOP_CONTINUE;
	thread->state_slot = search->descriptor + PTHREAD_SLOTS_OFFSET +
			     key * sizeof(struct pthread_slot) +
			     __builtin_offsetof(struct pthread_slot, value);
	return LOOP_BREAK;
}
LOOP_BODY(try_slot, PTHREAD_SLOTS)

/* glibc always has room for the first so many words of thread-local storage. The stack may follow.
 */
#define SURE_LOCALS 192
#define MAX_LOCALS 512
/* Both of CPython's variables lie within so many bytes. */
#define LOCALS_APART 64
#define LOCALS_AT_ONCE 64

static long try_local(u32 index, struct slot_search *search)
{
	struct thread *thread = search->thread;
	u64 address = search->descriptor + THREAD_LOCAL(index), size = 8 * LOCALS_AT_ONCE;
	if (!index || address / size != (search->descriptor + THREAD_LOCAL(index - 1)) / size)
		bpf_probe_read_user(thread->buffer, size, address & -size);
	u64 offset = address;
	OPAQUE(offset);
	u64 state = *(u64 *)(thread->buffer + (offset & (size - 8)));
	if (state < SMALL_PAGE || user_word(state + thread->python.thread_id) != search->descriptor)
		return LOOP_CONTINUE;
	if (address - thread->rival_slot + LOCALS_APART <= 2 * LOCALS_APART) {
		thread->state_slot = address;
		return LOOP_BREAK;
	}
	if (thread->state_slot)
		return LOOP_BREAK;
	thread->rival_slot = address;
	if (index < SURE_LOCALS)
		thread->state_slot = address;
	return LOOP_CONTINUE;
}
LOOP_BODY(try_local, MAX_LOCALS)

/* Finds the pthread key under which CPython keeps the thread's state: the one
 * whose value points back at this thread. Unlike the interpreter's thread-local
 * variable, it stays set while torch has released the GIL. From 3.15 a second
 * such variable has taken the key's place. */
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
	struct slot_search search = {thread, thread_descriptor(bpf_get_current_task_btf())};
	thread->rival_slot = 0;
	if (thread->python.minor >= 15) {
		LOOP(try_local, &search);
		return thread->state_slot;
	}
	if (bpf_probe_read_user(thread->buffer, PTHREAD_SLOTS * sizeof(struct pthread_slot),
				search.descriptor + PTHREAD_SLOTS_OFFSET))
		return false;
	LOOP(try_slot, &search);
	return thread->state_slot;
}

/* Before 3.11, every frame is an object on the heap, and C calls each. */
INLINE bool has_frame_objects(struct thread *thread)
{
	return thread->python.minor < 11;
}

/* User space takes back a layout that has proved wrong. */
INLINE void recheck_layout(struct thread *thread)
{
	u32 id = thread->process;
	if (thread->has_python && !bpf_map_lookup_elem(&interpreters, &id)) {
		thread->has_python = false;
		thread->state_slot = thread->state = 0;
	}
}

INLINE bool collector_runs(struct process *process)
{
	u32 id = process->id;
	struct python_layout *layout = bpf_map_lookup_elem(&interpreters, &id);
	return layout && layout->collecting && (u32)user_word(layout->collecting);
}

/* From 3.15, a thread that runs no code has base_frame, which lies just after its state. */
#define THREAD_BASE_FRAME 80

/* Returns the innermost frame of the thread state that was last seen, or zero. Like
 * top_frame, it is not inlined, as its callers have no stack to spare on Linux 6.1. */
__attribute__((noinline)) u64 top_frame_of_state(struct thread *thread)
{
	if (!thread)
		return 0;
	u64 holder = thread->state;
	if (holder && thread->python.cframe && !has_frame_objects(thread))
		holder = user_word(holder + thread->python.cframe);
	u64 top = holder ? user_word(holder + thread->python.current_frame) : 0;
	bool may_be_base = thread->python.minor >= 15 && top - holder < SMALL_PAGE;
	return may_be_base && top == user_word(holder + THREAD_BASE_FRAME) ? 0 : top;
}

/* Returns the innermost frame of the thread state that was last seen, if that is still this
 * thread's and runs code, and otherwise zero. One read gives both, where the slot takes a second.
 */
INLINE u64 top_frame_if_same_state(struct thread *thread)
{
	const struct python_layout *layout = &thread->python;
	if (!thread->state || has_frame_objects(thread) || layout->minor >= 15 ||
	    bpf_probe_read_user(thread->buffer, layout->thread_id + 8, thread->state))
		return 0;
	const u64 *words = (const u64 *)thread->buffer;
	if (words[layout->thread_id / 8] != thread_descriptor(bpf_get_current_task_btf()))
		return 0;
	if (layout->cframe)
		return user_word(words[layout->cframe / 8] + layout->current_frame);
	return words[layout->current_frame / 8];
}

/* Returns the current thread's innermost frame, or zero. */
__attribute__((noinline)) u64 top_frame(struct thread *thread)
{
	if (!thread || (!thread->state_slot && !find_state_slot(thread)))
		return 0;
	u64 top = top_frame_if_same_state(thread);
	if (top)
		return top;
	thread->state = user_word(thread->state_slot);
	if (!thread->state && thread->rival_slot) {
		thread->state = user_word(thread->rival_slot);
		if (thread->state) {
			thread->state_slot = thread->rival_slot;
			thread->rival_slot = 0;
		}
	}
	return top_frame_of_state(thread);
}

/* The fields of an interpreter frame. */
struct python_frame {
	u64 code;
	u64 previous;
	u64 instruction;
	/* stacktop, which is -1 while the frame calls C, or 3.14's stackpointer. */
	u32 stack_top;
	u8 owner;
	/* Set if C called it, in the releases that have no entry frames to show that. */
	bool from_c;
};

INLINE u64 word_at(const u8 *frame, u64 offset)
{
	return *(const u64 *)(frame + (offset & 0x38));
}

INLINE void decode_frame(const struct python_layout *layout, const u8 *bytes,
			 struct python_frame *frame)
{
	/* From 3.14, the low bits of a reference are a tag. */
	frame->code = word_at(bytes, layout->code) & ~3ULL;
	frame->previous = word_at(bytes, layout->previous);
	frame->instruction = word_at(bytes, layout->instruction);
	frame->stack_top = *(const u32 *)(bytes + 64);
	frame->owner = bytes[64 + (layout->owner & 15)];
	frame->from_c = bytes[68];
}

/* Where the fields that matter start in a frame object. */
#define FRAME_OBJECT_HEAD 24

INLINE void decode_frame_object(const struct python_layout *layout, const u8 *bytes,
				struct python_frame *frame)
{
	/* f_gen comes just before f_lasti. */
	const u8 *last = bytes + (layout->minor < 10 ? 80 : 72);
	*frame = (struct python_frame){
		.code = word_at(bytes, layout->code - FRAME_OBJECT_HEAD),
		.previous = word_at(bytes, layout->previous - FRAME_OBJECT_HEAD),
		.instruction = *(const u32 *)last,
		.owner = *(const u64 *)(last - 8) ? OWNER_GENERATOR : OWNER_FRAME_OBJECT,
		.from_c = true,
	};
}

INLINE bool read_lone_frame(struct thread *thread, u64 address, struct python_frame *frame)
{
	bool object = has_frame_objects(thread);
	if (bpf_probe_read_user(thread->lone_frame, object ? FRAME_OBJECT_SIZE : FRAME_SIZE,
				address + (object ? FRAME_OBJECT_HEAD : 0)))
		return false;
	if (object)
		decode_frame_object(&thread->python, thread->lone_frame, frame);
	else
		decode_frame(&thread->python, thread->lone_frame, frame);
	return true;
}

INLINE bool in_buffer(struct walk *walk, u64 address)
{
	return walk->buffer_page <= address && address <= walk->buffer_last;
}

/* Callers lie below their callees, so this fetches a frame's page from its start. */
INLINE bool fill_buffer(struct thread *thread, u64 address)
{
	struct walk *walk = &thread->walk;
	u64 offset = address & (SMALL_PAGE - 1);
	if (in_buffer(walk, address))
		return true;
	walk->buffer_last = 0;
	if (bpf_probe_read_user(thread->buffer, offset + FRAME_SIZE, address - offset))
		return false;
	walk->buffer_page = address - offset;
	walk->buffer_last = address;
	return true;
}

INLINE void frame_in_buffer(struct thread *thread, u64 address, struct python_frame *frame)
{
	decode_frame(&thread->python, thread->buffer + (address & (SMALL_PAGE - 1)), frame);
}

INLINE bool read_frame(struct thread *thread, u64 address, struct python_frame *frame)
{
	if (!fill_buffer(thread, address))
		return false;
	frame_in_buffer(thread, address, frame);
	return true;
}

/* A shortcut holds, in its low bits, how far below a frame its caller lies. The
 * rest is a check of both frames and of the entry frames above and below the
 * caller. A generator in between would have moved the upper entry frame or, if
 * it runs inline, changed the caller's stack_top or, from 3.14, the walk's generator.
 * The outermost frame has a shortcut to itself. */
#define SHORTCUT_DISTANCE (SMALL_PAGE - 1)

/* Frames are over 64 bytes long, so those of one chunk never share a slot. */
INLINE u64 *shortcut_of(struct thread *thread, u64 address)
{
	return &thread->shortcuts[(address >> 6) & (SHORTCUTS - 1)];
}

INLINE u64 make_shortcut(struct walk *walk, u64 callee, u64 entry, u64 caller,
			 const struct python_frame *frame)
{
	u64 check = (callee ^ frame->code << 16 ^ walk->generator << 8) * MIX_FACTOR;
	check = (check + (entry ^ (u64)frame->stack_top << 32)) * MIX_FACTOR;
	check = (check + (frame->previous ^ frame->instruction << 16)) * MIX_FACTOR;
	return (check & ~SHORTCUT_DISTANCE) | (callee - caller);
}

/* A freed code object's address is soon another's. To read each frame's code would
 * double the cost of a walk, so the freeing is probed instead. */
INLINE u8 *freed_code_byte(struct process *process, u64 code)
{
	return &process->freed_code[(code >> 7) & (sizeof(process->freed_code) - 1)];
}

#define FREED_CODE_BIT(code) (1 << ((code) >> 4 & 7))

INLINE bool was_freed(struct process *process, u64 code)
{
	return __builtin_expect(*freed_code_byte(process, code) & FREED_CODE_BIT(code), 0);
}

INLINE void on_code_free(struct process *process, u64 code)
{
	u32 *generation = bpf_map_lookup_elem(&generations, &(struct block_key){code, process->id});
	if (!generation)
		return;
	/* The GIL is held. */
	(*generation)++;
	*freed_code_byte(process, code) |= FREED_CODE_BIT(code);
}

INLINE void add_generation(struct walk *walk, u32 process, u64 code)
{
	u32 *generation = bpf_map_lookup_elem(&generations, &(struct block_key){code, process});
	if (generation)
		walk->hash += *generation * HASH_FACTOR;
}

INLINE u64 frame_key(const struct python_frame *frame)
{
	return frame->instruction ^ frame->code << 17;
}

INLINE void add_to_hash(struct current *cur, struct walk *walk, u64 address,
			const struct python_frame *frame)
{
	walk->hash = mix(walk->hash, frame_key(frame));
	walk->root_code = frame->code;
	if (frame->owner == OWNER_GENERATOR)
		walk->task = address >> 3;
	if (was_freed(cur->process, frame->code))
		add_generation(walk, cur->process->id, frame->code);
}

static long hash_frame_object(u32 index, struct current *cur)
{
	struct walk *walk = &cur->thread->walk;
	struct python_frame frame;
	if (!read_lone_frame(cur->thread, walk->next, &frame)) {
		walk->failed = true;
		return LOOP_BREAK;
	}
	add_to_hash(cur, walk, walk->next, &frame);
	walk->depth++;
	walk->next = frame.previous;
	return frame.previous ? LOOP_CONTINUE : LOOP_BREAK;
}
LOOP_BODY(hash_frame_object, MAX_DEPTH)

/* A turn of bpf_loop costs as much as a frame does. */
#define FRAMES_AT_ONCE 4

/* Hashes the usual frames: those of the data stack whose callers are in the buffer too. It
 * leaves the first other one, which is in the buffer, to hash_frame. */
INLINE void hash_usual_frames(struct current *cur, struct python_frame *frame)
{
	struct thread *thread = cur->thread;
	struct walk *walk = &thread->walk;
#pragma unroll
	for (u32 i = 1; i < FRAMES_AT_ONCE; i++) {
		u64 address = walk->next, entry = frame->previous, caller = entry;
		u64 shortcut = *shortcut_of(thread, address);
		if (address - entry >= SMALL_PAGE)
			caller = address - (shortcut & SHORTCUT_DISTANCE);
		if (caller == address || caller < walk->buffer_page ||
		    frame->owner != OWNER_THREAD || was_freed(cur->process, frame->code))
			return;

		struct python_frame behind;
		frame_in_buffer(thread, caller, &behind);
		if (caller != entry &&
		    shortcut != make_shortcut(walk, address, entry, caller, &behind))
			return;
		walk->hash = mix(walk->hash, frame_key(frame));
		walk->depth++;
		walk->next = caller;
		*frame = behind;
	}
}

/* Hashes a few frames, and finds the next that is not an entry frame. */
static long hash_frame(u32 index, struct current *cur)
{
	struct thread *thread = cur->thread;
	struct walk *walk = &thread->walk;
	struct python_frame frame, behind;

	if (!read_frame(thread, walk->next, &frame))
		goto failed;
	hash_usual_frames(cur, &frame);
	u64 address = walk->next;
	walk->next = frame.previous;
	if (frame.owner < OWNER_C_STACK)
		add_to_hash(cur, walk, address, &frame);
	if (++walk->depth >= MAX_DEPTH || !frame.previous)
		return LOOP_BREAK;
	if (address - frame.previous < SMALL_PAGE)
		return LOOP_CONTINUE;

	u64 *shortcut = shortcut_of(thread, address);
	u64 caller = address - (*shortcut & SHORTCUT_DISTANCE);
	if (read_frame(thread, caller, &behind) &&
	    *shortcut == make_shortcut(walk, address, frame.previous, caller, &behind)) {
		walk->next = caller;
		return caller == address ? LOOP_BREAK : LOOP_CONTINUE;
	}

	if (!read_lone_frame(thread, frame.previous, &behind))
		goto failed;
	if (behind.owner < OWNER_C_STACK)
		return LOOP_CONTINUE;
	walk->next = behind.previous;
	caller = behind.previous ?: address;
	if (address - caller < SMALL_PAGE && read_frame(thread, caller, &behind) &&
	    behind.owner == OWNER_THREAD)
		*shortcut = make_shortcut(walk, address, frame.previous, caller, &behind);
	return walk->next ? LOOP_CONTINUE : LOOP_BREAK;

failed:
	walk->failed = true;
	return LOOP_BREAK;
}
LOOP_BODY(hash_frame, MAX_DEPTH)

/* From 3.14, exc_info lies so far before thread_id in PyThreadState. It points into the innermost
 * generator that runs. */
#define EXCEPTION_INFO_BEFORE_ID 32

/* Hashes the stack below a frame into the thread's walk. */
__attribute__((noinline)) int hash_frames(struct process *process, struct thread *thread, u64 top,
					  u32 outer)
{
	if (!process || !thread)
		return 0;
	struct current *cur = &(struct current){process, thread};
	thread->walk = (struct walk){
		.top = top,
		.outer = outer,
		.next = top,
		.hash = mix(process->id, (u64)outer << 32),
	};
	if (top && thread->python.minor >= 14)
		thread->walk.generator = user_word(thread->state + thread->python.thread_id -
						   EXCEPTION_INFO_BEFORE_ID);
	if (!has_frame_objects(thread)) {
		LOOP_IF(top, hash_frame, cur);
		/* Else clang makes one call of the two, which the kernel cannot inline. */
		asm volatile("");
	} else {
		LOOP_IF(top, hash_frame_object, cur);
	}
	return 0;
}
