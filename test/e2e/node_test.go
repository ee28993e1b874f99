package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// newCgroup makes a cgroup with one more inside it.
func newCgroup(t *testing.T) (outer, inner string) {
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if exists(filepath.Join(mount, "cgroup.controllers")) {
			outer = filepath.Join(mount, fmt.Sprintf("memphase-test-%d", os.Getpid()))
		}
	}
	inner = filepath.Join(outer, "inner")
	if outer == "" || os.MkdirAll(inner, 0o755) != nil {
		testenv.Missing(t, "cannot make a cgroup under /sys/fs/cgroup")
	}
	t.Cleanup(func() {
		check(t, os.Remove(inner))
		check(t, os.Remove(outer))
	})
	return outer, inner
}

func TestNode(t *testing.T) {
	testenv.NeedRoot(t)
	outer, inner := newCgroup(t)
	enter := func(cgroup string, p *process) {
		check(t, os.WriteFile(filepath.Join(cgroup, "cgroup.procs"), []byte(p.pid()), 0))
	}
	paused := func(variant string) *process {
		p := plainJob(t, "native.py", "mmap", variant).start(t, "1")
		p.awaitOutput("paused")
		return p
	}
	early, late, outsider := paused("fixed"), paused("leaky"), paused("leaky")
	enter(outer, early)
	enter(outer, start(t, exec.Command("cat")))

	folder, ready := filepath.Join(t.TempDir(), "recordings"), filepath.Join(t.TempDir(), "ready")
	node := start(t, command(t, nil, "node", "--cgroup", outer, "-o", folder, "--ready-file", ready))
	node.await("it was ready", func() bool { return exists(ready) })
	recordings := func(pid string) []string {
		paths, err := filepath.Glob(filepath.Join(folder, "*-"+pid+".db"))
		check(t, err)
		return paths
	}
	enter(inner, late)
	node.await("it found the late job", func() bool { return recordings(late.pid()) != nil })

	for _, job := range []*process{early, late, outsider} {
		job.resume()
		job.wantStatus(0)
	}
	// A job's verdict does not wait for the node's end.
	node.awaitOutput("born   exchange")
	node.signal(os.Interrupt)
	node.wantStatus(0)

	if all := recordings("*"); len(all) != 2 {
		t.Fatalf("want a recording of each of the two jobs in the cgroup, got %v", all)
	}
	if r := readReport(t, recordings(early.pid())...); len(r.Findings) != 0 || r.main(t).Steps < 15 {
		t.Errorf("the healthy job reads as %+v", r)
	}
	if r := readReport(t, recordings(late.pid())...); len(r.Findings) != 1 || fmt.Sprint(r.Findings[0].PID) != late.pid() {
		t.Errorf("the leaking job reads as %+v", r)
	}
}
