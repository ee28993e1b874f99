package proc

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
)

// MachineMemory returns the bytes of memory that the machine has, and how many could be had without swapping.
func MachineMemory() (total, available int64, err error) {
	fs, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, 0, err
	}
	info, err := fs.Meminfo()
	if err != nil {
		return 0, 0, err
	}
	if info.MemTotalBytes == nil || info.MemAvailableBytes == nil {
		return 0, 0, errors.New("meminfo lacks MemTotal or MemAvailable")
	}
	return int64(*info.MemTotalBytes), int64(*info.MemAvailableBytes), nil
}

// BootID returns a line of text that is unique to this boot of this machine, and the same in all its containers.
func BootID() ([]byte, error) { return os.ReadFile("/proc/sys/kernel/random/boot_id") }

// PerfEventParanoid returns the sysctl kernel.perf_event_paranoid.
func PerfEventParanoid() (int, error) { return readInt("/proc/sys/kernel/perf_event_paranoid") }

// PtraceScope returns the sysctl kernel.yama.ptrace_scope, which also limits who may read the memory of a process.
func PtraceScope() (int, error) { return readInt("/proc/sys/kernel/yama/ptrace_scope") }

const oomScoreAdj = "/proc/self/oom_score_adj"

// OOMScoreAdj returns how much the OOM killer prefers this process, from -1000 (never) to 1000 (first).
func OOMScoreAdj() (int, error) { return readInt(oomScoreAdj) }

// SetOOMScoreAdj sets OOMScoreAdj. Any process may raise its own; to lower it can take CAP_SYS_RESOURCE.
func SetOOMScoreAdj(score int) error {
	return os.WriteFile(oomScoreAdj, []byte(strconv.Itoa(score)), 0)
}

// SetTimerSlack lets the kernel wake the threads of this process late by some time, and those that they start. It takes CAP_SYS_NICE.
func SetTimerSlack(slack time.Duration) (err error) {
	for _, thread := range Threads(os.Getpid()) {
		err = errors.Join(err, os.WriteFile(Of(thread).Path("timerslack_ns"), strconv.AppendInt(nil, slack.Nanoseconds(), 10), 0))
	}
	return err
}

func readInt(path string) (int, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}

// CheckOwn returns an error unless /proc is that of this process's PID namespace. In another's, a PID names some other process.
func CheckOwn() error {
	if status, err := Self().Status(); err != nil || len(status.NamespacePIDs) > 1 {
		return errors.New("/proc is not that of memphase's PID namespace: mount a new one, as with unshare --mount-proc, or run memphase on the host")
	}
	return nil
}

// MonotonicOffset returns by how much this process's time namespace puts CLOCK_MONOTONIC ahead of the kernel's.
func MonotonicOffset() time.Duration {
	text, _ := os.ReadFile("/proc/self/timens_offsets") // A kernel without the file has no such namespaces.
	var seconds, nanoseconds time.Duration
	_, _ = fmt.Sscanf(string(text), "monotonic %d %d", &seconds, &nanoseconds)
	return seconds*time.Second + nanoseconds
}
