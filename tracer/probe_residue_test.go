package tracer_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/tracer"
)

// visibleState returns, as lines, what a process can find out about itself and did not bring about.
func visibleState(t *testing.T, pid int) (lines []string) {
	// These follow from its use of memory and of the CPU.
	moving := regexp.MustCompile(`^(Vm|Rss|State|SigQ|(non)?voluntary_ctxt)`)
	for _, name := range []string{"maps", "status", "limits", "environ", "cgroup", "oom_score_adj", "personality", "mountinfo"} {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, name))
		check(t, err)
		lines = append(lines, slices.DeleteFunc(strings.Split(string(text), "\n"), moving.MatchString)...)
	}
	descriptors, err := os.ReadDir(fmt.Sprintf("/proc/%d/fd", pid))
	check(t, err)
	return append(lines, fmt.Sprint(len(descriptors), " descriptors"))
}

// docs/limits.md lists the ways in which a traced job differs. This looks for one that it lacks.
func TestProbeLeavesOnlyTheKernelsPage(t *testing.T) {
	p, driver := startPuppet(t), smallDriver(t)
	p.do("dlopen", driver)
	work := func() {
		p.do("device_free", "cuMemFree_v2", p.do("device_alloc", "cuMemAlloc_v2", mib))
		p.free(p.do("call", "valloc", 100))
	}
	work()
	before := visibleState(t, p.pid)

	tr := newTrace(t, tracer.Options{Live: true})
	tr.watchHeap(tr.attach(p), 1)
	await(t, "the window was open", func() bool { return testenv.PatchedFiles(t, p.pid, libc) != nil })
	work()
	check(t, tr.close())

	after := slices.DeleteFunc(visibleState(t, p.pid), func(line string) bool { return strings.HasSuffix(line, "[uprobes]") })
	if !slices.Equal(after, before) {
		t.Errorf("the process had\n%s\nand now has\n%s", strings.Join(before, "\n"), strings.Join(after, "\n"))
	}
	if patched := testenv.PatchedFiles(t, p.pid, "lib"); patched != nil {
		t.Errorf("breakpoints are left in %v", patched)
	}
}
