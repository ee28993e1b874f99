// Package e2e_test uses the memphase binary as a user does, on real jobs.
package e2e_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
)

// patience bounds a wait for something that is sure to happen.
const patience = 3 * time.Minute

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "memphase-e2e")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)

	testenv.UnsetOTel()
	binary = filepath.Join(dir, "memphase")
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-w", "-o", binary, "../../cmd/memphase")
	if out, err := build.CombinedOutput(); err != nil {
		panic(fmt.Sprintf("build memphase: %v\n%s", err, out))
	}
	m.Run()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A process is killed at the end of its test, if it has not ended by then.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdin          *os.File
	stdout, stderr testenv.Buffer
	done           chan struct{}
}

func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	p := &process{t: t, cmd: cmd, done: make(chan struct{})}
	stdin, ours, err := os.Pipe()
	check(t, err)
	defer stdin.Close()
	p.stdin, cmd.Stdin, cmd.Stdout, cmd.Stderr = ours, stdin, &p.stdout, &p.stderr
	// A child that it leaves behind must not hold up the test.
	cmd.WaitDelay = 5 * time.Second
	check(t, cmd.Start())
	go func() {
		defer close(p.done)
		_ = cmd.Wait()
	}()
	t.Cleanup(func() {
		// Jobs end when their input does.
		_ = p.stdin.Close()
		_ = cmd.Process.Kill()
		<-p.done
		if t.Failed() {
			t.Logf("%s: %s\nstdout:\n%.400s\nstderr:\n%s", cmd, cmd.ProcessState, &p.stdout, &p.stderr)
		}
	})
	return p
}

// command prepares memphase to run in a new folder.
func command(t *testing.T, env []string, args ...string) *exec.Cmd {
	cmd := exec.Command(binary, args...)
	cmd.Dir, cmd.Env = t.TempDir(), append(os.Environ(), env...)
	return cmd
}

// memphase runs a command to its end.
func memphase(t *testing.T, args ...string) *process {
	t.Helper()
	p := start(t, command(t, nil, args...))
	p.wait()
	return p
}

func (p *process) pid() string { return fmt.Sprint(p.cmd.Process.Pid) }

func (p *process) signal(signal os.Signal) {
	p.t.Helper()
	check(p.t, p.cmd.Process.Signal(signal))
}

// wait returns the exit status, or -1 for a death by signal.
func (p *process) wait() int {
	p.t.Helper()
	select {
	case <-p.done:
	case <-time.After(patience):
		p.t.Fatalf("%s does not end", p.cmd)
	}
	return p.cmd.ProcessState.ExitCode()
}

func (p *process) wantStatus(want int) *process {
	p.t.Helper()
	if got := p.wait(); got != want {
		p.t.Fatalf("%s exited with %d, want %d", p.cmd, got, want)
	}
	return p
}

// await waits for a condition that only a living process can bring about.
func (p *process) await(what string, met func() bool) {
	p.t.Helper()
	deadline := time.After(patience)
	for !met() {
		select {
		case <-p.done:
			if !met() {
				p.t.Fatalf("%s ended before %s", p.cmd, what)
			}
		case <-deadline:
			p.t.Fatalf("%s: gave up waiting for %s", p.cmd, what)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (p *process) awaitOutput(text string) {
	p.t.Helper()
	p.await("it wrote "+text, func() bool { return strings.Contains(p.stdout.String()+p.stderr.String(), text) })
}

func (p *process) lastLine() string {
	out := strings.TrimSpace(p.stdout.String())
	return out[strings.LastIndex(out, "\n")+1:]
}

// resume lets a job go on from a pause.
func (p *process) resume() {
	p.t.Helper()
	_, err := p.stdin.WriteString("\n")
	check(p.t, err)
}

// setenv sets variables, given as NAME=value, for all that a test starts.
func setenv(t *testing.T, variables ...string) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, os.ErrNotExist)
}

func wantText(t *testing.T, text fmt.Stringer, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text.String(), want) {
			t.Errorf("no %q in:\n%s", want, text)
		}
	}
}

// leftForLong reports whether a case is one of some that only the long tests have.
func leftForLong(name string, repeats ...string) bool {
	return !long && slices.Contains(repeats, name)
}
