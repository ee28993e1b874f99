// A FUSE mount admits only a process that has all the IDs of its user, or one
// that is in its user namespace. A thread of memphase with those IDs could be
// signalled by the user, and a process with threads cannot change its namespace.
// So a second process opens the file, before the Go runtime has started in it.

#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "reopen.h"

static int drop_capabilities(void)
{
	struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
	struct __user_cap_data_struct none[2] = {};

	return syscall(SYS_capset, &header, none);
}

/* The IDs are a user, a group, and the other groups. */
static int become(int count, char **ids)
{
	uid_t uid = strtoul(ids[0], NULL, 10);
	gid_t groups[count];

	for (int i = 1; i < count; i++)
		groups[i] = strtoul(ids[i], NULL, 10);
	/* Capabilities that came with the file are not for whoever runs it like this. */
	if (getauxval(AT_SECURE) && drop_capabilities())
		return -1;
	if (uid != getuid() && setgroups(count - 2, groups + 2))
		return -1;
	if (setresgid(groups[1], groups[1], groups[1]) || setresuid(uid, uid, uid))
		return -1;
	return drop_capabilities();
}

static int reopen(struct reopened *reply)
{
	struct stat stat;

	if (fstat(REOPEN_FILE, &stat))
		return -1;
	/* Merely to open a device can set it going. */
	if (!S_ISREG(stat.st_mode)) {
		errno = ENODEV;
		return -1;
	}
	reply->device = stat.st_dev;
	reply->inode = stat.st_ino;
	reply->size = stat.st_size;
	reply->written = stat.st_mtim.tv_sec * 1000000000LL + stat.st_mtim.tv_nsec;
	return open(REOPEN_PATH, O_RDONLY | O_NONBLOCK);
}

static void send_reply(struct reopened *reply, int file)
{
	union {
		struct cmsghdr header;
		char bytes[CMSG_SPACE(sizeof(file))];
	} rights = {.header = {CMSG_LEN(sizeof(file)), SOL_SOCKET, SCM_RIGHTS}};
	struct iovec data = {reply, sizeof(*reply)};
	struct msghdr message = {.msg_iov = &data, .msg_iovlen = 1};

	if (file >= 0) {
		memcpy(CMSG_DATA(&rights.header), &file, sizeof(file));
		message.msg_control = &rights;
		message.msg_controllen = sizeof(rights);
	}
	sendmsg(REOPEN_SOCKET, &message, MSG_NOSIGNAL);
}

__attribute__((constructor)) static void serve_reopen(int argc, char **argv)
{
	struct reopened reply = {};
	int file = -1;

	if (argc < 3 || strcmp(argv[0], REOPEN_NAME))
		return;
	if (!become(argc - 1, argv + 1)) {
		file = reopen(&reply);
		/* Only the namespace's owner can enter it. */
		if (file < 0 && errno == EACCES && !setns(REOPEN_NAMESPACE, CLONE_NEWUSER) &&
		    !drop_capabilities())
			file = reopen(&reply);
	}
	send_reply(&reply, file);
	_exit(0);
}
