package tracer

import (
	"errors"
	"fmt"
	"os"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// resolveReadable is [Resolve] for a process whose memory is to be read, which takes no privileges if it is the user's own.
func resolveReadable(pid int) (int, error) {
	pid, err := Resolve(pid)
	if err != nil {
		return 0, err
	}
	memory, err := proc.Of(pid).OpenMemory()
	if errors.Is(err, os.ErrPermission) {
		status, _ := proc.Of(pid).Status()
		// A kernel without Yama has no scope.
		scope, _ := proc.PtraceScope()
		return 0, fmt.Errorf("process %d may not be read, %w", pid, whyDenied(os.Geteuid(), status.UID, scope))
	} else if err != nil {
		return 0, unreadable(pid, err)
	}
	return pid, memory.Close()
}

// whyDenied gives the cause and the cure, when one user may not read the memory of a process of another or the same.
func whyDenied(reader, owner, ptraceScope int) error {
	const nobodyMayTrace = 3
	switch {
	case ptraceScope == nobodyMayTrace:
		return errors.New("as kernel.yama.ptrace_scope is 3, which binds root too: boot the machine with a lower value")
	case reader == 0:
		return errors.New("though memphase runs as root: give it CAP_SYS_PTRACE, as with docker run --cap-add SYS_PTRACE")
	case reader != owner:
		return fmt.Errorf("as it is another user's: %w", ErrNeedsSudo)
	case ptraceScope > 0:
		return fmt.Errorf("as kernel.yama.ptrace_scope is %d: %w", ptraceScope, ErrNeedsSudo)
	default:
		return fmt.Errorf("as it has other groups or privileges than you, or has forbidden it: %w", ErrNeedsSudo)
	}
}

// unreadable words an error from reading a process or its libraries.
func unreadable(pid int, err error) error {
	switch replaced, isReplaced := errors.AsType[probe.ReplacedError](err); {
	case !tracee.WillExit(pid):
		return fmt.Errorf("process %d has ended: name one that is running", pid)
	case isReplaced:
		return fmt.Errorf("process %d has loaded a %s that is no longer at its path, so only root can read it: %w", pid, replaced.Name, ErrNeedsSudo)
	case errors.Is(err, os.ErrPermission):
		return fmt.Errorf("process %d may not be read (%w): %w", pid, err, ErrNeedsSudo)
	default:
		return fmt.Errorf("process %d cannot be read: %w", pid, err)
	}
}
