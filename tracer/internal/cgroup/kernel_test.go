package cgroup

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
)

const mib = 1 << 20

func set(t *testing.T, dir, name, value string) {
	t.Helper()
	must(t, os.WriteFile(filepath.Join(dir, name), []byte(value), 0o644))
}

// newGroups makes a group with a limit, and in it one without.
func newGroups(t *testing.T, limit int) (outer, inner string) {
	own, err := Of(os.Getpid())
	if err != nil {
		testenv.Missing(t, "%v", err)
	}
	base, limitFile := own.dir, "memory.limit_in_bytes"
	if own.v2 { // where only the root may have both processes and controlled children
		base, limitFile = own.mount, "memory.max"
		if err := os.WriteFile(filepath.Join(base, "cgroup.subtree_control"), []byte("+memory"), 0o644); err != nil {
			testenv.Missing(t, "enable the memory controller: %v", err)
		}
	}
	outer, err = os.MkdirTemp(base, "memphase-test-")
	if err != nil {
		testenv.Missing(t, "make a cgroup: %v", err)
	}
	t.Cleanup(func() { must(t, os.Remove(outer)) })
	set(t, outer, limitFile, strconv.Itoa(limit))
	if own.v2 {
		set(t, outer, "cgroup.subtree_control", "+memory")
	}
	inner = filepath.Join(outer, "inner")
	must(t, os.Mkdir(inner, 0o755))
	t.Cleanup(func() { must(t, os.Remove(inner)) })
	return outer, inner
}

// hold starts a process in a group, where it takes 32 MiB of anonymous and 16 of shared memory.
func hold(t *testing.T, dir string) Group {
	cmd := exec.Command(testenv.CompileC(t, "testdata/hold.c"))
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	t.Cleanup(func() {
		_ = in.Close()
		must(t, cmd.Wait())
	})
	set(t, dir, "cgroup.procs", strconv.Itoa(cmd.Process.Pid))
	_, err = io.WriteString(in, "\n")
	must(t, err)
	_, err = out.Read(make([]byte, 1))
	must(t, err)

	g, err := Of(cmd.Process.Pid)
	must(t, err)
	shown, err := os.ReadFile(fmt.Sprintf("/proc/%d/cgroup", cmd.Process.Pid))
	must(t, err)
	if g.dir != dir || !strings.Contains(string(shown), ":"+g.Path+"\n") {
		t.Errorf("got %+v for a process in %s, which shows\n%s", g, dir, shown)
	}
	return g
}

// settled waits for a group's parts to add up. The kernel may bring them up to
// date only every few seconds, though the total is current.
func settled(t *testing.T, g Group) Usage {
	for deadline := time.Now().Add(30 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		u, err := g.Read()
		must(t, err)
		if u.Total-(u.Anon+u.Shmem+u.FileCache+u.Kernel) < 2*mib || time.Now().After(deadline) {
			return u
		}
	}
}

func TestProbeUsage(t *testing.T) {
	testenv.NeedRoot(t)
	const limit = 256 * mib
	outerDir, innerDir := newGroups(t, limit)
	inner := hold(t, innerDir)
	if second := hold(t, innerDir); second != inner {
		t.Errorf("one group is both %+v and %+v", inner, second)
	}
	outer := inner
	outer.dir = outerDir

	for _, g := range []Group{inner, outer} {
		u := settled(t, g)
		t.Logf("v2 %v: %+v", g.v2, u)
		if u.Limit != limit || u.Processes != 2 || u.Kernel == 0 {
			t.Errorf("got %+v, want a limit of %d, 2 processes and some kernel memory", u, limit)
		}
		// The kernel counts in batches of 64 pages for each CPU.
		near := func(what string, got, want int64) {
			if max(got-want, want-got) > 4*mib {
				t.Errorf("%s is %d, want about %d", what, got, want)
			}
		}
		near("Anon", u.Anon, 64*mib)
		near("Shmem", u.Shmem, 32*mib)
		near("FileCache", u.FileCache, 0)
		near("the sum", u.Anon+u.Shmem+u.FileCache+u.Kernel, u.Total)
	}
}
