package tracee

import (
	"errors"
	"io/fs"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/proc"
)

// Gone reports whether an error only says that the process has ended.
func Gone(err error) bool {
	return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ESRCH)
}

// Exiting reports whether a thread has begun to exit, or is gone.
func Exiting(pid int) bool {
	stat, err := proc.Of(pid).Stat()
	return err != nil || stat.Exiting()
}

// WillExit reports whether the kernel has yet to announce the end of a process.
// A large process stays in /proc for seconds after the announcement.
func WillExit(pid int) bool {
	return !Exiting(pid) || slices.ContainsFunc(proc.Threads(pid), func(thread int) bool { return !Exiting(thread) })
}

// ParentOf returns the PID of a process's parent, or zero if the process has ended.
func ParentOf(pid int) int {
	stat, _ := proc.Of(pid).Stat()
	return stat.Parent
}

// Mappings returns the mappings of a process, and the path that its program has among them. It can hang.
func Mappings(pid int) (mappings []proc.Mapping, executable string, err error) {
	p := proc.Of(pid)
	mappings, err = p.Mappings()
	executable, _ = p.Executable() // A process that has none has no mappings either.
	return mappings, executable, err
}

// CPUTime returns how long all threads of a process have run, or zero if it has ended.
func CPUTime(pid int) time.Duration {
	// This is the kernel's MAKE_PROCESS_CPUCLOCK, for the scheduler's clock.
	const schedulerClock = 2
	var spent unix.Timespec
	_ = unix.ClockGettime(int32(^pid<<3|schedulerClock), &spent)
	return time.Duration(spent.Nano())
}
