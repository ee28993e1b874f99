package accuracy_test

import (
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

	"github.com/prometheus/procfs"

	"github.com/memphase/memphase/internal/testenv"
)

// patience bounds a wait for something that is sure to happen.
const patience = 15 * time.Minute

// A sandbox has a network with only loopback, a /dev/shm and a TMPDIR of its own.
// Whatever runs in it is killed at the end of the test.
type sandbox struct {
	t *testing.T
	// dir is where its processes run, and where their output goes.
	dir string
	// enter is the command that a program's own follows.
	enter []string
	env   []string
}

func newSandbox(t *testing.T, dir string) *sandbox {
	// Ray's sockets need a short path, and files in a /tmp that is a tmpfs would count as shared memory.
	temporary, err := os.MkdirTemp("/var/tmp", "job") //nolint:usetesting // See above.
	check(t, err)
	t.Cleanup(func() { check(t, os.RemoveAll(temporary)) })

	// This process keeps the namespaces, until its input ends.
	const setup = `"$0" link set lo up && mount -t tmpfs -o size=1g,mode=1777 tmpfs /dev/shm && echo ready && exec cat`
	keeper := exec.Command(testenv.Program(t, "unshare"), "--net", "--mount", "sh", "-c", setup, testenv.Program(t, "ip"))
	_, err = keeper.StdinPipe()
	check(t, err)
	p := start(t, keeper, filepath.Join(t.TempDir(), "keeper"))
	if !p.await(p.ready) {
		testenv.Missing(t, "cannot make namespaces: %s", p.stderr())
	}
	t.Cleanup(func() { killNeighbours(t, keeper.Process.Pid) })

	return &sandbox{
		t: t, dir: dir,
		enter: []string{testenv.Program(t, "nsenter"), "--target", p.pid(), "--net", "--mount", "env", "--chdir", dir},
		env:   append(os.Environ(), "TMPDIR="+temporary, "PYTHONDONTWRITEBYTECODE=1", "PYTHONUNBUFFERED=1"),
	}
}

// start starts a program, whose output goes to NAME.stdout and NAME.stderr.
func (s *sandbox) start(name string, env, argv []string) *process {
	cmd := exec.Command(s.enter[0], slices.Concat(s.enter[1:], argv)...)
	cmd.Env = slices.Concat(s.env, env)
	return start(s.t, cmd, filepath.Join(s.dir, name))
}

// killNeighbours ends the other processes in the keeper's network namespace. That
// finds Ray's too, which leave their process group and overwrite their environment.
func killNeighbours(t *testing.T, keeper int) {
	network := func(pid int) string {
		link, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/net", pid)) // It may have ended since.
		return link
	}
	theirs := network(keeper)
	if theirs == "" || theirs == network(os.Getpid()) {
		t.Fatal("the sandbox has lost its namespaces")
	}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		all, err := procfs.AllProcs()
		check(t, err)
		left := slices.DeleteFunc(all, func(p procfs.Proc) bool { return p.PID == keeper || network(p.PID) != theirs })
		if len(left) == 0 {
			return
		}
		for _, p := range left {
			_ = syscall.Kill(p.PID, syscall.SIGKILL)
		}
	}
	t.Error("the job's processes do not end")
}

// A process writes to files, as a child that it leaves behind would keep a pipe open.
// It leads a process group, which keeps a Ctrl-C from it.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	output string
	done   chan struct{}
}

func start(t *testing.T, cmd *exec.Cmd, output string) *process {
	stdout, err := os.Create(output + ".stdout")
	check(t, err)
	defer stdout.Close()
	stderr, err := os.Create(output + ".stderr")
	check(t, err)
	defer stderr.Close()
	cmd.Stdout, cmd.Stderr = stdout, stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	check(t, cmd.Start())

	p := &process{t, cmd, output, make(chan struct{})}
	go func() {
		defer close(p.done)
		_ = cmd.Wait() // The status tells.
	}()
	t.Cleanup(p.kill)
	return p
}

func (p *process) pid() string    { return strconv.Itoa(p.cmd.Process.Pid) }
func (p *process) stdout() string { return p.read(".stdout") }
func (p *process) stderr() string { return p.read(".stderr") }

func (p *process) read(stream string) string {
	text, err := os.ReadFile(p.output + stream)
	check(p.t, err)
	return string(text)
}

func (p *process) ready() bool { return strings.Contains("\n"+p.stdout(), "\nready") }

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // It may have ended.
	<-p.done
}

func (p *process) endsWithin(limit time.Duration) bool {
	select {
	case <-p.done:
		return true
	case <-interrupted.Done():
		p.t.Fatal("interrupted")
	case <-time.After(limit):
	}
	return false
}

// wait returns the exit status, or -1 for a death by signal.
func (p *process) wait() int {
	if !p.endsWithin(patience) {
		p.t.Fatalf("%s does not end:\n%s", p.cmd, p.stderr())
	}
	return p.cmd.ProcessState.ExitCode()
}

// await reports whether a condition was met before the process ended.
func (p *process) await(met func() bool) bool {
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); {
		if p.endsWithin(20*time.Millisecond) || met() {
			return met()
		}
	}
	return false
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
