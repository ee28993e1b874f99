/*
 * As much of NVML as memphase and PyTorch use. Like the real one, it ignores
 * CUDA_VISIBLE_DEVICES. Only with STANDIN_STATE does it know what is in use.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "../settings.h"
#include "../state/claims.h"
#include "../stub.h"

/* What the driver keeps for itself, on top of the capacity that CUDA reports. */
#define RESERVED ((size_t)256 << 20)

enum result {
	SUCCESS = 0,
	UNINITIALIZED = 1,
	INVALID_ARGUMENT = 2,
	UNAVAILABLE = 3,
	NO_PERMISSION = 4,
	INSUFFICIENT_SIZE = 7,
	DRIVER_NOT_LOADED = 9,
	VERSION_MISMATCH = 25
};

struct memory_v1 {
	unsigned long long total, free, used;
};

struct memory_v2 {
	unsigned int version;
	unsigned long long total, reserved, free, used;
};

struct process_v1 {
	unsigned int pid;
	unsigned long long used;
};

struct process_v2 {
	struct process_v1 v1;
	unsigned int gpu_instance, compute_instance;
};

/* A handle points into this. */
static char devices[MAX_DEVICES];

static int copy_text(char *to, unsigned int size, const char *text)
{
	if (strlen(text) >= size)
		return INSUFFICIENT_SIZE;
	strcpy(to, text);
	return SUCCESS;
}

const char *nvmlErrorString(int result)
{
	return result ? "error in the NVML stand-in" : "Success";
}

int nvmlSystemGetDriverVersion(char *version, unsigned int size)
{
	return copy_text(version, size, "575.57.08");
}

int nvmlSystemGetCudaDriverVersion_v2(int *version)
{
	*version = DRIVER_VERSION;
	return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned int *count)
{
	*count = bus_count();
	return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned int index, char **device)
{
	if (index >= bus_count())
		return INVALID_ARGUMENT;
	*device = &devices[index];
	return SUCCESS;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *id, char **device)
{
	unsigned int bus;

	if (sscanf(id, "%*x:%x", &bus) != 1)
		return INVALID_ARGUMENT;
	return nvmlDeviceGetHandleByIndex_v2(bus, device);
}

int nvmlDeviceGetName(char *device, char *name, unsigned int size)
{
	return copy_text(name, size, DEVICE_NAME);
}

int nvmlDeviceGetUUID(char *device, char *text, unsigned int size)
{
	char uuid[UUID_SIZE];

	format_uuid(uuid, device - devices);
	return copy_text(text, size, uuid);
}

int nvmlDeviceGetMemoryInfo(char *device, struct memory_v1 *memory)
{
	if (!state_folder())
		return NO_PERMISSION;
	if (is_unified())
		return UNAVAILABLE;
	memory->total = device_capacity() + RESERVED;
	memory->used = claims_total(device - devices) + RESERVED;
	memory->free = memory->total - memory->used;
	return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(char *device, struct memory_v2 *memory)
{
	struct memory_v1 v1;

	if (memory->version != (2 << 24 | sizeof(*memory)))
		return VERSION_MISMATCH;

	int result = nvmlDeviceGetMemoryInfo(device, &v1);

	if (result == SUCCESS)
		*memory = (struct memory_v2){memory->version, v1.total, RESERVED, v1.free,
					     v1.used - RESERVED};
	return result;
}

/* Leaves out the processes that the caller's PID namespace cannot see. */
static int list_processes(char *device, unsigned int *count, char *entries, size_t entry_size)
{
	struct claim claims[MAX_CLAIMS];
	int claimed = state_folder() ? claims_list(device - devices, claims) : 0;
	unsigned int room = *count;

	*count = 0;
	for (int i = 0; i < claimed; i++) {
		struct process_v2 process = {{claims[i].pid, claims[i].size}, -1, -1};

		if (claims[i].pid <= 0)
			continue;
		if (*count < room)
			memcpy(entries + *count * entry_size, &process, entry_size);
		++*count;
	}
	return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}

int nvmlDeviceGetComputeRunningProcesses(char *device, unsigned int *count, void *processes)
{
	return list_processes(device, count, processes, sizeof(struct process_v1));
}

int nvmlDeviceGetComputeRunningProcesses_v3(char *device, unsigned int *count, void *processes)
{
	return list_processes(device, count, processes, sizeof(struct process_v2));
}

/* Like the real one, has the driver's device open for as long as it has a client. */
static atomic_int clients;
static int device_file = -1;

int nvmlInit_v2(void)
{
	char path[PATH_MAX];

	if (!state_folder())
		return SUCCESS;
	snprintf(path, sizeof(path), "%s/no-driver", state_folder());
	if (!access(path, F_OK))
		return DRIVER_NOT_LOADED;
	snprintf(path, sizeof(path), "%s/nvidiactl", state_folder());
	if (!clients++)
		device_file = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0444);
	return SUCCESS;
}

int nvmlInit(void)
{
	return nvmlInit_v2();
}

int nvmlShutdown(void)
{
	if (!state_folder())
		return SUCCESS;
	if (!clients)
		return UNINITIALIZED;
	if (!--clients)
		close(device_file);
	return SUCCESS;
}

__attribute__((destructor)) static void unload(void)
{
	claims_close();
}

UNSUPPORTED(nvmlDeviceGetGpuFabricInfoV)
UNSUPPORTED(nvmlDeviceGetNvLinkRemoteDeviceType)
UNSUPPORTED(nvmlDeviceGetNvLinkRemotePciInfo_v2)
