package tracer

import (
	"bytes"
	"errors"
	"fmt"
	"os"

	"github.com/prometheus/procfs"
)

// Resolve returns the process that a PID or thread id belongs to, or the
// reason why it cannot be traced.
func Resolve(pid int) (int, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return 0, fmt.Errorf("no process has PID %d: look it up with ps, in the PID namespace where memphase runs", pid)
	}
	status, statusErr := proc.NewStatus()
	stat, statErr := proc.Stat()
	if err := errors.Join(statusErr, statErr); err != nil {
		return 0, fmt.Errorf("read process %d: %w", pid, err)
	}
	const kernelThread = 0x00200000
	switch {
	case !alive(status.TGID):
		return 0, fmt.Errorf("process %d has ended: name one that is running", pid)
	case stat.Flags&kernelThread != 0:
		return 0, fmt.Errorf("PID %d is a kernel thread: name a process of the job", pid)
	case status.TGID == os.Getpid():
		return 0, fmt.Errorf("PID %d is memphase itself: name a process of the job", pid)
	}
	return status.TGID, nil
}

func statOf(pid int) (procfs.ProcStat, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStat{}, err
	}
	return proc.Stat()
}

func statusOf(pid int) (procfs.ProcStatus, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return procfs.ProcStatus{}, err
	}
	return proc.NewStatus()
}

// parentOf returns zero for a process that has ended.
func parentOf(pid int) int {
	stat, _ := statOf(pid)
	return stat.PPID
}

// isForked reports whether a process has not called exec since it was forked.
func isForked(pid int) bool {
	const forkNoExec = 0x40
	stat, _ := statOf(pid)
	return stat.Flags&forkNoExec != 0
}

func exiting(pid int) bool {
	const flag = 0x4
	stat, err := statOf(pid)
	return err != nil || stat.Flags&flag != 0
}

func alive(pid int) bool {
	stat, err := statOf(pid)
	return err == nil && (stat.State != "Z" && stat.State != "X" || stat.NumThreads > 1)
}

func childrenByParent() map[int][]int {
	children := make(map[int][]int)
	procs, _ := procfs.AllProcs() // Whatever was listed is the best that is known.
	for _, proc := range procs {
		if stat, err := proc.Stat(); err == nil && stat.State != "Z" {
			children[stat.PPID] = append(children[stat.PPID], proc.PID)
		}
	}
	return children
}

// underSeccomp errs towards yes.
func underSeccomp(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	return err != nil || bytes.Contains(status, []byte("\nSeccomp:\t2"))
}

// openMemory opens the memory of a process for reading, which does not stop it.
// process_vm_readv would make the process copy the pages that it shares with its forks.
func openMemory(pid int) (*os.File, error) {
	return os.Open(fmt.Sprintf("/proc/%d/mem", pid))
}
