/* Limits how often something happens, with room for a burst. A limit's state is the time until
 * which it is paid for. */
#pragma once

#include "helpers.h"

#define MILLISECOND 1000000ULL

/* credit is how far ahead of the clock a limit may be paid for. */
INLINE bool is_over_rate(u64 paid_until, u64 now, u64 credit)
{
	return paid_until > now + credit;
}

INLINE void pay(u64 *paid_until, u64 now, u64 time)
{
	*paid_until = (*paid_until > now ? *paid_until : now) + time;
}

/* Tells whether something may happen now, and if so counts it. */
INLINE bool take_turn(u64 *paid_until, u64 now, u64 spacing, u64 burst)
{
	if (is_over_rate(*paid_until, now, (burst - 1) * spacing))
		return false;
	pay(paid_until, now, spacing);
	return true;
}
