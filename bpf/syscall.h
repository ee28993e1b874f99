/* Mappings and shared memory, seen as system calls, so that it does not matter
 * which library makes them. A call can cut any number of ranges at any page,
 * which takes an ordered table: so each is an event, and user space keeps the books. */
#pragma once

#include "interval.h"

enum syscall {
	SYS_READ = 0,
	SYS_OPEN = 2,
	SYS_POLL = 7,
	SYS_MMAP = 9,
	SYS_MUNMAP = 11,
	SYS_SELECT = 23,
	SYS_MREMAP = 25,
	SYS_NANOSLEEP = 35,
	SYS_RECVFROM = 45,
	SYS_WAIT4 = 61,
	SYS_FTRUNCATE = 77,
	SYS_UNLINK = 87,
	SYS_FUTEX = 202,
	SYS_CLOCK_NANOSLEEP = 230,
	SYS_EPOLL_WAIT = 232,
	SYS_OPENAT = 257,
	SYS_UNLINKAT = 263,
	SYS_PSELECT6 = 270,
	SYS_FALLOCATE = 285,
};

enum {
	PROT_EXEC = 4
};
enum {
	MAP_SHARED = 1,
	MAP_FIXED = 0x10,
	MAP_ANONYMOUS = 0x20
};
enum {
	MREMAP_FIXED = 2,
	MREMAP_DONTUNMAP = 4
};
enum {
	O_CREAT = 0100
};
enum {
	S_IFMT = 0170000,
	S_IFREG = 0100000
};
enum {
	TMPFS_MAGIC = 0x01021994
};

INLINE u64 whole_pages(u64 size)
{
	return (size + PAGE_SIZE - 1) & ~(PAGE_SIZE - 1ULL);
}

static struct file *file_of(u32 fd)
{
	struct fdtable *table = bpf_get_current_task_btf()->files->fdt;
	if (fd >= table->max_fds)
		return NULL;
	struct file **files = KERNEL_READ(table->fd);
	return KERNEL_READ(files[fd]);
}

static bool is_shared_memory(struct file *file)
{
	struct inode *inode = KERNEL_READ(file->f_inode);
	struct super_block *sb = KERNEL_READ(inode->i_sb);
	return KERNEL_READ(sb->s_magic) == TMPFS_MAGIC &&
	       (KERNEL_READ(inode->i_mode) & S_IFMT) == S_IFREG;
}

static void describe_file(struct file_event *event, struct file *file)
{
	struct inode *inode = KERNEL_READ(file->f_inode);
	struct super_block *sb = KERNEL_READ(inode->i_sb);
	struct dentry *entry = KERNEL_READ(file->f_path.dentry);
	struct dentry *folder = KERNEL_READ(entry->d_parent);

	event->inode = KERNEL_READ(inode->i_ino);
	event->filesystem = KERNEL_READ(sb->s_dev);
	event->file_size = KERNEL_READ(inode->i_size);
	event->linked = KERNEL_READ(inode->i_nlink) && KERNEL_READ(folder->d_parent) == folder;
	bpf_probe_read_kernel_str(event->name, sizeof(event->name),
				  KERNEL_READ(entry->d_name.name));
}

/* Sends the creation or the new size of a file, if it is shared memory. */
INLINE void on_file(struct current *cur, enum event_kind kind, u32 fd)
{
	struct file *file = file_of(fd);
	if (!file || !is_shared_memory(file))
		return;
	u32 stack = observe(cur, ALLOCATION);
	struct file_event *event = BEGIN_EVENT(struct file_event, cur->process, kind, stack);
	if (!event)
		return;
	describe_file(event, file);
	send(event);
}

INLINE void on_unlink(struct current *cur, u64 path)
{
	observe(cur, FREE);
	struct file_event *event = BEGIN_EVENT(struct file_event, cur->process, EVENT_UNLINK, 0);
	if (!event)
		return;
	bpf_probe_read_user_str(event->name, sizeof(event->name), path);
	send(event);
}

INLINE void on_library(struct current *cur, struct file *file)
{
	struct file_event *event = BEGIN_EVENT(struct file_event, cur->process, EVENT_LIBRARY, 0);
	if (!event)
		return;
	describe_file(event, file);
	send_now(event);
}

INLINE void on_shm_map(struct current *cur, struct file *file, u64 address, u64 size, bool fixed)
{
	u32 stack = observe(cur, ALLOCATION);
	struct file_event *event =
		BEGIN_EVENT(struct file_event, cur->process, EVENT_SHM_MAP, stack);
	if (!event)
		return;
	describe_file(event, file);
	event->address = address;
	event->size = size;
	event->fixed = fixed;
	send(event);
}

