package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
)

// A machine is a cgroup, with PID, mount, cgroup and host name namespaces. A
// memphase node in it sees nothing else.
type machine struct {
	t      *testing.T
	cgroup *os.File
	init   *process
	// folder is for recordings, and all users can get to it.
	folder string
}

func newMachine(t *testing.T, name string) *machine {
	testenv.NeedRoot(t)
	_, path := newCgroup(t)
	cgroup, err := os.Open(path)
	check(t, err)
	t.Cleanup(func() { check(t, cgroup.Close()) })
	m := &machine{t: t, cgroup: cgroup, folder: filepath.Join(publicDir(t), "recordings")}

	// LLVM's OpenMP names a file in /dev/shm by its PID. If machines shared that
	// folder, one of two jobs that start together could die of SIGBUS.
	const boot = `mount -t proc proc /proc && mount -t tmpfs tmpfs /dev/shm &&
		echo "$0" >/proc/sys/kernel/hostname && echo up && read -r _`
	cmd := exec.Command("sh", "-c", boot, name)
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS, Unshareflags: syscall.CLONE_NEWNS | syscall.CLONE_NEWCGROUP,
		UseCgroupFD: true, CgroupFD: int(cgroup.Fd()),
	}
	m.init = start(t, cmd)
	m.init.awaitOutput("up")
	return m
}

func publicDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "memphase-public") //nolint:usetesting // The parent of t.TempDir is private.
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(dir)) })
	check(t, os.Chmod(dir, 0o755))
	return dir
}

// start runs a command on the machine. It may begin with options of nsenter.
func (m *machine) start(env []string, argv ...string) *process {
	cmd := exec.Command(testenv.Program(m.t, "nsenter"), slices.Concat([]string{"-t", m.init.pid(), "-p", "-m", "-u", "-C"}, argv)...)
	cmd.Env = append(os.Environ(), env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(m.cgroup.Fd())}
	p := start(m.t, cmd)
	// With its first process go all others, which would hold up the test's end.
	m.t.Cleanup(func() { _ = m.init.cmd.Process.Kill() })
	return p
}

// node starts memphase node, and returns once it is ready.
func (m *machine) node(env []string, flags ...string) *process {
	m.t.Helper()
	ready := filepath.Join(m.t.TempDir(), "ready")
	p := m.start(env, slices.Concat([]string{binary, "node", "-o", m.folder, "--ready-file", ready}, flags)...)
	p.await("it was ready", func() bool { return exists(ready) })
	return p
}

// pidOf returns the PID, outside the machine, of a command that was started on it.
func (m *machine) pidOf(p *process) int {
	m.t.Helper()
	children, err := os.ReadFile(fmt.Sprintf("/proc/%s/task/%[1]s/children", p.pid()))
	check(m.t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(string(children)))
	check(m.t, err)
	return pid
}

// stop sends a signal to a command, which nsenter would not pass on, and waits for its end.
func (m *machine) stop(p *process, signal syscall.Signal) *process {
	m.t.Helper()
	check(m.t, syscall.Kill(m.pidOf(p), signal))
	p.wait()
	return p
}

func (m *machine) recordings() []string {
	paths, err := filepath.Glob(filepath.Join(m.folder, "*.db"))
	check(m.t, err)
	return paths
}

// newCgroup makes a cgroup with one more inside it.
func newCgroup(t *testing.T) (outer, inner string) {
	for _, mount := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/unified"} {
		if exists(filepath.Join(mount, "cgroup.controllers")) {
			outer, _ = os.MkdirTemp(mount, "memphase-test-")
		}
	}
	inner = filepath.Join(outer, "inner")
	if outer == "" || os.Mkdir(inner, 0o755) != nil {
		testenv.Missing(t, "cannot make a cgroup under /sys/fs/cgroup")
	}
	t.Cleanup(func() {
		for _, group := range []string{inner, outer} {
			check(t, removeCgroup(group))
		}
	})
	return outer, inner
}

// removeCgroup waits for processes that have been killed to leave.
func removeCgroup(path string) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		if err := os.Remove(path); !errors.Is(err, syscall.EBUSY) || time.Now().After(deadline) {
			return err
		}
	}
}
