/* Loops whose body the verifier need not follow turn by turn. bpf_loop came with Linux 5.17.
 * Before that, a walk over an array that holds nothing counts the turns. */
#pragma once

#include "arch.h"

volatile const bool lacks_bpf_loop;

/* User space gives it its length, if it is needed. */
struct {
	MAP_INT(type, BPF_MAP_TYPE_ARRAY);
	MAP_INT(max_entries, 1);
	MAP_TYPE(key, u32);
	MAP_TYPE(value, u8);
} turns SEC(".maps");

/* What a body returns. */
enum {
	LOOP_CONTINUE,
	LOOP_BREAK
};

/* Follows a function that takes the number of the turn and a context, and lets LOOP call it up to
 * so many times. The count is fixed here, as the stack has no room to pass one in. */
#define LOOP_BODY(body, count)                                                                     \
	static const u32 body##_turns = count;                                                     \
	static long body##_in_array(void *map, u32 *turn, void *value, void *context)              \
	{                                                                                          \
		if (*turn >= body##_turns)                                                         \
			return LOOP_BREAK;                                                         \
		long verdict;                                                                      \
		[[clang::always_inline]] verdict = body(*turn, context);                           \
		return verdict ? LOOP_BREAK : LOOP_CONTINUE;                                       \
	}

#define LOOP_IF(wanted, body, context)                                                             \
	do {                                                                                       \
		void *context_ = context;                                                          \
		if (!lacks_bpf_loop)                                                               \
			bpf_loop((wanted) ? body##_turns : 0, body, context_, 0);                  \
		else if (wanted)                                                                   \
			bpf_for_each_map_elem(&turns, body##_in_array, context_, 0);               \
	} while (0)

#define LOOP(body, context) LOOP_IF(true, body, context)
