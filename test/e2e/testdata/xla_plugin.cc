// Stands in for XLA's plugin for CUDA, whose allocator has a function of this name.
#include <cstddef>

extern "C" {
int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(unsigned long long *address, size_t size);
}

namespace tsl
{
struct BFCAllocator {
	static bool Extend(size_t size);
};

bool BFCAllocator::Extend(size_t size)
{
	unsigned long long address;
	return !cuMemAlloc_v2(&address, size);
}
} // namespace tsl

extern "C" __attribute__((visibility("default"))) int preallocate(size_t size)
{
	void *context;
	return cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
	       !tsl::BFCAllocator::Extend(size);
}
