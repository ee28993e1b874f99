/* How much of each device's memory is in use. */
#include <pthread.h>
#include <string.h>

#include "../state/claims.h"
#include "driver.h"

/* What this process holds, and the part of it that is contexts. */
static size_t held[MAX_DEVICES], contexts[MAX_DEVICES];
static unsigned int generation;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static void acquire(void)
{
	pthread_mutex_lock(&lock);
}

static void release(void)
{
	pthread_mutex_unlock(&lock);
}

static void enter_child(void)
{
	if (state_folder()) {
		memset(held, 0, sizeof(held));
		memset(contexts, 0, sizeof(contexts));
		generation++;
		claims_forget();
	}
	release();
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(acquire, release, enter_child);
}

/* The caller holds the lock. */
static bool resize(CUdevice device, size_t size)
{
	if (state_folder() && !claims_resize(device_bus(device), held[device], size))
		return false;
	held[device] = size;
	return true;
}

/* The caller holds the lock. */
static bool grow(CUdevice device, size_t size)
{
	return device_exists(device) && size <= device_capacity() - held[device] &&
	       resize(device, held[device] + size);
}

bool charge_take(struct charge *charge, CUdevice device, size_t size)
{
	acquire();
	bool taken = grow(device, size);
	if (taken)
		*charge = (struct charge){device, size, generation};
	release();

	return taken;
}

bool charge_context(CUdevice device)
{
	size_t size = context_size();

	acquire();
	bool taken = grow(device, size);
	if (taken)
		contexts[device] += size;
	release();

	return taken;
}

void charge_refund(struct charge charge)
{
	acquire();
	if (charge.size && charge.generation == generation)
		resize(charge.device, held[charge.device] - charge.size);
	release();
}

size_t allocated_bytes(CUdevice device)
{
	acquire();
	size_t size = held[device] - contexts[device];
	release();

	return size;
}

CUresult cuMemGetInfo_v2(size_t *available, size_t *total)
{
	CUdevice device = current_device();

	if (!device_exists(device))
		return CUDA_ERROR_NO_DEVICE;

	acquire();
	size_t used = state_folder() ? claims_total(device_bus(device)) : held[device];
	release();

	*total = device_capacity();
	*available = used < *total ? *total - used : 0;
	return CUDA_SUCCESS;
}
