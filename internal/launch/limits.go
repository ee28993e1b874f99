package launch

import (
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// limits are the inherited settings that sudo and pam_limits reset.
type limits struct {
	umask   int
	rlimits []unix.Rlimit // by resource
}

// limitsOf reads a process's limits. prlimit would need CAP_SYS_RESOURCE.
func limitsOf(pid int) (*limits, error) {
	status, err := readStatus(pid)
	if err != nil {
		return nil, err
	}
	umask, err := strconv.ParseInt(status["Umask"], 8, 0)
	if err != nil {
		return nil, fmt.Errorf("umask of process %d: %w", pid, err)
	}
	table, err := os.ReadFile(fmt.Sprintf("/proc/%d/limits", pid))
	if err != nil {
		return nil, err
	}

	l := &limits{umask: int(umask)}
	for line := range strings.Lines(string(table)) {
		var values []uint64
		for field := range strings.FieldsSeq(line) {
			if field == "unlimited" {
				values = append(values, unix.RLIM_INFINITY)
			} else if n, err := strconv.ParseUint(field, 10, 64); err == nil {
				values = append(values, n)
			}
		}
		if len(values) == 2 {
			l.rlimits = append(l.rlimits, unix.Rlimit{Cur: values[0], Max: values[1]})
		}
	}
	return l, nil
}

// adopt gives this process the limits, for a child to inherit, and returns the
// ones that it had. Without CAP_SYS_RESOURCE no hard limit can be raised.
func (l *limits) adopt() *limits {
	old := &limits{unix.Umask(l.umask), make([]unix.Rlimit, len(l.rlimits))}
	for resource, limit := range l.rlimits {
		had := &old.rlimits[resource]
		_ = unix.Getrlimit(resource, had)
		if unix.Prlimit(0, resource, &limit, nil) != nil {
			_ = unix.Prlimit(0, resource, &unix.Rlimit{Cur: min(limit.Cur, had.Max), Max: had.Max}, nil)
		}
	}
	return old
}
