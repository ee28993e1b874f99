package tracer

import (
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// Resolve returns the process that a PID or thread id belongs to, or the
// reason why it cannot be traced.
func Resolve(pid int) (int, error) {
	if err := proc.CheckOwn(); err != nil {
		return 0, err
	}
	p := proc.Of(pid)
	if _, err := os.Stat(p.Path("")); err != nil {
		return 0, fmt.Errorf("no process has PID %d: look it up with ps, in the PID namespace where memphase runs", pid)
	}
	status, statusErr := p.Status()
	stat, statErr := p.Stat()
	if err := errors.Join(statusErr, statErr); err != nil {
		return 0, fmt.Errorf("read process %d: %w", pid, err)
	}
	switch {
	case !proc.Of(status.TGID).Alive() || !tracee.WillExit(status.TGID):
		return 0, fmt.Errorf("process %d has ended: name one that is running", pid)
	case stat.KernelThread():
		return 0, fmt.Errorf("PID %d is a kernel thread: name a process of the job", pid)
	case status.TGID == os.Getpid():
		return 0, fmt.Errorf("PID %d is memphase itself: name a process of the job", pid)
	}
	return status.TGID, nil
}

// commOf returns the kernel's short name for a process, which can be read even if the process hangs.
func commOf(pid int) string {
	stat, _ := proc.Of(pid).Stat()
	return stat.Comm
}

// traceable is false for kernel threads, processes that are ending, and memphase.
func traceable(pid int) bool {
	stat, err := proc.Of(pid).Stat()
	return err == nil && !stat.KernelThread() && pid != os.Getpid() && tracee.WillExit(pid)
}

// Born returns when a process was forked, or the zero time if it has ended.
func Born(pid int) time.Time {
	stat, err := proc.Of(pid).Stat()
	if err != nil {
		return time.Time{}
	}
	return time.Now().Add(stat.Started() - time.Duration(kernel.ReadClock(unix.CLOCK_BOOTTIME)))
}
