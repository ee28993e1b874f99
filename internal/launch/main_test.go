package launch

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// TestMain lets the test binary stand in for memphase:
//
//	run COMMAND...             run a job
//	trace REQUEST COMMAND...   the same, beside an elevated fakeTracer
//	own PATH                   create a file for the invoker
//	signals                    be a job that prints the signals it gets
func TestMain(m *testing.M) {
	Serve(func(int, *os.File) {}, fakeTracer)
	if len(os.Args) < 2 || strings.HasPrefix(os.Args[1], "-") {
		os.Exit(m.Run())
	}
	code, err := fakeMain(os.Args[1], os.Args[2:])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		code = statusUnknown
		if failure, ok := errors.AsType[*ExecError](err); ok {
			code = failure.ExitCode()
		}
	}
	os.Exit(code)
}

func fakeMain(command string, args []string) (code int, err error) {
	user, err := Invoker()
	if err != nil {
		return 0, err
	}
	switch command {
	case "signals":
		return 0, printSignals()
	case "own":
		return 0, errors.Join(os.WriteFile(args[0], nil, 0o600), user.Own(args[0]))
	case "trace":
		tracer, failure := Elevate([]byte(args[0]), os.Stderr)
		if failure != nil {
			return 0, failure
		}
		defer func() { err = errors.Join(err, tracer.Stop()) }()
		args = args[1:]
	}
	job, err := user.Command(args)
	if err != nil {
		return 0, err
	}
	if err := job.Start(); err != nil {
		return 0, err
	}
	return job.Wait(), nil
}

func fakeTracer(ctx context.Context, request []byte, front *Front) error {
	switch string(request) {
	case "refuse":
		return errors.New("no BTF")
	case "crash":
		os.Exit(2)
	}
	if err := os.WriteFile("tracer.pid", fmt.Append(nil, os.Getpid()), 0o666); err != nil {
		return err
	}
	if err := os.WriteFile("tracer.env", []byte(strings.Join(os.Environ(), " ")), 0o666); err != nil {
		return err
	}
	front.Ready()
	<-ctx.Done()
	fmt.Fprintln(os.Stderr, "summary")
	if string(request) == "fail late" {
		return errors.New("disk full")
	}
	return os.WriteFile("finished", nil, 0o666)
}

// self returns the path of the test binary.
func self(t *testing.T) string {
	t.Helper()
	exe, err := os.Executable()
	must(t, err)
	return exe
}

// command prepares a command with no terminal, whatever the test has.
func command(t *testing.T, argv ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return cmd
}

// outcome runs a command, and returns what it printed and its exit code.
func outcome(t *testing.T, cmd *exec.Cmd) (string, int) {
	t.Helper()
	out, err := cmd.CombinedOutput()
	if cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return string(out), cmd.ProcessState.ExitCode()
}

func output(t *testing.T, cmd *exec.Cmd) string {
	t.Helper()
	out, code := outcome(t, cmd)
	if code != 0 {
		t.Fatalf("%v exited with %d:\n%s", cmd, code, out)
	}
	return out
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A session is a running command that a test converses with.
type session struct {
	*exec.Cmd
	t   *testing.T
	in  io.WriteCloser
	out *bufio.Reader
}

// onPipes starts a command with its input and output on pipes.
func onPipes(t *testing.T, cmd *exec.Cmd) *session {
	t.Helper()
	stdin, in, err := os.Pipe()
	must(t, err)
	defer stdin.Close()
	out, stdout, err := os.Pipe()
	must(t, err)
	defer stdout.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = stdin, stdout, stdout
	return start(t, cmd, in, out)
}

// onTerminal starts a command as the leader of a new terminal's session.
func onTerminal(t *testing.T, cmd *exec.Cmd) *session {
	t.Helper()
	fd, err := unix.Open("/dev/ptmx", unix.O_RDWR|unix.O_NOCTTY|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	must(t, err)
	must(t, unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	must(t, err)
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	must(t, err)
	defer tty.Close()
	cmd.Stdin, cmd.Stdout, cmd.Stderr = tty, tty, tty
	cmd.SysProcAttr.Setctty = true
	keyboard := os.NewFile(uintptr(fd), "terminal")
	return start(t, cmd, keyboard, keyboard)
}

// patience turns a hang into a failure.
const patience = time.Minute

func start(t *testing.T, cmd *exec.Cmd, in, out *os.File) *session {
	t.Helper()
	must(t, out.SetReadDeadline(time.Now().Add(patience)))
	must(t, cmd.Start())
	t.Cleanup(func() {
		_, _ = in.Close(), out.Close()
		_ = cmd.Wait()
	})
	return &session{cmd, t, in, bufio.NewReader(out)}
}

// expect reads up to and including some text, and returns what came before it.
func (s *session) expect(text string) string {
	s.t.Helper()
	var seen string
	for !strings.HasSuffix(seen, text) {
		r, _, err := s.out.ReadRune()
		if err != nil {
			s.t.Fatalf("waiting for %q after %q: %v", text, seen, err)
		}
		seen += string(r)
	}
	return strings.TrimSuffix(seen, text)
}

func (s *session) send(text string) {
	s.t.Helper()
	_, err := io.WriteString(s.in, text)
	must(s.t, err)
}

func (s *session) expectExit(want int) {
	s.t.Helper()
	if err := s.Wait(); s.ProcessState.ExitCode() != want {
		s.t.Errorf("got %v, want exit status %d", err, want)
	}
}
