#pragma once

#include <stdint.h>

/* The name under which memphase only opens a file, and exits. */
#define REOPEN_NAME "memphase-reopen"

/* The descriptors that it is given. */
enum {
	REOPEN_FILE = 3,
	REOPEN_NAMESPACE,
	REOPEN_SOCKET
};
#define REOPEN_PATH "/proc/self/fd/3"

/* Its one message, which comes with a descriptor if it has succeeded. */
struct reopened {
	uint64_t device, inode;
	int64_t size, written;
};
