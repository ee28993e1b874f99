package launch

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/internal/testenv/sudotest"
)

func readFile(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(content)
}

func tracerPID(t *testing.T, u *sudotest.User) int {
	t.Helper()
	pid, err := strconv.Atoi(readFile(t, u.Home, "tracer.pid"))
	must(t, err)
	return pid
}

func TestElevate(t *testing.T) {
	u := sudotest.New(t, sudotest.Passwordless)
	u.Env = append(u.Env, "OTEL_EXPORTER_OTLP_HEADERS=key=secret", "HF_TOKEN=other")
	cmd := u.Command("sh", "-c", `umask 002; exec "$0" trace work cat`, u.Install(self(t)))
	s := onPipes(t, cmd)
	s.send("input that sudo must leave\n")
	s.expect("input that sudo must leave")
	pid := tracerPID(t, u)

	cred, err := credentialOf(pid)
	must(t, err)
	if diff := cmp.Diff(cmd.SysProcAttr.Credential, cred); diff != "" {
		t.Errorf("identity (-user +tracer):\n%s", diff)
	}
	var caps uint64
	_, field, _ := strings.Cut(readFile(t, "/proc", strconv.Itoa(pid), "status"), "CapEff:")
	_, err = fmt.Sscanf(field, "%x", &caps)
	must(t, err)
	const want = 1<<unix.CAP_SYS_ADMIN | 1<<unix.CAP_BPF | 1<<unix.CAP_PERFMON | 1<<unix.CAP_SYS_PTRACE |
		1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	if caps&^(1<<unix.CAP_SYS_RESOURCE) != want {
		t.Errorf("capabilities are %#x, want %#x", caps, want)
	}
	if sid, _ := unix.Getsid(pid); sid != pid {
		t.Errorf("the tracer %d is in session %d", pid, sid)
	}
	env := strings.Fields(readFile(t, u.Home, "tracer.env"))
	slices.Sort(env)
	if want := []string{"HOME=" + u.Home, "OTEL_EXPORTER_OTLP_HEADERS=key=secret"}; !slices.Equal(env, want) {
		t.Errorf("environment is %q, want %q", env, want)
	}

	must(t, s.in.Close())
	s.expect("summary")
	s.expectExit(0)
	var stat syscall.Stat_t
	must(t, syscall.Stat(filepath.Join(u.Home, "finished"), &stat))
	if int(stat.Uid) != u.UID || stat.Mode&0o777 != 0o664 {
		t.Errorf("the tracer's file has owner %d and mode %o, want %d and 664", stat.Uid, stat.Mode, u.UID)
	}
}

func TestElevateLeavesJobAlone(t *testing.T) {
	u := sudotest.New(t, sudotest.Passwordless)
	want := output(t, u.Command("sh", "-c", inheritance)) + "summary\n"
	got := output(t, u.Command(u.Install(self(t)), "trace", "work", "sh", "-c", inheritance))
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-alone +traced):\n%s", diff)
	}
}

func TestElevateOnTerminal(t *testing.T) {
	u := sudotest.New(t, sudotest.WithPassword)
	s := onTerminal(t, u.Command(u.Install(self(t)), "trace", "work", "sh", "-c", `read -p ready line; echo "<$line>"; exec cat`))
	s.expect("to let memphase trace: ")
	s.send(sudotest.Password + "\n")
	s.expect("ready")
	s.send("typed\n")
	s.expect("<typed>")
	s.send("\x03")
	s.expect("summary")
	s.expectExit(128 + int(unix.SIGINT))
}

func TestTracerFinishesWhenFrontIsKilled(t *testing.T) {
	u := sudotest.New(t, sudotest.Passwordless)
	s := onPipes(t, u.Command(u.Install(self(t)), "trace", "work", "cat"))
	s.send("ready\n")
	s.expect("ready")
	must(t, s.Process.Kill())
	testenv.Eventually(t, "the tracer to finish", func() bool {
		_, err := os.Stat(filepath.Join(u.Home, "finished"))
		return err == nil
	})
}

func TestJobOutlivesTracer(t *testing.T) {
	u := sudotest.New(t, sudotest.Passwordless)
	s := onPipes(t, u.Command(u.Install(self(t)), "trace", "work", "cat"))
	s.send("before\n")
	s.expect("before")
	must(t, unix.Kill(tracerPID(t, u), unix.SIGKILL))
	s.send("after\n")
	s.expect("after")
	must(t, s.in.Close())
	s.expect("the tracer was killed or crashed")
}

func TestElevateErrors(t *testing.T) {
	const noPrompt = "Defaults !authenticate"
	for _, tt := range []struct {
		name, request string
		rights        sudotest.Rights
		sudoers, path string
		want          string
	}{
		{name: "no sudo", path: "/nowhere", want: "tracing needs root: sudo is not installed"},
		{name: "no rights", sudoers: noPrompt, want: "tracing needs root: you may not run memphase with sudo"},
		{name: "other rights", sudoers: noPrompt, rights: sudotest.Name + " ALL=/bin/true", want: "tracing needs root: you may not"},
		{name: "no terminal", rights: sudotest.WithPassword, want: "tracing needs root: sudo wants a password"},
		{name: "tracer refuses", rights: sudotest.Passwordless, request: "refuse", want: "no BTF"},
		{name: "tracer crashes", rights: sudotest.Passwordless, request: "crash", want: "the tracer was killed or crashed"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			u := sudotest.New(t, tt.rights, tt.sudoers)
			if tt.path != "" {
				u.Env = append(u.Env, "PATH="+tt.path)
			}
			out, _ := outcome(t, u.Command(u.Install(self(t)), "trace", tt.request, "/bin/echo", "the job ran"))
			if !strings.HasPrefix(out, tt.want) || strings.Count(out, "\n") != 1 {
				t.Errorf("got %q, want one line that starts with %q", out, tt.want)
			}
		})
	}
}

func TestElevatePromptErrors(t *testing.T) {
	for _, tt := range []struct {
		name       string
		rights     sudotest.Rights
		keys, want string
	}{
		{"no rights", sudotest.NoRights, sudotest.Password + "\n", "you may not run memphase with sudo"},
		{"no password", sudotest.WithPassword, "\x04", "sudo was not given the right password"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			u := sudotest.New(t, tt.rights)
			s := onTerminal(t, u.Command(u.Install(self(t)), "trace", "work", "true"))
			s.expect("to let memphase trace: ")
			s.send(tt.keys)
			s.expect(tt.want)
			s.expectExit(statusUnknown)
		})
	}
}

func TestStopReturnsTracersError(t *testing.T) {
	u := sudotest.New(t, sudotest.Passwordless)
	out, _ := outcome(t, u.Command(u.Install(self(t)), "trace", "fail late", "true"))
	if want := "summary\ndisk full\n"; out != want {
		t.Errorf("got %q, want %q", out, want)
	}
}
