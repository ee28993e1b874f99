/* What the programs need of the kernel's BPF interface, so that building them
 * takes clang and nothing else. The numbers are those of linux/bpf.h. */
#pragma once

#include "vmlinux.h"

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

#define MAP_INT(name, value) int (*name)[value]
#define MAP_TYPE(name, type) typeof(type) *name

enum {
	BPF_MAP_TYPE_HASH = 1,
	BPF_MAP_TYPE_ARRAY = 2,
	BPF_MAP_TYPE_LRU_HASH = 9,
	BPF_MAP_TYPE_ARRAY_OF_MAPS = 12,
	BPF_MAP_TYPE_RINGBUF = 27,
	BPF_MAP_TYPE_TASK_STORAGE = 29,
};

enum {
	BPF_ANY,
	BPF_NOEXIST,
	BPF_EXIST
};
enum {
	BPF_F_NO_PREALLOC = 1
};
enum {
	BPF_LOCAL_STORAGE_GET_F_CREATE = 1
};
enum {
	BPF_RB_AVAIL_DATA
};
enum {
	BPF_RB_NO_WAKEUP = 1,
	BPF_RB_FORCE_WAKEUP
};
enum {
	E2BIG = 7,
	ENOMEM = 12,
	EEXIST = 17,
	EINVAL = 22,
	ENOSPC = 28,
	ETIMEDOUT = 110
};

#define HELPER(number, result, name, ...) static result (*const name)(__VA_ARGS__) = (void *)number

HELPER(1, void *, bpf_map_lookup_elem, void *map, const void *key);
HELPER(2, long, bpf_map_update_elem, void *map, const void *key, const void *value, u64 flags);
HELPER(3, long, bpf_map_delete_elem, void *map, const void *key);
HELPER(5, u64, bpf_ktime_get_ns, void);
HELPER(7, u32, bpf_get_prandom_u32, void);
HELPER(14, u64, bpf_get_current_pid_tgid, void);
HELPER(112, long, bpf_probe_read_user, void *to, u32 size, u64 from);
HELPER(113, long, bpf_probe_read_kernel, void *to, u32 size, const void *from);
HELPER(114, long, bpf_probe_read_user_str, void *to, u32 size, u64 from);
HELPER(115, long, bpf_probe_read_kernel_str, void *to, u32 size, const void *from);
HELPER(131, void *, bpf_ringbuf_reserve, void *ring, u64 size, u64 flags);
HELPER(132, void, bpf_ringbuf_submit, void *data, u64 flags);
HELPER(133, void, bpf_ringbuf_discard, void *data, u64 flags);
HELPER(134, u64, bpf_ringbuf_query, void *ring, u64 what);
HELPER(156, void *, bpf_task_storage_get, void *map, struct task_struct *task, void *value,
       u64 flags);
HELPER(158, struct task_struct *, bpf_get_current_task_btf, void);
HELPER(175, struct pt_regs *, bpf_task_pt_regs, struct task_struct *task);
HELPER(164, long, bpf_for_each_map_elem, void *map, void *callback, void *context, u64 flags);
HELPER(174, u64, bpf_get_attach_cookie, void *ctx);
HELPER(181, long, bpf_loop, u32 turns, void *callback, void *context, u64 flags);

/* Reads a field through a pointer that the verifier knows nothing of. */
#define KERNEL_READ(field)                                                                         \
	({                                                                                         \
		typeof(field) value_;                                                              \
		bpf_probe_read_kernel((void *)&value_, sizeof(value_), &(field));                  \
		value_;                                                                            \
	})

#define FIELD_EXISTS(field) __builtin_preserve_field_info(field, 2)
#define ENUMERATOR_EXISTS(type, name) __builtin_preserve_enum_value(*(type *)name, 0)
#define ENUMERATOR(type, name) __builtin_preserve_enum_value(*(type *)name, 1)

/* Reads a word of the current process. Yields 0 if the address is bad. */
INLINE u64 user_word(u64 address)
{
	u64 word;
	bpf_probe_read_user(&word, sizeof(word), address);
	return word;
}

/* Keeps the compiler from dropping or moving a bounds check that the verifier needs. */
#define OPAQUE(variable) asm volatile("" : "+r"(variable))
