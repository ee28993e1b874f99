package trap

import (
	"fmt"
	"io"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// An Outcome is what became of a confined process whose function has returned.
type Outcome int

// The outcomes. The first two are its exit statuses.
const (
	Survived Outcome = iota
	// Unprobed is a probe that was accepted, and did not fire.
	Unprobed
	Killed
)

// onlyExit is a filter that kills for any other system call.
var onlyExit = [...]unix.SockFilter{
	{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
	{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_EXIT_GROUP, Jf: 1},
	{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_KILL_PROCESS},
}

// A trial is what the child needs, all made before the fork.
type trial struct {
	// start is a pipe, whose end tells the child to go on.
	start    [2]int
	filter   unix.SockFprog
	usual    uintptr
	trespass bool
}

// UnderSeccomp forks a child, has probe put a return probe on a function of it, and lets it call that
// under a filter. If trespass is set, the child then makes a forbidden call by itself.
func UnderSeccomp(trespass bool, probe func(pid int, function uintptr) (io.Closer, error)) (Outcome, error) {
	usual, function := returnAddress()
	t := &trial{filter: unix.SockFprog{Len: uint16(len(onlyExit)), Filter: &onlyExit[0]}, usual: usual, trespass: trespass}
	if err := unix.Pipe2(t.start[:], unix.O_CLOEXEC); err != nil {
		return 0, err
	}
	pid, err := t.fork()
	_ = unix.Close(t.start[0])
	var link io.Closer
	if err == nil {
		link, err = probe(pid, function)
	}
	_ = unix.Close(t.start[1])
	if pid <= 0 {
		return 0, err
	}

	var status unix.WaitStatus
	_, waitErr := unix.Wait4(pid, &status, 0, nil)
	for waitErr == unix.EINTR {
		_, waitErr = unix.Wait4(pid, &status, 0, nil)
	}
	if err != nil {
		return 0, err
	}
	// This takes a tenth of a second.
	go link.Close()
	switch {
	case waitErr != nil:
		return 0, waitErr
	case status.Signaled() && status.Signal() == unix.SIGSYS:
		return Killed, nil
	case status.Exited() && status.ExitStatus() <= int(Unprobed):
		return Outcome(status.ExitStatus()), nil
	}
	return 0, fmt.Errorf("the trial ended with status %#x", status)
}

// fork keeps signals from the child, which has Go's handlers but not its runtime.
func (t *trial) fork() (pid int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	all, before := unix.Sigset_t{Val: [16]uint64{^uint64(0)}}, unix.Sigset_t{}
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &all, &before); err != nil {
		return 0, err
	}
	child, errno := t.forkAndRun()
	if err := unix.PthreadSigmask(unix.SIG_SETMASK, &before, nil); err != nil || errno == 0 {
		return int(child), err
	}
	return 0, errno
}

// The child must not grow its stack, allocate or be preempted.
//
//go:nosplit
//go:norace
func (t *trial) forkAndRun() (uintptr, syscall.Errno) {
	pid, _, errno := syscall.RawSyscall(unix.SYS_CLONE, uintptr(unix.SIGCHLD), 0, 0)
	if pid != 0 || errno != 0 {
		return pid, errno
	}
	var unused byte
	_, _, _ = syscall.RawSyscall(unix.SYS_CLOSE, uintptr(t.start[1]), 0, 0)
	_, _, _ = syscall.RawSyscall(unix.SYS_READ, uintptr(t.start[0]), uintptr(unsafe.Pointer(&unused)), 1)
	// Its death must leave no core file.
	_, _, _ = syscall.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_DUMPABLE, 0, 0)
	_, _, _ = syscall.RawSyscall6(unix.SYS_PRCTL, unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0, 0)
	outcome := Unprobed
	if _, _, errno := syscall.RawSyscall(unix.SYS_PRCTL, unix.PR_SET_SECCOMP, unix.SECCOMP_MODE_FILTER, uintptr(unsafe.Pointer(&t.filter))); errno == 0 {
		if seen, _ := returnAddress(); seen != t.usual {
			outcome = Survived
		}
		if t.trespass {
			_, _, _ = syscall.RawSyscall(unix.SYS_GETPID, 0, 0, 0)
		}
	}
	for {
		_, _, _ = syscall.RawSyscall(unix.SYS_EXIT_GROUP, uintptr(outcome), 0, 0)
	}
}

// returnAddress calls a function, and returns where that was going to return to.
func returnAddress() (seen, function uintptr)
