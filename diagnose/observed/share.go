package observed

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/memphase/memphase/record"
)

// A Share is one process's part of a GPU or a cgroup.
type Share struct {
	PID int
	// Name is only for showing. A process can change its name, and is "untraced" until it is traced.
	Name string
	// Bytes may be record.Unknown.
	Bytes int64
}

// Shares have each PID once, in order.
type Shares []Share

// Of returns the bytes of a process, and whether it is listed.
func (all Shares) Of(pid int) (bytes int64, listed bool) {
	i, found := slices.BinarySearchFunc(all, pid, func(s Share, pid int) int { return cmp.Compare(s.PID, pid) })
	if !found {
		return 0, false
	}
	return all[i].Bytes, true
}

// SplitLines parts the lines of a reading, or the users of a limit, into the processes and the rest.
// Recordings name a process as [record.ProcessLine] does, and this is the only place that reads such a name.
func SplitLines(lines record.Amounts) (processes Shares, rest record.Amounts) {
	rest = lines
	for line, bytes := range lines {
		pid, name, ok := parseProcessLine(line)
		if !ok {
			continue
		}
		if processes == nil {
			rest = maps.Clone(lines)
		}
		delete(rest, line)
		processes = append(processes, Share{pid, name, bytes})
	}
	// A process that is listed under two names has the same memory under both, at different times.
	slices.SortFunc(processes, func(a, b Share) int {
		return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name))
	})
	return slices.CompactFunc(processes, func(a, b Share) bool { return a.PID == b.PID }), rest
}

func parseProcessLine(line string) (pid int, name string, ok bool) {
	line, isProcess := strings.CutPrefix(line, "pid ")
	if !isProcess {
		return 0, "", false
	}
	number, name, opened := strings.Cut(line, " (")
	name, closed := strings.CutSuffix(name, ")")
	pid, err := strconv.Atoi(number)
	return pid, name, opened && closed && err == nil
}
