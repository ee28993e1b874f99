/* The time that a real driver takes to hand out device memory and to take it back. */
#include <errno.h>
#include <time.h>

#include "driver.h"

void spend_latency(size_t size)
{
	size_t microseconds = call_latency() + gib_latency() * (size / (double)(1 << 30));
	struct timespec left = {microseconds / 1000000, microseconds % 1000000 * 1000};

	while (microseconds && nanosleep(&left, &left) && errno == EINTR)
		;
}
