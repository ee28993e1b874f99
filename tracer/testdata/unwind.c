/* Allocates under stacks of several shapes. For each line of input, which names one, it replies
 * with the lines of this file that were on the stack, innermost first, as __LINE__ gives them.
 * As a library, it does the same under a callback to Python. */
#define _GNU_SOURCE
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define KEPT __attribute__((noinline, noclone))
/* Notes the line, and keeps the call from becoming a jump. */
#define CALL(call) (lines[depth++] = __LINE__, call, depth--)
#define RESERVE(size) mmap(0, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)

static volatile int lines[512], depth;
static void *volatile held;
static int use_malloc;

static KEPT void reply(void)
{
	for (int i = depth - 1; i >= 0; i--)
		printf("%d ", lines[i]);
	puts("");
	fflush(stdout);
}

KEPT void allocate(void)
{
	if (use_malloc)
		CALL((held = malloc(64 << 20), reply()));
	else
		CALL((held = RESERVE(64 << 20), reply()));
}

static inline __attribute__((always_inline)) void inlined(void)
{
	CALL(allocate());
}

KEPT void variable_frame(int size)
{
	held = alloca(size);
	CALL(inlined());
}

KEPT void realigned(int size)
{
	_Alignas(64) char aligned[64], sized[size];
	held = aligned;
	held = sized;
	CALL(variable_frame(size));
}

KEPT void recurse(int levels)
{
	char room[300];
	held = room;
	if (levels)
		CALL(recurse(levels - 1));
	else
		CALL(allocate());
}

static int compare(const void *a, const void *b)
{
	CALL(allocate());
	return 0;
}

static void *in_thread(void *unused)
{
	CALL(realigned(100));
	return 0;
}

KEPT void call_back(void (*function)(void))
{
	CALL(function());
}

KEPT void from_library(const char *path)
{
	void *library = dlopen(path, RTLD_NOW);
	void (*plugin)(void (*)(void)) = dlsym(library, "plugin");
	unlink(path);
	CALL(plugin(allocate));
	getchar();
	dlclose(library);
}

#ifdef PLUGIN
/* Each build has a function of another name and frame at the same address. */
KEPT void PLUGIN(void (*function)(void))
{
	char room[ROOM];
	held = room;
	function();
	held = 0;
}

void plugin(void (*function)(void))
{
	PLUGIN(function);
	held = 0;
}
#endif

int main(void)
{
	char line[4096];
	pthread_t thread;
	printf("%d\n", getpid());
	fflush(stdout);
	while (scanf("%4095s", line) == 1 && getchar() == '\n') {
		if (!strcmp(line, "malloc"))
			use_malloc = 1;
		else if (!strcmp(line, "left"))
			CALL(realigned(40));
		else if (!strcmp(line, "right"))
			CALL(realigned(40));
		else if (!strcmp(line, "deep"))
			CALL(recurse(200));
		else if (!strcmp(line, "libc"))
			CALL(qsort(line, 2, 1, compare));
		else if (!strcmp(line, "thread"))
			pthread_create(&thread, 0, in_thread, 0), pthread_join(thread, 0);
		else
			CALL(from_library(line));
	}
}
