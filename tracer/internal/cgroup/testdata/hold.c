// Takes memory when a byte arrives, answers, and holds it until its input ends.
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static void take(size_t size, int flags)
{
	memset(mmap(NULL, size, PROT_READ | PROT_WRITE, flags | MAP_ANONYMOUS, -1, 0), 1, size);
}

int main(void)
{
	char byte;

	if (read(0, &byte, 1) != 1)
		return 1;
	take(32 << 20, MAP_PRIVATE);
	take(16 << 20, MAP_SHARED);
	return write(1, &byte, 1) != 1 || read(0, &byte, 1) != 0;
}
