package identity

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"

	"github.com/prometheus/procfs"
)

// Nothing here returns an error. A process can end at any moment, and what
// cannot be read of it is simply not known.

func procPath(pid int, name string) string {
	return "/proc/" + strconv.Itoa(pid) + "/" + name
}

func readProc(pid int, name string, limit int64) []byte {
	return readStart(procPath(pid, name), limit)
}

func readStart(path string, limit int64) []byte {
	file, err := os.Open(path)
	if err != nil {
		return nil
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, limit))
	return data
}

func link(pid int, name string) string {
	target, _ := os.Readlink(procPath(pid, name))
	return target
}

func commandLine(pid int) []string {
	line := strings.TrimRight(string(readProc(pid, "cmdline", pageSize)), "\x00")
	if line == "" {
		return nil
	}
	return strings.Split(line, "\x00")
}

func isPython(pid int) bool {
	return strings.HasPrefix(path.Base(link(pid, "exe")), "python")
}

func statOf(pid int) (stat procfs.ProcStat) {
	if proc, err := procfs.NewProc(pid); err == nil {
		stat, _ = proc.Stat()
	}
	return stat
}

// A status is a part of /proc/PID/status.
type status struct {
	uid int
	// pids are those in each PID namespace, from the tracer's inwards.
	pids []int
}

func statusOf(pid int) (s status, ok bool) {
	// A user may be in thousands of groups, which come before the PIDs.
	for line := range strings.Lines(string(readProc(pid, "status", 1<<20))) {
		switch name, values, _ := strings.Cut(line, ":\t"); name {
		case "Uid":
			realUser, _, _ := strings.Cut(values, "\t")
			s.uid, ok = number(realUser)
		case "NSpid":
			for field := range strings.FieldsSeq(values) {
				n, _ := number(field)
				s.pids = append(s.pids, n)
			}
		}
	}
	return s, ok && len(s.pids) > 0
}

func number(text string) (int, bool) {
	n, err := strconv.ParseUint(text, 10, 32)
	if err != nil {
		return 0, false
	}
	return int(n), true
}

var bootID = sync.OnceValue(func() []byte { return readStart("/proc/sys/kernel/random/boot_id", 64) })

// localToken names something on this machine in a way that no other machine
// shares. A host name would not do, as the tracer may have that of its container.
func localToken(parts ...any) string {
	return fmt.Sprintf("%.5x", sha256.Sum256(fmt.Appendln(nil, bootID(), parts)))
}
