/* Announces untraced processes as they load CUDA or PyTorch, so that user space
 * need not keep reading the mappings of every process. */
#pragma once

#include "shm.h"

bool announce_new_processes;

/* How many could not be announced, as the ring was too full. */
u32 missed_new_processes;

INLINE bool starts_with(u64 name, const char *prefix, int length)
{
	return !((name ^ *(const u64 *)prefix) << (64 - 8 * length));
}

INLINE void on_foreign_library(u32 fd)
{
	struct file *file = file_of(fd);
	if (!file)
		return;
	struct dentry *entry = KERNEL_READ(file->f_path.dentry);
	u64 name = 0;
	bpf_probe_read_kernel_str(&name, sizeof(name), KERNEL_READ(entry->d_name.name));
	if (!starts_with(name, "libc10\0", 6) && !starts_with(name, "libcuda", 7))
		return;
	u32 pid = visible_pid(bpf_get_current_task_btf());
	if (!pid)
		return;

	struct event_header *event = NULL;
	if (bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) < ring_size / 4)
		event = reserve_event(EVENT_NEW_PROCESS, sizeof(*event));
	if (!event) {
		__sync_fetch_and_add(&missed_new_processes, 1);
		return;
	}
	event->pid = pid;
	send_now(event);
}
