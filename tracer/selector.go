package tracer

import (
	"cmp"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A Selector picks processes. They must meet one of each kind of condition
// that is set. If none is, it picks those that have loaded CUDA or PyTorch.
type Selector struct {
	// Cgroups, with the groups below them.
	Cgroups []Cgroup
	// Matches are tried on the command line, whose arguments are joined by spaces.
	Matches []*regexp.Regexp
	// Users are real user IDs.
	Users []int
	// All picks every process that meets the conditions, but puts no probe into
	// one until it loads CUDA or PyTorch.
	All bool
	// Caller is the memphase that the user started, if this one traces for it. It is never picked.
	Caller int
}

// String says in words which processes are picked.
func (s *Selector) String() string {
	if s.byLibrary() {
		return "the processes that load CUDA or PyTorch"
	}
	words := "all processes" + anyOf(" in ", s.Cgroups) + anyOf(" of user ", s.Users) + anyOf(" that match ", s.Matches)
	if s.All {
		words += ", in full once they load CUDA or PyTorch"
	}
	return words
}

func anyOf[T any](lead string, choices []T) (words string) {
	for _, choice := range choices {
		words, lead = fmt.Sprintf("%s%s%v", words, lead, choice), " or "
	}
	return words
}

// byLibrary reports whether the selector is the default one.
func (s *Selector) byLibrary() bool {
	return s.Cgroups == nil && s.Matches == nil && s.Users == nil && !s.All
}

// Picked returns the processes that the selector picks just now.
func (s *Selector) Picked() []int {
	return s.pickedBut(nil)
}

func (s *Selector) pickedBut(known map[int]bool) []int {
	return slices.DeleteFunc(s.candidates(), func(pid int) bool { return known[pid] || !traceable(pid) || !s.picksInTime(pid) })
}

// selections guards the reads that decide whether a process is picked.
var selections stall.Guard

// picksInTime passes over a process that hangs with its mmap lock, as whatever
// reads its mappings or command line hangs too.
func (s *Selector) picksInTime(pid int) bool {
	picked, _ := stall.Try(&selections, pid, 2*tracee.QuickReadLimit, func() bool { return s.picks(pid) })
	return picked
}

// candidates lists the processes that meet the condition on cgroups.
func (s *Selector) candidates() (pids []int) {
	for _, group := range s.Cgroups {
		pids = append(pids, group.PIDs()...)
	}
	if s.Cgroups == nil {
		return proc.PIDs()
	}
	return pids
}

// picks tries the other conditions.
func (s *Selector) picks(pid int) bool {
	if pid == s.Caller {
		return false
	}
	if s.byLibrary() {
		return hasFramework(pid)
	}
	if s.Users != nil {
		if status, err := proc.Of(pid).Status(); err != nil || !slices.Contains(s.Users, status.UID) {
			return false
		}
	}
	if s.Matches == nil {
		return true
	}
	arguments, err := proc.Of(pid).CommandLine(proc.NoLimit)
	line := strings.Join(arguments, " ")
	matches := slices.ContainsFunc(s.Matches, func(m *regexp.Regexp) bool { return m.MatchString(line) })
	// The pattern is on the command line of the sudo or shell that started memphase.
	return err == nil && matches && !s.startedMemphase(pid)
}

func (s *Selector) startedMemphase(pid int) bool {
	for ancestor := cmp.Or(s.Caller, os.Getppid()); ancestor != 0; ancestor = tracee.ParentOf(ancestor) {
		if ancestor == pid {
			return true
		}
	}
	return false
}

// framework matches what bpf/new_process.h announces.
var framework = regexp.MustCompile(`^lib(c10|cuda)`)

func hasFramework(pid int) (found bool) {
	mappings, err := proc.Of(pid).OpenMaps()
	if err != nil {
		return false
	}
	defer mappings.Close()
	_ = mappings.Each(func(m proc.Mapping) bool { // A process that has ended has no more.
		found = framework.MatchString(path.Base(m.Path))
		return !found
	})
	return found
}

func isFramework(lib *probe.Library) bool {
	return framework.MatchString(lib.Name)
}
