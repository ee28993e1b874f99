package launch

import (
	"context"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Handler does the tracer's work for [Elevate], and finishes when ctx is cancelled, if not before.
type Handler func(ctx context.Context, request []byte, front *Front) error

// A Preparer runs with full privileges, in the process that is about to start the
// tracer. front is the process that will start the job. [Tracer.Stop] waits
// for every process that has output open.
type Preparer func(front int, output *os.File)

// Serve must be the first call in main. In an ordinary invocation it returns at
// once. In the processes that [Elevate] and [Spawn] start it does their work and exits.
func Serve(prepare Preparer, handle Handler) {
	var err error
	switch args := os.Args[1:]; {
	case len(args) == 1+pipeCount && args[0] == rootStage:
		err = startTracer(prepare, args[1:])
	case len(args) == 1 && args[0] == tracerStage:
		err = serveTracer(handle)
	default:
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// startTracer is the root stage. It does not wait for the tracer, since sudo
// would hold the job's terminal for as long as it did.
//
// The tracer is the user, not root, so that its files are the user's and it can
// write wherever the user can, which on NFS root often cannot.
func startTracer(prepare Preparer, pipes []string) error {
	front := filepath.Dir(filepath.Dir(pipes[0]))
	pid, err := strconv.Atoi(strings.TrimPrefix(front, "/proc/"))
	if err != nil {
		return fmt.Errorf("%s is for memphase's own use", rootStage)
	}
	cred, err := credentialOf(pid)
	if err != nil {
		return err
	}
	files := make([]*os.File, len(pipes))
	for i, path := range pipes {
		if files[i], err = openPipe(path, i == controlPipe); err != nil {
			return err
		}
	}
	// sudo keeps the directory unless it is configured not to, so root's
	// failure to enter it, as on NFS, is no reason to give up.
	_ = os.Chdir(front + "/cwd")

	exe, err := os.Executable()
	if err != nil {
		return fmt.Errorf("find own executable: %w", err)
	}
	attr := &os.ProcAttr{Files: files, Sys: &syscall.SysProcAttr{Setsid: true}}
	if throughSudo := int(cred.Uid) != os.Getuid(); throughSudo {
		attr.Env, attr.Sys.Credential, attr.Sys.AmbientCaps = []string{}, cred, tracerCaps()
	}
	prepare(pid, files[stderrPipe])
	if _, err := os.StartProcess(exe, []string{exe, tracerStage}, attr); err != nil {
		return fmt.Errorf("start the tracer: %w", err)
	}
	return nil
}

// openPipe opens another process's pipe, and refuses to hand over anything else.
func openPipe(path string, read bool) (*os.File, error) {
	target, err := os.Readlink(path)
	if errors.Is(err, os.ErrPermission) {
		return nil, errors.New("root lacks CAP_SYS_PTRACE here; start the container with --privileged")
	}
	if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(target, "pipe:") {
		return nil, fmt.Errorf("%s is not a pipe", path)
	}
	if read {
		return os.Open(path)
	}
	return os.OpenFile(path, os.O_WRONLY, 0)
}

// tracerCaps returns the capabilities that tracing uses, without any that a
// container withholds: the tracer can best say which of them it misses.
func tracerCaps() []uintptr {
	caps := []uintptr{unix.CAP_SYS_ADMIN, unix.CAP_BPF, unix.CAP_PERFMON, unix.CAP_SYS_PTRACE, unix.CAP_SYS_RESOURCE}
	// A job in a container is often another user's, and its files are read with that user's rights.
	caps = append(caps, unix.CAP_DAC_READ_SEARCH, unix.CAP_SETUID, unix.CAP_SETGID)
	return slices.DeleteFunc(caps, func(c uintptr) bool {
		held, err := unix.PrctlRetInt(unix.PR_CAPBSET_READ, c, 0, 0, 0)
		return err != nil || held == 0
	})
}

// serveTracer is the tracer stage.
func serveTracer(handle Handler) error {
	// The recording must be completed even if the front process is gone, or a
	// scheduler signals every process of the job.
	signal.Ignore(unix.SIGPIPE)
	signalled, _ := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT, unix.SIGHUP)
	ctx, stop := context.WithCancel(signalled)
	defer stop()

	var o order
	if err := gob.NewDecoder(os.Stdin).Decode(&o); err != nil {
		return fmt.Errorf("read the request: %w", err)
	}
	unix.Umask(o.Umask)
	for _, v := range o.Env {
		name, value, _ := strings.Cut(v, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()

	front := &Front{statuses: gob.NewEncoder(os.Stdout)}
	os.Stdout = os.Stderr // a stray print would corrupt the status
	last := status{Done: true}
	if err := handle(ctx, o.Request, front); err != nil {
		last.Err = err.Error()
	}
	return front.statuses.Encode(last)
}
