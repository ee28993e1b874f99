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

INLINE void note_callers(struct memory_event *event, struct current *cur, struct pt_regs *regs)
{
	event->callers[0] = regs->ip;
	if (HAS_LINK_REGISTER)
		event->callers[1] = code_address(LINK_REGISTER(regs));
	const int first = 1 + HAS_LINK_REGISTER;
	bpf_probe_read_user(&event->callers[first], (CALLER_WORDS - first) * sizeof(u64), regs->sp);
	event->in_driver = cur->thread->call.cookie;
}

/* CPython maps and unmaps a chunk whenever its frames cross the end of one. In an
 * import that is thousands of times, each at a new stack that is of no interest. */
INLINE bool is_chunk(struct current *cur, struct pt_regs *regs, u64 size)
{
	if (size != whole_pages(CHUNK_SIZE))
		return false;
	u32 id = cur->process->id;
	struct python_layout *layout = bpf_map_lookup_elem(&interpreters, &id);
	if (!layout || !layout->chunk_caller)
		return false;
	if (HAS_LINK_REGISTER)
		return code_address(LINK_REGISTER(regs)) == layout->chunk_caller;
	/* The C library's wrapper may have pushed some registers. */
	for (int i = 0; i < CALLER_WORDS - 1; i++) {
		if (user_word(regs->sp + 8 * i) == layout->chunk_caller)
			return true;
	}
	return false;
}

INLINE void on_mmap(struct current *cur, struct pt_regs *regs, u64 address)
{
	u64 size = whole_pages(SYSCALL_ARG(regs, 2)), protection = SYSCALL_ARG(regs, 3),
	    flags = SYSCALL_ARG(regs, 4);
	struct file *file = flags & MAP_ANONYMOUS ? NULL : file_of(SYSCALL_ARG(regs, 5));
	if (file && protection & PROT_EXEC)
		on_library(cur, file, address, size, SYSCALL_ARG(regs, 6));
	if (file && flags & MAP_SHARED && is_shared_memory(file)) {
		on_shm_map(cur, file, address, size, flags & MAP_FIXED);
		return;
	}

	/* The kernel can take a file's pages back, and a reservation has none. */
	bool counted = flags & MAP_ANONYMOUS && protection;
	if (counted && is_chunk(cur, regs, size)) {
		cur->thread->chunk = address;
		counted = false;
	}
	u32 stack = counted ? observe_native(cur) : STACK_UNKNOWN;
	struct memory_event *event =
		BEGIN_EVENT(struct memory_event, cur->process, EVENT_MAP, stack);
	if (!event)
		return;
	event->address = cur->thread->mapping = address;
	event->size = cur->thread->mapping_size = size;
	event->flags = flags;
	event->protection = protection;
	note_callers(event, cur, regs);
	send(event);
}

INLINE void on_munmap(struct current *cur, u64 address, u64 size)
{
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
	note_callers(event, cur, regs);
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
