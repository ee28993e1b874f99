/* Mappings, seen as system calls, so that it does not matter
 * which library makes them. A call can cut any number of ranges at any page,
 * which takes an ordered table: so each is an event, and user space keeps the table. */
#pragma once

#include "hint.h"
#include "failure.h"

enum {
	PROT_WRITE = 2,
	PROT_EXEC = 4
};
enum {
	MAP_SHARED = 1,
	MAP_FIXED = 0x10,
	MAP_ANONYMOUS = 0x20,
	MAP_HUGETLB = 0x40000
};
enum {
	MREMAP_MAYMOVE = 1,
	MREMAP_FIXED = 2,
	MREMAP_DONTUNMAP = 4
};
enum {
	TIMER_ABSTIME = 1
};
enum {
	O_CREAT = 0100
};

INLINE u64 whole_pages(u64 size)
{
	return (size + page_size - 1) & ~(page_size - 1);
}

INLINE void on_library(struct current *cur, struct file *file, u64 address, u64 size, u64 offset)
{
	struct file_event *event = BEGIN_EVENT(struct file_event, cur->process, EVENT_LIBRARY, 0);
	if (!event)
		return;
	describe_file(event, file);
	event->address = address;
	event->size = size;
	event->offset = offset;
	send_now(event);
}

INLINE void read_callers(u64 *callers, struct pt_regs *regs)
{
	callers[0] = regs->ip;
	if (HAS_LINK_REGISTER)
		callers[1] = code_address(LINK_REGISTER(regs));
	const int first = 1 + HAS_LINK_REGISTER;
	bpf_probe_read_user(&callers[first], (CALLER_WORDS - first) * sizeof(u64), regs->sp);
}

/* CPython maps and unmaps a chunk whenever its frames cross the end of one. In an
 * import that is thousands of times, each at a new stack that is of no interest. */
INLINE bool is_chunk(struct current *cur, const u64 *callers, u64 size)
{
	if (size != whole_pages(CHUNK_SIZE))
		return false;
	u32 id = cur->process->id;
	struct python_layout *layout = bpf_map_lookup_elem(&interpreters, &id);
	if (!layout || !layout->chunk_caller)
		return false;
	/* The C library's wrapper may have pushed some registers. */
	for (int i = 1; i < (HAS_LINK_REGISTER ? 2 : CALLER_WORDS); i++) {
		if (callers[i] == layout->chunk_caller)
			return true;
	}
	return false;
}

/* Returns the entry for the thread's innermost line and a size, whose stack is unknown if the line
 * has not been walked from lately. That takes two reads, however deep the stack is. */
__attribute__((noinline)) int find_recent_stack(struct thread *thread, u64 size, u64 now)
{
	if (!thread)
		return 0;
	struct python_frame frame = {};
	u64 top = top_frame_of_state(thread);
	if (top)
		read_lone_frame(thread, top, &frame);
	u64 key = mix(mix(top ?: thread->registers.sp, frame_key(&frame)), size);
	u64 index = key % RECENT_STACKS;
	OPAQUE(index);
	struct recent_stack *recent = &thread->recent_stacks[index & (RECENT_STACKS - 1)];
	if (recent->key != key || now - recent->seen_at > 10 * MILLISECOND)
		*recent = (struct recent_stack){key, now, STACK_UNKNOWN};
	return index;
}

/* Returns the stack of a mapping. For a thread that maps too often, that is mostly the last one of
 * the same line. */
INLINE u32 mapping_stack(struct current *cur, u64 size, bool hot)
{
	struct thread *thread = cur->thread;
	u64 index = hot ? find_recent_stack(thread, size, thread->metered_from) : 0;
	OPAQUE(index);
	struct recent_stack *recent = &thread->recent_stacks[index & (RECENT_STACKS - 1)];
	if (hot && recent->stack != STACK_UNKNOWN)
		return recent->stack;
	u32 stack = observe_native(cur);
	if (hot)
		recent->stack = stack;
	return stack;
}

