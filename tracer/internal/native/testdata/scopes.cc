// Inlined functions in each kind of scope. gcc mangles no name for the local ones.
#include <cstdlib>

#define INLINE inline __attribute__((always_inline))

void *volatile sink;

namespace store
{
template <typename T> struct Pool {
	static INLINE T *take(int count)
	{
		return static_cast<T *>(sink = malloc(count * sizeof(T)));
	}
};

namespace
{
struct Local {
	INLINE void fill(int count)
	{
		sink = Pool<float>::take(count) + 1;
	}
};
} // namespace

static INLINE void prepare(int count)
{
	Local().fill(count);
	sink = nullptr;
}

template <typename T> __attribute__((noipa)) T grow(T count)
{
	auto twice = [&]() __attribute__((always_inline)) { prepare(2 * count); };
	twice();
	return count;
}
} // namespace store

int main(int argc, char **)
{
	return store::grow(argc) != argc;
}
