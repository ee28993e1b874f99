/* What differs between x86-64 and arm64: registers, system calls, and glibc's layout of a thread.
 * All of it is fixed by an ABI, so nothing here needs a relocation. */
#pragma once

#include "helpers.h"

/* The nth argument of a system call at its exit. */
#define SYSCALL_ARG(regs, n) ((regs)->SYSCALL_ARG_##n)

#if defined(__TARGET_ARCH_x86)

struct pt_regs {
	u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
	u64 syscall, ip, cs, flags, sp, ss;
};

/* They are the first words of pt_regs. Their number is rounded up to a power of two. */
#define GENERAL_REGISTERS 16
#define SYSCALL_ARG_1 di
#define SYSCALL_ARG_2 si
#define SYSCALL_ARG_3 dx
#define SYSCALL_ARG_4 r10
#define SYSCALL_ARG_5 r8
#define SYSCALL_ARG_6 r9
/* The first argument of a function that returns an object, whose address comes before it. */
#define ARG_AFTER_OBJECT 2
/* A call pushes its return address. */
#define HAS_LINK_REGISTER 0
#define LINK_REGISTER(regs) 0

enum syscall {
	SYS_READ = 0,
	SYS_WRITE = 1,
	SYS_OPEN = 2,
	SYS_CLOSE = 3,
	SYS_POLL = 7,
	SYS_MMAP = 9,
	SYS_MPROTECT = 10,
	SYS_MUNMAP = 11,
	SYS_BRK = 12,
	SYS_PWRITE = 18,
	SYS_ACCESS = 21,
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
	SYS_EPOLL_PWAIT = 281,
	SYS_FALLOCATE = 285,
	SYS_MEMFD_CREATE = 319,
};
#define ACCESS_PATH(regs) SYSCALL_ARG(regs, 1)
#define ACCESS_MODE(regs) SYSCALL_ARG(regs, 2)

/* Where a thread's descriptor keeps the values of the first pthread keys. */
#define PTHREAD_SLOTS_OFFSET 0x310
/* Where a word of thread-local storage lies from the descriptor, counting from the nearest. */
#define THREAD_LOCAL(index) (-8 - 8 * (s64)(index))

/* Returns what pthread_self would. */
INLINE u64 thread_descriptor(struct task_struct *task)
{
	return task->thread.fsbase;
}

/* A condition is zero for always, or has 0x10 and the condition code of a branch. */
INLINE bool condition_holds(struct pt_regs *regs, u8 condition)
{
	u64 flags = regs->flags;
	u32 carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1;
	u32 sign = flags >> 7 & 1, overflow = flags >> 11 & 1, less = sign ^ overflow;
	/* Codes come in pairs, of which the odd one is the opposite. */
	u32 pairs = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 |
		    parity << 5 | less << 6 | (less | zero) << 7;
	return !condition || ((pairs >> (condition >> 1 & 7)) ^ condition) & 1;
}

#elif defined(__TARGET_ARCH_arm64)

struct pt_regs {
	u64 x[29], bp, link, sp, ip, pstate, orig_x0;
	s32 syscall;
};

#define GENERAL_REGISTERS 32
#define SYSCALL_ARG_1 orig_x0
#define SYSCALL_ARG_2 x[1]
#define SYSCALL_ARG_3 x[2]
#define SYSCALL_ARG_4 x[3]
#define SYSCALL_ARG_5 x[4]
#define SYSCALL_ARG_6 x[5]
#define ARG_AFTER_OBJECT 1
#define HAS_LINK_REGISTER 1
#define LINK_REGISTER(regs) ((regs)->link)

/* POLL is ppoll and ACCESS is faccessat. The negative ones do not exist, and -1 is no call. */
enum syscall {
	SYS_OPEN = -2,
	SYS_SELECT = -3,
	SYS_UNLINK = -4,
	SYS_EPOLL_WAIT = -5,
	SYS_EPOLL_PWAIT = 22,
	SYS_UNLINKAT = 35,
	SYS_FTRUNCATE = 46,
	SYS_FALLOCATE = 47,
	SYS_ACCESS = 48,
	SYS_OPENAT = 56,
	SYS_CLOSE = 57,
	SYS_READ = 63,
	SYS_WRITE = 64,
	SYS_PWRITE = 68,
	SYS_PSELECT6 = 72,
	SYS_POLL = 73,
	SYS_FUTEX = 98,
	SYS_NANOSLEEP = 101,
	SYS_CLOCK_NANOSLEEP = 115,
	SYS_RECVFROM = 207,
	SYS_BRK = 214,
	SYS_MUNMAP = 215,
	SYS_MREMAP = 216,
	SYS_MMAP = 222,
	SYS_MPROTECT = 226,
	SYS_WAIT4 = 260,
	SYS_MEMFD_CREATE = 279,
};
#define ACCESS_PATH(regs) SYSCALL_ARG(regs, 2)
#define ACCESS_MODE(regs) SYSCALL_ARG(regs, 3)

#define PTHREAD_SLOTS_OFFSET 0x110
#define THREAD_LOCAL(index) (0x700 + 8 * (s64)(index))

/* The thread pointer is past the descriptor's end, and its size changes with glibc. The place of
 * its thread id, which the kernel is asked to clear, does not. */
INLINE u64 thread_descriptor(struct task_struct *task)
{
	const u64 id_offset = 0xd0;
	u64 id = (u64)KERNEL_READ(task->clear_child_tid);
	return id ? id - id_offset : 0;
}

/* The kernel emulates a return here, so no exit is on a branch. */
INLINE bool condition_holds(struct pt_regs *regs, u8 condition)
{
	return true;
}

#endif

/* Strips the signature that arm64 may put in a return address. */
INLINE u64 code_address(u64 address)
{
	return HAS_LINK_REGISTER ? address & ((1ULL << 48) - 1) : address;
}

/* The kernel's, which is 64 KiB on most arm64 servers. */
volatile const u64 page_size = 4096;
/* No page is smaller, so what is aligned to this is readable whole or not at all. */
#define SMALL_PAGE 4096
