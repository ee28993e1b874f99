// Frames of each kind that gcc makes, and calls that it inlines.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *volatile sink;

static inline __attribute__((always_inline)) void innermost(int size)
{
	sink = malloc(size);
}

static inline __attribute__((always_inline)) void middle(int size)
{
	for (int i = 0; i < size; i++)
		innermost(i);
}

__attribute__((noinline, cold)) void complain(int size)
{
	fprintf(stderr, "bad size %d\n", size);
}

// The unlikely branch becomes outer.cold.
__attribute__((noinline)) int outer(int size)
{
	if (size > 1000) {
		complain(size);
		abort();
	}
	middle(size);
	return size;
}

// An array of variable size needs a frame pointer.
__attribute__((noinline)) void variable(int size)
{
	char bytes[size];
	sink = memset(bytes, 1, size);
	outer(size);
}

__attribute__((noipa)) void many(long a, long b, long c, long d, long e, long f, long on_stack)
{
	outer(a + b + c + d + e + f + on_stack);
}

// An aligned variable as well, and an argument on the stack, make gcc realign it.
__attribute__((noinline)) void realigned(int size)
{
	_Alignas(64) char aligned[64];
	char bytes[size];
	sink = aligned;
	sink = bytes;
	many(1, 2, 3, 4, 5, 6, size);
}

// The linker drops this with --gc-sections, and its DWARF then lies over other code.
void unused(int size)
{
	middle(size);
	__asm__ volatile(".skip 16384, 0x90");
	middle(size);
}

// This has no unwind table, and its last byte is outside its symbol.
__asm__(".pushsection .text.bare, \"axR\"\n"
	".globl bare\n"
	".type bare, @function\n"
	"bare: ret\n"
	".size bare, 1\n"
	"int3\n"
	".popsection");

int main(int argc, char **argv)
{
	variable(argc);
	realigned(argc);
	return outer(argc) != argc;
}
