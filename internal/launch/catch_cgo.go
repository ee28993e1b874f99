package launch

// The Go runtime hides who sent a signal, and which signals were ignored before
// it installed its handlers. C can see both.

/*
#include <errno.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <unistd.h>

static bool ignored[NSIG];
static int sink;

__attribute__((constructor)) static void note_ignored(void)
{
	struct sigaction action;

	for (int sig = 1; sig < NSIG; sig++)
		ignored[sig] = !sigaction(sig, NULL, &action) && action.sa_handler == SIG_IGN;
}

static bool was_ignored(int sig)
{
	return ignored[sig];
}

static void report(int sig, siginfo_t *info, void *context)
{
	int32_t message[] = { sig, info->si_code, info->si_pid };
	int saved = errno;

	(void)!write(sink, message, sizeof(message));
	errno = saved;
}

static void report_to(int fd, int sig)
{
	struct sigaction action = {
		.sa_sigaction = report,
		.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART,
	};

	sink = fd;
	sigaction(sig, &action, NULL);
}
*/
import "C"

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"
)

func ignoredAtStart(sig unix.Signal) bool {
	return bool(C.was_ignored(C.int(sig)))
}

// A catcher receives signals through a pipe that their handler writes to.
type catcher struct {
	source *os.File
	sink   int
}

func newCatcher() (*catcher, error) {
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, err
	}
	return &catcher{os.NewFile(uintptr(fds[0]), "signals"), fds[1]}, nil
}

func (c *catcher) catch(sig unix.Signal) {
	C.report_to(C.int(c.sink), C.int(sig))
}

func (c *catcher) deliveries(yield func(delivery) bool) {
	var m struct{ Signal, Code, Sender int32 }
	for binary.Read(c.source, binary.NativeEndian, &m) == nil {
		sig := unix.Signal(m.Signal)
		// An alarm is the kernel's too, but is meant for one process.
		terminal := m.Code == C.SI_KERNEL && sig != unix.SIGALRM
		if !yield(delivery{sig, terminal, int(m.Sender)}) {
			return
		}
	}
}
