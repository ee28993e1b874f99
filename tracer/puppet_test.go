package tracer_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/testenv"
)

const (
	mib = 1 << 20

	readWrite = unix.PROT_READ | unix.PROT_WRITE
	anonymous = unix.MAP_PRIVATE | unix.MAP_ANONYMOUS
)

var page = int64(os.Getpagesize())

// A puppet is a process that answers each line with one line, and does nothing
// in between. Its first line is its PID.
type puppet struct {
	t   *testing.T
	cmd *exec.Cmd
	in  io.WriteCloser
	out *bufio.Reader
	pid int
}

func puppetPath(t *testing.T) string {
	return testenv.CompileC(t, "testdata/puppet.c", "-Wall", "-Werror", "-pthread", "-ldl", "-lrt")
}

// startPuppet starts testdata/puppet.c.
func startPuppet(t *testing.T) *puppet {
	return start(t, exec.CommandContext(t.Context(), puppetPath(t)))
}

func start(t *testing.T, cmd *exec.Cmd) *puppet {
	t.Helper()
	cmd.Stderr = os.Stderr
	in, err := cmd.StdinPipe()
	check(t, err)
	out, err := cmd.StdoutPipe()
	check(t, err)
	check(t, cmd.Start())
	// Wait closes the pipes, which ends any children too.
	t.Cleanup(func() { _ = cmd.Wait() })

	p := &puppet{t: t, cmd: cmd, in: in, out: bufio.NewReader(out), pid: cmd.Process.Pid}
	p.number()
	return p
}

func (p *puppet) send(words ...any) {
	p.t.Helper()
	_, err := fmt.Fprintln(p.in, words...)
	check(p.t, err)
}

func (p *puppet) line() string {
	p.t.Helper()
	line, err := p.out.ReadString('\n')
	if err != nil {
		p.t.Fatalf("no reply from process %d: %v", p.pid, err)
	}
	return strings.TrimSpace(line)
}

func (p *puppet) number() int64 {
	p.t.Helper()
	n, err := strconv.ParseInt(p.line(), 10, 64)
	check(p.t, err)
	return n
}

// do runs a command that must succeed.
func (p *puppet) do(words ...any) int64 {
	p.t.Helper()
	p.send(words...)
	result := p.number()
	if result < 0 {
		p.t.Fatalf("%v: error %d", words, -result)
	}
	return result
}

// fail runs a command that must fail.
func (p *puppet) fail(words ...any) {
	p.t.Helper()
	p.send(words...)
	if result := p.number(); result >= 0 {
		p.t.Fatalf("%v = %d, want an error", words, result)
	}
}

// mmap maps anonymous memory.
func (p *puppet) mmap(size int64) int64 {
	p.t.Helper()
	return p.do("mmap", 0, size, readWrite, anonymous, -1)
}

// touch makes memory resident.
func (p *puppet) touch(address, size int64) {
	p.t.Helper()
	p.do("call", "memset", address, 1, size)
}

// within returns a view of the puppet for a subtest.
func (p *puppet) within(t *testing.T) *puppet {
	view := *p
	view.t = t
	return &view
}

// exit ends the process, and waits for it.
func (p *puppet) exit(status int) {
	p.t.Helper()
	p.send("exit", status)
	if err := p.cmd.Wait(); p.cmd.ProcessState.ExitCode() != status {
		p.t.Fatalf("told to exit with %d: %v", status, err)
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
