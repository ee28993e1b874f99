package launch

import (
	"bytes"
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/proc"
)

// A Tracer is the privileged process that [Elevate] or [Spawn] started.
type Tracer struct {
	pipes  [pipeCount]*os.File
	status *gob.Decoder
	output sync.WaitGroup
}

// Elevate starts this executable again, as the current user but with the
// capabilities that tracing needs, and has its [Serve] handle the request. It
// returns once the handler is ready. What the tracer prints is copied to stderr.
//
// Elevate runs sudo, which may ask for a password if there is a terminal. The
// tracer is no descendant of this process, but stops if this process dies.
func Elevate(request []byte, stderr io.Writer) (*Tracer, error) {
	return startThrough(runSudo, request, stderr)
}

// Spawn is [Elevate] for a process that is privileged already. The tracer has its
// identity and environment, and can end, or be killed, without taking it along.
func Spawn(request []byte, stderr io.Writer) (*Tracer, error) {
	return startThrough(runDirectly, request, stderr)
}

// startThrough takes the way to run the root stage.
func startThrough(run func(argv []string) error, request []byte, stderr io.Writer) (*Tracer, error) {
	t := new(Tracer)
	if err := t.spawn(run); err != nil {
		t.close()
		return nil, err
	}
	t.status = gob.NewDecoder(t.pipes[statusPipe])
	t.output.Go(func() {
		// A failing stderr must not block the tracer.
		_, _ = io.Copy(stderr, t.pipes[stderrPipe])
		_, _ = io.Copy(io.Discard, t.pipes[stderrPipe])
	})

	// The write fails only if the tracer is gone, which the status explains.
	_ = gob.NewEncoder(t.pipes[controlPipe]).Encode(order{tracerEnv(), umask(), request})
	s, err := t.next()
	if !s.Done {
		return t, nil
	}
	t.close()
	if err == nil {
		err = errors.New("the tracer ended before it was ready")
	}
	return nil, err
}

// Stop asks the tracer to finish, waits for the last of its output, and returns
// its handler's error. Call it once.
func (t *Tracer) Stop() error {
	_ = t.pipes[controlPipe].Close()
	return t.Wait(context.Background(), func(string) {})
}

// Wait is Stop for a tracer that may finish by itself, and is asked to only when ctx
// is cancelled. Meanwhile show gets the lines of [Front.Show].
func (t *Tracer) Wait(ctx context.Context, show func(line string)) error {
	defer t.close()
	defer context.AfterFunc(ctx, func() { _ = t.pipes[controlPipe].Close() })()
	for {
		s, err := t.next()
		if s.Done {
			return err
		}
		show(s.Line)
	}
}

// spawn makes the pipes, and runs the root stage to start a tracer on them.
func (t *Tracer) spawn(run func(argv []string) error) error {
	// The root stage finds the pipes, and the user, by this process's PID.
	if err := proc.CheckOwn(); err != nil {
		return err
	}
	exe, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find own executable: %w", err)
	}
	argv := []string{exe, rootStage}
	for i := range t.pipes {
		ours, theirs, err := os.Pipe()
		if err != nil {
			return err
		}
		if i == controlPipe {
			ours, theirs = theirs, ours
		}
		t.pipes[i] = ours
		defer theirs.Close()
		// sudo closes the descriptors that it inherits.
		argv = append(argv, proc.Of(os.Getpid()).Descriptor(int(theirs.Fd())).Path())
	}
	return run(argv)
}

// next waits for the tracer's next status.
func (t *Tracer) next() (s status, err error) {
	if err := t.status.Decode(&s); err != nil {
		return status{Done: true}, errors.New("the tracer was killed or crashed")
	}
	if s.Err != "" {
		return s, errors.New(s.Err)
	}
	return s, nil
}

func (t *Tracer) close() {
	t.output.Wait()
	for _, pipe := range t.pipes {
		_ = pipe.Close()
	}
}

func runDirectly(argv []string) error {
	if out, err := exec.Command(argv[0], argv[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("start the tracer: %w: %s", err, bytes.TrimSpace(out))
	}
	return nil
}

// runSudo runs a command as root, away from the streams that are the job's.
func runSudo(argv []string) error {
	option := "--non-interactive"
	if inForeground() {
		option = "--prompt=[sudo] password for %p, to let memphase trace: "
	}
	var stderr bytes.Buffer
	cmd := exec.Command("sudo", append([]string{option, "--"}, argv...)...)
	cmd.Env = append(os.Environ(), "LC_ALL=C") // for explainSudo
	cmd.Stderr = &stderr
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("tracing needs root: %s", explainSudo(err, stderr.String()))
	}
	return nil
}

// explainSudo gives the cause of sudo's failure and its cure, in one line.
func explainSudo(err error, stderr string) string {
	says := func(phrases ...string) bool {
		return slices.ContainsFunc(phrases, func(p string) bool { return strings.Contains(stderr, p) })
	}
	switch {
	case errors.Is(err, exec.ErrNotFound):
		return "sudo is not installed, or not on PATH; run memphase as root"
	case says("not in the sudoers file", "is not allowed to", "may not run sudo"):
		return "you may not run memphase with sudo; ask an administrator to allow it"
	case says("incorrect password", "no password was provided", "timed out reading password"):
		return "sudo was not given the right password; try again"
	case says("password is required", "authentication is required"):
		return "sudo wants a password and there is no terminal to ask on; " +
			"run in a terminal's foreground, or allow memphase in sudoers with NOPASSWD"
	case stderr != "":
		return strings.ReplaceAll(strings.TrimSpace(stderr), "\n", "; ")
	default:
		return "sudo: " + err.Error()
	}
}

// tracerEnv returns the variables that exporting needs.
func tracerEnv() []string {
	return slices.DeleteFunc(os.Environ(), func(v string) bool {
		switch name, _, _ := strings.Cut(v, "="); name {
		case "HOME", "SSL_CERT_FILE", "SSL_CERT_DIR",
			"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy":
			return false
		default:
			return !strings.HasPrefix(name, "OTEL_")
		}
	})
}

// umask returns the file mode mask, which sudo tightens and which can be read
// only by setting it.
func umask() int {
	mask := unix.Umask(0o077)
	unix.Umask(mask)
	return mask
}
