package proc

import (
	"errors"
	"os"
	"strconv"
	"strings"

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

func readInt(path string) (int, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}
