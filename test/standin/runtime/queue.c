/* A model of a GPU that takes time. Each kernel takes the same, and one queue serves all streams
 * and devices. A launch returns at once, and a synchronization waits for the queue to empty. */
#include <stdatomic.h>
#include <time.h>

#include "runtime.h"

#define NANOSECONDS 1000000000LL

/* When the last kernel so far will end, on the monotonic clock. */
static atomic_llong busy_until;

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * NANOSECONDS + time.tv_nsec;
}

static cudaError_t enqueue(void)
{
	static atomic_llong kernel_time = -1;

	if (kernel_time < 0)
		kernel_time = 1000 * kernel_latency();
	if (!kernel_time)
		return cudaSuccess;
	long long start = now(), earlier = busy_until;
	while (!atomic_compare_exchange_weak(&busy_until, &earlier,
					     (earlier > start ? earlier : start) + kernel_time))
		;
	return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments,
			     size_t shared, cudaStream_t stream)
{
	return enqueue();
}

cudaError_t cudaDeviceSynchronize(void)
{
	for (long long left; busy_until && (left = busy_until - now()) > 0;)
		nanosleep(&(struct timespec){left / NANOSECONDS, left % NANOSECONDS}, NULL);
	return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
	return cudaDeviceSynchronize();
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
	return cudaDeviceSynchronize();
}
