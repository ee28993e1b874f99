package tracer_test

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

// testChildNamespace traces a job in a container from outside.
func testChildNamespace(t *testing.T, tr *trace) {
	cmd := exec.CommandContext(t.Context(), puppetPath(t))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID}
	p := start(t, cmd)
	if inner := p.do("syscall", unix.SYS_GETPID); inner != 1 {
		t.Fatalf("the target has PID %d in its namespace", inner)
	}
	p.do("dlopen", smallDriver(t))

	tr.attach(p).mmap(7 * page)
	tr.expect(p.pid, record.Mmap, 7*page)
	p.do("device_alloc", "cuMemAlloc_v2", 3*mib)
	tr.expect(p.pid, record.CUDADriver, 3*mib)

	p.do("fork")
	p.mmap(2 * page)
	child := onlyChild(t, p.pid)
	tr.expect(child, record.Mmap, 2*page)
	expectParent(t, tr.find(child), tr.find(p.pid))
}

// confined reports whether the test is in a PID namespace of its own. If it is
// not, it is run again in one.
func confined(t *testing.T) bool {
	testenv.NeedRoot(t)
	const inside = "MEMPHASE_TEST_INSIDE_NAMESPACE"
	if os.Getenv(inside) != "" {
		check(t, unix.Mount("proc", "/proc", "proc", 0, ""))
		return true
	}
	self, err := os.Executable()
	check(t, err)
	cmd := exec.CommandContext(t.Context(), self, "-test.v", "-test.run", "^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), inside+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID, Unshareflags: unix.CLONE_NEWNS}
	cmd.Stdout = t.Output()
	cmd.Stderr = cmd.Stdout
	check(t, cmd.Run())
	return false
}

// TestProbeFromNamespace runs the tracer in a container, where PIDs are not the
// kernel's own. The verifier only sees the code for that when it is needed.
func TestProbeFromNamespace(t *testing.T) {
	if !confined(t) {
		return
	}
	tr := newTrace(t, tracer.Options{})
	t.Run("fork", func(t *testing.T) { testFork(t, tr.in(t)) })
	t.Run("exec", func(t *testing.T) { testExec(t, tr.in(t)) })
	t.Run("nested", func(t *testing.T) { testChildNamespace(t, tr.in(t)) })
	t.Run("reused PID", func(t *testing.T) { testReusedPID(t, tr.in(t)) })
	t.Run("watch", func(t *testing.T) { testWatch(t, tr.in(t)) })
}

// onlyChild returns the PID that a process's child has in this namespace.
func onlyChild(t *testing.T, parent int) int {
	procs, err := procfs.AllProcs()
	check(t, err)
	for _, proc := range procs {
		if stat, err := proc.Stat(); err == nil && stat.PPID == parent {
			return proc.PID
		}
	}
	t.Fatalf("process %d has no child", parent)
	return 0
}