INLINE void on_mmap(struct current *cur, struct pt_regs *regs, u64 address)
{
	struct thread *thread = cur->thread;
	u64 size = whole_pages(SYSCALL_ARG(regs, 2)), protection = SYSCALL_ARG(regs, 3),
	    flags = SYSCALL_ARG(regs, 4);
	struct file *file = flags & MAP_ANONYMOUS ? NULL : file_of(SYSCALL_ARG(regs, 5));
	if (flags & MAP_FIXED)
		settle_mappings(cur->process, address, size);
	if (file && protection & PROT_EXEC)
		on_library(cur, file, address, size, SYSCALL_ARG(regs, 6));
	if (file && flags & MAP_SHARED && is_shared_memory(file)) {
		on_shm_map(cur, file, address, size, flags & MAP_FIXED);
		return;
	}

	struct deferred_mapping *mapping = &thread->new_mapping;
	mapping->address = thread->mapping = address;
	mapping->call.size = thread->mapping_size = size;
	mapping->call.flags = flags;
	mapping->call.protection = protection;
	mapping->call.stack = STACK_UNKNOWN;
	read_callers(mapping->call.callers, regs);
	bool hot = size < MAX_DEFERRED_SIZE && !(flags & MAP_FIXED) && !thread->call.cookie &&
		   maps_too_often(thread, thread->metered_from);
	/* The kernel can take a file's pages back, and a reservation has none. */
	bool has_pages = flags & MAP_ANONYMOUS && protection;
	thread->repetition.of_chunks = has_pages && is_chunk(cur, mapping->call.callers, size);
	if (thread->repetition.of_chunks)
		thread->chunk = address;
	else if (has_pages)
		mapping->call.stack = mapping_stack(cur, size, hot);
	follow_repetition(&thread->repetition, address, false);
	if (hot && defer_mapping(cur->process, thread)) {
		thread->repetition.sp = regs->sp;
		thread->repetition.left = file ? 0 : MAX_REPEATS;
		return;
	}

	struct memory_event *event =
		BEGIN_EVENT(struct memory_event, cur->process, EVENT_MAP, mapping->call.stack);
	if (!event)
		return;
	event->address = mapping->address;
	event->size = mapping->call.size;
	event->flags = mapping->call.flags;
	event->protection = mapping->call.protection;
	event->in_driver = thread->call.cookie;
	__builtin_memcpy(event->callers, mapping->call.callers, sizeof(event->callers));
	send(event);
}

INLINE void on_munmap(struct current *cur, u64 address, u64 size)
{
	settle_mappings(cur->process, address, size);
	if (address == cur->thread->chunk)
		cur->thread->chunk = 0;
	else
		observe_free(cur, true);
	struct memory_event *event = BEGIN_EVENT(struct memory_event, cur->process, EVENT_UNMAP, 0);
	if (!event)
		return;
	event->address = address;
	event->size = size;
	event->collected = size != whole_pages(CHUNK_SIZE) && collector_runs(cur->process);
	send(event);
}

INLINE void on_mremap(struct current *cur, struct pt_regs *regs, u64 address)
{
	u64 flags = SYSCALL_ARG(regs, 4);
	settle_mappings(cur->process, SYSCALL_ARG(regs, 1), SYSCALL_ARG(regs, 2) ?: 1);
	settle_mappings(cur->process, address, SYSCALL_ARG(regs, 3));
	u32 stack = observe_native(cur);
	struct memory_event *event =
		BEGIN_EVENT(struct memory_event, cur->process, EVENT_REMAP, stack);
	if (!event)
		return;
	event->address = cur->thread->mapping = address;
	event->size = cur->thread->mapping_size = whole_pages(SYSCALL_ARG(regs, 3));
	event->old_address = SYSCALL_ARG(regs, 1);
	event->old_size = flags & MREMAP_DONTUNMAP ? 0 : whole_pages(SYSCALL_ARG(regs, 2));
	event->flags = flags & MREMAP_FIXED ? MAP_FIXED : 0;
	event->in_driver = cur->thread->call.cookie;
	read_callers(event->callers, regs);
	send(event);
}

/* What a system call means to the tracer. */
enum syscall_kind {
	IGNORED,
	MEMORY,
	FAILURE,
	HEAP,
	ARENA,
	UNLINK,
	MARK,
	/* The rest have waited. */
	SLEEP,
	PYTHON_SLEEP,
	WAIT
};