INLINE void on_mmap(struct current *cur, u64 address, u64 size, u64 protection, u64 flags, u32 fd)
{
	struct file *file = flags & MAP_ANONYMOUS ? NULL : file_of(fd);
	bool fixed = flags & MAP_FIXED;
	if (file && protection & PROT_EXEC)
		on_library(cur, file);
	if (file && flags & MAP_SHARED && is_shared_memory(file)) {
		on_shm_map(cur, file, address, size, fixed);
		return;
	}

	/* The kernel can take a file's pages back, and a reservation has none. */
	bool counted = flags & MAP_ANONYMOUS && protection;
	u32 stack = counted ? observe(cur, ALLOCATION) : STACK_UNKNOWN;
	struct memory_event *event =
		BEGIN_EVENT(struct memory_event, cur->process, EVENT_MAP, stack);
	if (!event)
		return;
	event->address = cur->thread->mapping = address;
	event->size = cur->thread->mapping_size = size;
	event->fixed = fixed;
	event->uncounted = !counted;
	send(event);
}

INLINE void on_munmap(struct current *cur, u64 address, u64 size)
{
	observe_free(cur, true);
	struct memory_event *event = BEGIN_EVENT(struct memory_event, cur->process, EVENT_UNMAP, 0);
	if (!event)
		return;
	event->address = address;
	event->size = size;
	send(event);
}

INLINE void on_mremap(struct current *cur, u64 address, u64 old_address, u64 old_size, u64 size,
		      u64 flags)
{
	u32 stack = observe(cur, ALLOCATION);
	struct memory_event *event =
		BEGIN_EVENT(struct memory_event, cur->process, EVENT_REMAP, stack);
	if (!event)
		return;
	event->address = address;
	event->size = size;
	event->old_address = old_address;
	event->old_size = flags & MREMAP_DONTUNMAP ? 0 : old_size;
	event->fixed = flags & MREMAP_FIXED;
	send(event);
}

/* What a system call means to the tracer. */
enum syscall_kind {
	IGNORED,
	MEMORY,
	SLEEP,
	WAIT
};

/* Every system call of every process comes here, so this reads only registers. */
INLINE enum syscall_kind classify(struct pt_regs *regs, long result)
{
	switch (regs->orig_ax) {
	case SYS_OPEN:
		return regs->si & O_CREAT && result >= 0 ? MEMORY : IGNORED;
	case SYS_OPENAT:
		return regs->dx & O_CREAT && result >= 0 ? MEMORY : IGNORED;
	case SYS_MMAP:
	case SYS_MUNMAP:
	case SYS_MREMAP:
	case SYS_FTRUNCATE:
	case SYS_FALLOCATE:
	case SYS_UNLINK:
	case SYS_UNLINKAT:
		return result >= 0 ? MEMORY : IGNORED;
	case SYS_NANOSLEEP:
	case SYS_CLOCK_NANOSLEEP:
		return SLEEP;
	case SYS_READ:
	case SYS_POLL:
	case SYS_SELECT:
	case SYS_RECVFROM:
	case SYS_WAIT4:
	case SYS_FUTEX:
	case SYS_EPOLL_WAIT:
	case SYS_PSELECT6:
		return WAIT;
	default:
		return IGNORED;
	}
}

INLINE void on_memory_call(struct current *cur, struct pt_regs *regs, long result)
{
	switch (regs->orig_ax) {
	case SYS_MMAP:
		on_mmap(cur, result, whole_pages(regs->si), regs->dx, regs->r10, regs->r8);
		break;
	case SYS_MUNMAP:
		on_munmap(cur, regs->di, whole_pages(regs->si));
		break;
	case SYS_MREMAP:
		on_mremap(cur, result, regs->di, whole_pages(regs->si), whole_pages(regs->dx),
			  regs->r10);
		break;
	case SYS_OPEN:
	case SYS_OPENAT:
		on_file(cur, EVENT_SHM_CREATE, result);
		break;
	case SYS_FTRUNCATE:
	case SYS_FALLOCATE:
		on_file(cur, EVENT_SHM_RESIZE, regs->di);
		break;
	case SYS_UNLINK:
		on_unlink(cur, regs->di);
		break;
	case SYS_UNLINKAT:
		on_unlink(cur, regs->si);
		break;
	}
}
