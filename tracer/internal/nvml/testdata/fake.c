/* An NVML with one GPU, in the shape of whichever driver the macros ask for. */
#include <stdio.h>
#include <string.h>

#ifndef VERSION
#define VERSION "550.54.15"
#endif
#ifndef INIT
#define INIT 0
#endif
#ifndef PADDING
#define PADDING 0 /* extra bytes in each entry of the later lists */
#endif

enum {
	NO_PERMISSION = 4,
	NOT_FOUND = 6,
	INSUFFICIENT_SIZE = 7,
	GPU_IS_LOST = 15
};

typedef unsigned long long u64;

struct process {
	u64 pid, bytes;
};

/* Handle 1 is the GPU, and those from 10 are its MIG instances. */
typedef long device_t;

int nvmlInit_v2(void)
{
	return INIT;
}

#ifndef BARE
int nvmlShutdown(void)
{
	return 0;
}

int nvmlSystemGetDriverVersion(char *text, unsigned size)
{
	snprintf(text, size, VERSION);
	return 0;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
	*count = 1;
	return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device_t *device)
{
#ifdef LOST
	static int calls;

	if (calls++)
		return GPU_IS_LOST;
#endif
	*device = 1;
	return 0;
}

int nvmlDeviceGetUUID(device_t device, char *text, unsigned size)
{
	snprintf(text, size, "%s-%ld", device < 10 ? "GPU" : "MIG", device);
	return 0;
}

int nvmlDeviceGetName(device_t device, char *text, unsigned size)
{
	snprintf(text, size, "Fake");
	return 0;
}

int nvmlDeviceGetMemoryInfo(device_t device, u64 memory[3])
{
	memcpy(memory, (u64[]){1000, 350, 650}, sizeof(u64[3]));
	return device == 12 ? NO_PERMISSION : 0;
}

/* The processes end at the first with no bytes and no PID. */
static int list(const struct process *processes, unsigned *count, char *entries, size_t size)
{
	unsigned room = *count;

	for (*count = 0; processes[*count].pid || processes[*count].bytes;)
		++*count;
	if (*count > room)
		return INSUFFICIENT_SIZE;
	memset(entries, 0xff, *count * size);
	for (unsigned i = 0; i < *count; i++)
		memcpy(entries + i * size, &processes[i], sizeof(*processes));
	return 0;
}

#ifdef CONTAINER
static const struct process compute[] = {{7, -1}, {8, 0}, {0, 50}, {}};
#else
static const struct process compute[] = {{8, 200}, {7, 100}, {9, 30}, {}};
#endif

int nvmlDeviceGetComputeRunningProcesses(device_t device, unsigned *count, char *entries)
{
	return list(compute, count, entries, 16);
}

#ifndef OLD
int nvmlDeviceGetMemoryInfo_v2(device_t device, u64 memory[5])
{
	memcpy(memory + 1, (u64[]){1000, 50, 350, 600}, sizeof(u64[4]));
#ifdef WRAPPED
	memory[4] = -50;
#endif
	return device == 12 ? NO_PERMISSION : 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(device_t device, unsigned *count, char *entries)
{
	return device == 12 ? NO_PERMISSION : list(compute, count, entries, 24 + PADDING);
}
#endif

#ifdef MPS
int nvmlDeviceGetGraphicsRunningProcesses_v3(device_t device, unsigned *count, char *entries)
{
	return list((struct process[]){{7, 100}, {5, 20}, {}}, count, entries, 24);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(device_t device, unsigned *count, char *entries)
{
	return list((struct process[]){{8, -1}, {11, 250}, {}}, count, entries, 24);
}
#endif

#ifdef MIG_SLOTS
int nvmlDeviceGetMigMode(device_t device, unsigned *now, unsigned *next)
{
	*now = *next = 1;
	return 0;
}

int nvmlDeviceGetMaxMigDeviceCount(device_t device, unsigned *count)
{
	*count = MIG_SLOTS;
	return 0;
}

int nvmlDeviceGetMigDeviceHandleByIndex(device_t device, unsigned slot, device_t *instance)
{
	*instance = 10 + slot;
	return slot == 1 ? NOT_FOUND : 0;
}

int nvmlDeviceGetGpuInstanceId(device_t device, unsigned *id)
{
	*id = device % 3; /* 10 and 13 share one */
	return 0;
}
#endif
#endif