/* Every system call of every process comes here, so this reads only registers. */
INLINE enum syscall_kind classify(struct pt_regs *regs, long result)
{
	switch (regs->syscall) {
	case SYS_OPEN:
		return SYSCALL_ARG(regs, 2) & O_CREAT && result >= 0 ? MEMORY : IGNORED;
	case SYS_OPENAT:
		return SYSCALL_ARG(regs, 3) & O_CREAT && result >= 0 ? MEMORY : IGNORED;
	case SYS_MMAP:
	case SYS_MREMAP:
		return result >= 0 ? MEMORY : result == -ENOMEM ? FAILURE : IGNORED;
	case SYS_FALLOCATE:
	case SYS_WRITE:
	case SYS_PWRITE:
		return result >= 0 ? MEMORY : result == -ENOSPC ? FAILURE : IGNORED;
	case SYS_MUNMAP:
	case SYS_FTRUNCATE:
	case SYS_MEMFD_CREATE:
	case SYS_CLOSE:
		return result >= 0 ? MEMORY : IGNORED;
	case SYS_MPROTECT:
		return !result && SYSCALL_ARG(regs, 3) & PROT_WRITE ? ARENA : IGNORED;
	case SYS_UNLINK:
	case SYS_UNLINKAT:
		return UNLINK;
	case SYS_ACCESS:
		return result == -EINVAL ? MARK : IGNORED;
	case SYS_BRK:
		return HEAP;
	case SYS_NANOSLEEP:
		return SLEEP;
	case SYS_CLOCK_NANOSLEEP:
		/* Native code, which may sleep often in one call, seldom names a deadline. */
		return SYSCALL_ARG(regs, 2) == TIMER_ABSTIME && !result ? PYTHON_SLEEP : SLEEP;
	case SYS_READ:
	case SYS_POLL:
	case SYS_SELECT:
	case SYS_RECVFROM:
	case SYS_WAIT4:
	case SYS_FUTEX:
	case SYS_EPOLL_WAIT:
	case SYS_EPOLL_PWAIT:
	case SYS_PSELECT6:
		return WAIT;
	default:
		return IGNORED;
	}
}

/* Deals with a call that needs no read of the job's memory and no event, and tells whether it has.
 */
INLINE bool take_quickly(struct current *cur, struct pt_regs *regs, long result)
{
	if (regs->syscall != SYS_MMAP && regs->syscall != SYS_MUNMAP)
		return false;
	u64 address = SYSCALL_ARG(regs, 1), size = whole_pages(SYSCALL_ARG(regs, 2));
	if (regs->syscall == SYS_MMAP)
		return repeat_mapping(cur, result, size, SYSCALL_ARG(regs, 3), SYSCALL_ARG(regs, 4),
				      regs->sp);
	if (address == cur->thread->repetition.live)
		cur->thread->repetition.live = 0;
	return cur->process->deferred_at && cancel_mapping(cur->process, address, size);
}

INLINE void on_memory_call(struct current *cur, struct pt_regs *regs, long result)
{
	note_registers(cur->thread, regs, regs->ip);
	switch (regs->syscall) {
	case SYS_MMAP:
		on_mmap(cur, regs, result);
		break;
	case SYS_MUNMAP:
		on_munmap(cur, SYSCALL_ARG(regs, 1), whole_pages(SYSCALL_ARG(regs, 2)));
		break;
	case SYS_MREMAP:
		on_mremap(cur, regs, result);
		break;
	case SYS_OPEN:
	case SYS_OPENAT:
	case SYS_MEMFD_CREATE:
		on_file(cur, EVENT_SHM_CREATE, result);
		break;
	case SYS_FTRUNCATE:
	case SYS_FALLOCATE:
		on_file(cur, EVENT_SHM_RESIZE, SYSCALL_ARG(regs, 1));
		break;
	case SYS_WRITE:
	case SYS_PWRITE:
		on_write(cur, SYSCALL_ARG(regs, 1));
		observe_writing(cur);
		break;
	case SYS_CLOSE:
		on_close(cur, SYSCALL_ARG(regs, 1));
		break;
	}
}

INLINE void on_failed_call(struct current *cur, struct pt_regs *regs)
{
	bool maps = regs->syscall == SYS_MMAP || regs->syscall == SYS_MREMAP;
	u64 wanted = SYSCALL_ARG(regs, 3);
	if (regs->syscall == SYS_MMAP) {
		/* Allocators try how much address space they can reserve, and whether there are
		 * huge pages. */
		if (!SYSCALL_ARG(regs, 3) || SYSCALL_ARG(regs, 4) & (MAP_FIXED | MAP_HUGETLB))
			return;
		wanted = SYSCALL_ARG(regs, 2);
	}
	/* One that may not move fails whenever it has a neighbour. */
	if (regs->syscall == SYS_MREMAP && !(SYSCALL_ARG(regs, 4) & MREMAP_MAYMOVE))
		return;
	if (regs->syscall == SYS_FALLOCATE)
		wanted = SYSCALL_ARG(regs, 4);
	if (!maps) {
		struct file *file = file_of(SYSCALL_ARG(regs, 1));
		if (!file || !is_shared_memory(file))
			return;
	}
	on_failure(cur, maps ? FAILED_MAPPING : FAILED_SHM, wanted);
}
