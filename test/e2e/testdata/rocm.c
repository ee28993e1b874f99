/* Stands for libc10_hip. Its allocator reports to the real libc10, and has no memory. */
#include <stddef.h>
#include <stdint.h>

struct device {
	int8_t type, index;
};

enum {
	HIP = 6
};

void report_usage(size_t address, int64_t size, size_t allocated, size_t reserved,
		  struct device) __asm__("_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE");

static size_t allocated, reserved;

size_t allocate(int64_t size)
{
	static size_t next = 1UL << 40;
	size_t address = next;

	next += size;
	allocated += size;
	if (allocated > reserved)
		reserved = allocated;
	report_usage(address, size, allocated, reserved, (struct device){HIP, 1});
	return address;
}

void release(size_t address, int64_t size)
{
	allocated -= size;
	report_usage(address, -size, allocated, reserved, (struct device){HIP, 1});
}
