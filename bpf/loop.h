/* Loops whose body the verifier need not follow turn by turn. bpf_loop came with Linux 5.17.
 * Before that, a walk over an array that holds nothing counts the turns. */
#pragma once

#include "helpers.h"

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

struct loop {
	u64 turns;
	void *context;
};

/* Follows a function that takes the number of the turn and a context, and lets LOOP call it. */
#define LOOP_BODY(body)                                                                            \
	static long body##_in_array(void *map, u32 *turn, void *value, struct loop *loop)          \
	{                                                                                          \
		if (*turn >= loop->turns)                                                          \
			return LOOP_BREAK;                                                         \
		long verdict;                                                                      \
		[[clang::always_inline]] verdict = body(*turn, loop->context);                     \
		return verdict ? LOOP_BREAK : LOOP_CONTINUE;                                       \
	}

#define LOOP(count, body, context)                                                                 \
	do {                                                                                       \
		void *context_ = context;                                                          \
		if (lacks_bpf_loop)                                                                \
			bpf_for_each_map_elem(&turns, body##_in_array,                             \
					      &(struct loop){count, context_}, 0);                 \
		else                                                                               \
			bpf_loop(count, body, context_, 0);                                        \
	} while (0)
