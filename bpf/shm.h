/* Shared memory: regular files on a tmpfs, which memfd's are too. They are seen
 * as system calls, for NCCL, Ray and others make them without shm_open. */
#pragma once

#include "native.h"

enum {
	S_IFMT = 0170000,
	S_IFREG = 0100000
};
enum {
	TMPFS_MAGIC = 0x01021994
};

/* The descriptors that created shared memory, and the size that was last sent. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_LRU_HASH);
	MAP_INT(max_entries, 1 << 16);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, u64);
} descriptors SEC(".maps");

/* Hashes of the names that traced processes use. Whoever unlinks one is reported. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_LRU_HASH);
	MAP_INT(max_entries, 1 << 15);
	MAP_TYPE(key, u64);
	MAP_TYPE(value, bool);
} watched_names SEC(".maps");

INLINE u64 descriptor_key(struct current *cur, u32 fd)
{
	return (u64)cur->process->id << 32 | fd;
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

/* The hash is kept in the event, where the verifier does not follow it. */
static long hash_character(u32 turn, struct file_event **context)
{
	struct file_event *event = *context;
	u64 index = turn;
	OPAQUE(index);
	if (index >= NAME_SIZE || !event->name[index])
		return LOOP_BREAK;
	u8 character = event->name[index];
	event->name_hash = character == '/' ? 0 : (event->name_hash + character) * HASH_FACTOR;
	return LOOP_CONTINUE;
}
LOOP_BODY(hash_character, NAME_SIZE)

/* Hashes the last part of an event's name. User space does the same. */
INLINE u64 hash_name(struct file_event *event)
{
	LOOP(hash_character, &event);
	return event->name_hash;
}

/* Returns an event about a file of shared memory, whose name is watched from now on. */
INLINE struct file_event *begin_shm_event(struct current *cur, enum event_kind kind,
					  struct file *file)
{
	u32 stack = observe_native(cur);
	struct file_event *event = BEGIN_EVENT(struct file_event, cur->process, kind, stack);
	if (!event)
		return NULL;
	describe_file(event, file);
	if (event->linked)
		bpf_map_update_elem(&watched_names, &(u64){hash_name(event)}, &(bool){true},
				    BPF_ANY);
	return event;
}

/* Sends the creation or the new size of a file, if it is shared memory. */
static void on_file(struct current *cur, enum event_kind kind, u32 fd)
{
	struct file *file = file_of(fd);
	if (!file || !is_shared_memory(file))
		return;
	struct file_event *event = begin_shm_event(cur, kind, file);
	if (!event)
		return;
	event->descriptor = fd;
	u64 key = descriptor_key(cur, fd), size = event->file_size;
	if (kind == EVENT_SHM_RESIZE || !size)
		bpf_map_update_elem(&descriptors, &key, &size,
				    kind == EVENT_SHM_CREATE ? BPF_ANY : BPF_EXIST);
	send(event);
}

/* A log is written a line at a time, so growth is sent in steps. */
#define WRITE_STEP (1 << 20)

INLINE void on_write(struct current *cur, u32 fd)
{
	u64 *sent = bpf_map_lookup_elem(&descriptors, &(u64){descriptor_key(cur, fd)});
	if (!sent)
		return;
	struct file *file = file_of(fd);
	struct inode *inode = KERNEL_READ(file->f_inode);
	u64 size = KERNEL_READ(inode->i_size);
	if (size > 2 * *sent || size >= *sent + WRITE_STEP)
		on_file(cur, EVENT_SHM_RESIZE, fd);
}

INLINE void on_close(struct current *cur, u32 fd)
{
	u64 key = descriptor_key(cur, fd);
	if (!bpf_map_lookup_elem(&descriptors, &key))
		return;
	bpf_map_delete_elem(&descriptors, &key);
	observe(cur, FREE);
	struct file_event *event = BEGIN_EVENT(struct file_event, cur->process, EVENT_SHM_CLOSE, 0);
	if (!event)
		return;
	event->descriptor = fd;
	send(event);
}

INLINE void on_shm_map(struct current *cur, struct file *file, u64 address, u64 size, bool fixed)
{
	struct file_event *event = begin_shm_event(cur, EVENT_SHM_MAP, file);
	if (!event)
		return;
	event->address = address;
	event->size = size;
	event->fixed = fixed;
	send(event);
}

/* Runs for every process on the machine. Of one that is not traced, nothing is
 * sent unless it has removed a watched name. */
INLINE void on_unlink(u64 path, u32 error)
{
	struct current cur;
	struct file_event *event;
	bool traced = find_current(&cur);
	if (traced) {
		observe(&cur, FREE);
		event = BEGIN_EVENT(struct file_event, cur.process, EVENT_UNLINK, 0);
	} else {
		event = error ? NULL : reserve_event(EVENT_UNLINK, sizeof(*event));
	}
	if (!event)
		return;
	bpf_probe_read_user_str(event->name, sizeof(event->name), path);
	if (!traced && !bpf_map_lookup_elem(&watched_names, &(u64){hash_name(event)})) {
		bpf_ringbuf_discard(event, BPF_RB_NO_WAKEUP);
		return;
	}
	struct task_struct *task = bpf_get_current_task_btf();
	event->header.pid = visible_pid(task);
	event->error = error;
	bpf_probe_read_kernel_str(event->program, sizeof(event->program), task->group_leader->comm);
	send(event);
}
