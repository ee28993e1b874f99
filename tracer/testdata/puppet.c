/* Makes the calls that it is told to: one line in, one number out, or -errno.
 * A line is a command and its arguments, which are numbers or else strings.
 * "@3" is the address of scratch word 3, and "=text" that of the text.
 * It maps nothing of its own accord after its first reply, which is its PID. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define MAX_WORDS 10

static long scratch[16];

static long run(char **words);

static long checked(long result)
{
	return result == -1 ? -errno : result;
}

/* Passes by the C library, as allocators and other languages' runtimes do. */
static long raw_syscall(const long *a)
{
#ifdef __aarch64__
	register long number asm("x8") = a[0], result asm("x0") = a[1], x1 asm("x1") = a[2];
	register long x2 asm("x2") = a[3], x3 asm("x3") = a[4], x4 asm("x4") = a[5],
			 x5 asm("x5") = a[6];

	asm volatile("svc 0"
		     : "+r"(result)
		     : "r"(number), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
		     : "memory");
#else
	register long r10 asm("r10") = a[4], r8 asm("r8") = a[5], r9 asm("r9") = a[6];
	long result;

	asm volatile("syscall"
		     : "=a"(result)
		     : "a"(a[0]), "D"(a[1]), "S"(a[2]), "d"(a[3]), "r"(r10), "r"(r8), "r"(r9)
		     : "rcx", "r11", "memory");
#endif
	return result;
}

/* Calls cudaMalloc or the like. A failure leaves the last address in place. */
static long device_alloc(const char *function, size_t size)
{
	static long address;
	int (*allocate)(long *, size_t) = dlsym(RTLD_DEFAULT, function);
	int error = allocate(&address, size);

	return error ? -error : address;
}

static long device_free(const char *function, long address)
{
	int (*release)(long) = dlsym(RTLD_DEFAULT, function);

	return -release(address);
}

/* Calls any function whose arguments fit in registers. */
static long call(const char *name, const long *a)
{
	long (*function)(long, long, long, long, long, long) = dlsym(RTLD_DEFAULT, name);

	return function ? function(a[0], a[1], a[2], a[3], a[4], a[5]) : -ENOSYS;
}

/* The handle, which is in the scratch words from 8, goes by value. */
static long ipc_open(const char *name)
{
	struct handle {
		long words[8];
	} handle;
	int (*open_handle)(long *, struct handle, int) = dlsym(RTLD_DEFAULT, name);

	memcpy(&handle, scratch + 8, sizeof(handle));
	return -open_handle(scratch, handle, 1);
}

/* Chains the blocks, so that they are written to, and returns the last. */
static long leak(long count, size_t size)
{
	void *last = NULL;

	while (count--) {
		void **block = malloc(size);

		if (!block)
			return -ENOMEM;
		*block = last;
		last = block;
	}
	return (long)last;
}

static long free_chain(void **last)
{
	for (void **earlier; last; last = earlier) {
		earlier = *last;
		free(last);
	}
	return 0;
}

static void *idle(void *unused)
{
	pause();
	return NULL;
}

/* The child replies with its PID and takes over. Once it has ended, the parent
 * replies with its status. */
static long fork_and_wait(void)
{
	int status;
	pid_t child = fork();

	if (!child)
		return getpid();
	return child < 0 || waitpid(child, &status, 0) < 0 ? -errno : status;
}

static struct {
	sem_t asked, answered;
	char **words;
	long result;
} errand;

static void *run_errands(void *unused)
{
	while (!sem_wait(&errand.asked)) {
		errand.result = run(errand.words);
		sem_post(&errand.answered);
	}
	return NULL;
}

static long on_second_thread(char **words)
{
	errand.words = words;
	sem_post(&errand.asked);
	sem_wait(&errand.answered);
	return errand.result;
}

static long argument(const char *word)
{
	if (*word == '@')
		return (long)&scratch[atoi(word + 1)];
	return *word == '=' ? (long)(word + 1) : strtol(word, NULL, 0);
}

static long run(char **words)
{
	long a[MAX_WORDS] = {0};

	for (int i = 1; words[i]; i++)
		a[i - 1] = argument(words[i]);

#define COMMAND(name, result)                                                                      \
	if (!strcmp(words[0], name))                                                               \
	return result

	COMMAND("mmap", checked((long)mmap((void *)a[0], a[1], a[2], a[3], a[4], 0)));
	COMMAND("munmap", checked(munmap((void *)a[0], a[1])));
	COMMAND("mremap", checked((long)mremap((void *)a[0], a[1], a[2], a[3], a[4])));
	COMMAND("syscall", raw_syscall(a));
	COMMAND("open", checked(open(words[1], a[1], 0600)));
	COMMAND("shm_open", checked(shm_open(words[1], a[1], 0600)));
	COMMAND("shm_unlink", checked(shm_unlink(words[1])));
	COMMAND("memfd_create", checked(memfd_create(words[1], 0)));
	COMMAND("ftruncate", checked(ftruncate(a[0], a[1])));
	COMMAND("close", checked(close(a[0])));
	COMMAND("dlopen", dlopen(words[1], RTLD_NOW | RTLD_GLOBAL) ? 0 : -ENOENT);
	COMMAND("device_alloc", device_alloc(words[1], a[1]));
	COMMAND("device_free", device_free(words[1], a[1]));
	COMMAND("call", call(words[1], a + 1));
	COMMAND("call_int", checked((int)call(words[1], a + 1)));
	COMMAND("cuda", -(long)(unsigned int)call(words[1], a + 1));
	COMMAND("ipc_open", ipc_open(words[1]));
	COMMAND("peek", scratch[a[0]]);
	COMMAND("poke", (scratch[a[0]] = a[1], 0));
	COMMAND("leak", leak(a[0], a[1]));
	COMMAND("free_chain", free_chain((void **)a[0]));
	COMMAND("new_thread", -pthread_create(&(pthread_t){0}, NULL, idle, NULL));
	COMMAND("thread", on_second_thread(words + 1));
	COMMAND("fork", fork_and_wait());
	COMMAND("exec", checked(execv(words[1], words + 1)));
	COMMAND("exit", (exit(a[0]), 0));
	return -ENOSYS;
}

/* dprintf would call malloc. */
static void reply(long number)
{
	char text[32];

	if (write(STDOUT_FILENO, text, snprintf(text, sizeof(text), "%ld\n", number)) < 0)
		exit(1);
}

int main(void)
{
	char line[4096];
	pthread_t thread;

	sem_init(&errand.asked, 0, 0);
	sem_init(&errand.answered, 0, 0);
	if (pthread_create(&thread, NULL, run_errands, NULL))
		return 1;

	reply(getpid());
	while (fgets(line, sizeof(line), stdin)) {
		char *words[MAX_WORDS + 1] = {strtok(line, " \n")};

		for (int i = 1; i < MAX_WORDS; i++)
			words[i] = strtok(NULL, " \n");
		reply(run(words));
	}
	return 0;
}
