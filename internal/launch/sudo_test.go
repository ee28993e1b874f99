package launch

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/testenv/sudotest"
)

func TestInvokerUnderSudo(t *testing.T) {
	// Groups and limits come from the shell while there is one.
	for name, script := range map[string]string{"shell": `umask 002; ulimit -Sn 200; ulimit -Ss 4096; ulimit -c 0; "$@"; echo END`, "exec": `exec "$@"`} {
		for _, terminal := range []bool{false, true} {
			t.Run(name+map[bool]string{true: " on a terminal"}[terminal], func(t *testing.T) {
				u := sudotest.New(t, sudotest.Passwordless)
				exe := u.Install(self(t))
				// ld.so removes some of these before sudo even starts.
				u.Env = append(u.Env, "VIRTUAL_ENV=/venv", "LD_LIBRARY_PATH=/lib", "TMPDIR=/tmp", "ODD=a=b\nc")
				var extra string
				if name == "shell" {
					extra = "; " + settings
				}
				job := filepath.Join(u.Home, "bin", "job")
				must(t, os.WriteFile(job, []byte(identity+extra+"; echo END"), 0o700))
				must(t, os.Chown(job, u.UID, u.GID))

				describe := func(argv ...string) string {
					cmd := u.Command("sh", append([]string{"-c", script, "sh"}, argv...)...)
					if name == "shell" {
						cred := cmd.SysProcAttr.Credential
						cred.Groups = append(cred.Groups, 54321) // in no database
					}
					if terminal {
						return onTerminal(t, cmd).expect("END")
					}
					return onPipes(t, cmd).expect("END")
				}
				if diff := cmp.Diff(describe("job"), describe("sudo", exe, "run", "job")); diff != "" {
					t.Errorf("(-alone +under sudo):\n%s", diff)
				}
			})
		}
	}
}

func TestAssignmentsUnderSudo(t *testing.T) {
	u := sudotest.New(t, sudotest.Passwordless)
	exe := u.Install(self(t))
	u.Env = append(u.Env, "A=old")
	got := strings.Fields(output(t, u.Command("sudo", "A=new", "env", "B=added", exe, "run", "env")))
	if want := slices.Concat(u.Env[:len(u.Env)-1], []string{"A=new", "B=added"}); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRootShellIsRoot(t *testing.T) {
	u := sudotest.New(t, sudotest.Passwordless)
	got := output(t, u.Command("sudo", "sh", "-c", `"$0" run id -u; :`, u.Install(self(t))))
	if got != "0\n" {
		t.Errorf("the job ran as %q, want root", got)
	}
}

func TestLookupIsTheUsers(t *testing.T) {
	u := sudotest.New(t, sudotest.Passwordless)
	must(t, os.WriteFile(filepath.Join(u.Home, "bin", "echo"), []byte("for root only"), 0o700))
	if got := output(t, u.Command("sudo", u.Install(self(t)), "run", "echo", "hello")); got != "hello\n" {
		t.Errorf("got %q from the wrong echo", got)
	}
}

func TestOwn(t *testing.T) {
	u := sudotest.New(t, sudotest.Passwordless)
	output(t, u.Command("sudo", u.Install(self(t)), "own", "recording"))
	var stat unix.Stat_t
	must(t, unix.Stat(filepath.Join(u.Home, "recording"), &stat))
	if int(stat.Uid) != u.UID || int(stat.Gid) != u.GID {
		t.Errorf("owned by %d:%d, want %d:%d", stat.Uid, stat.Gid, u.UID, u.GID)
	}
}

func TestSignalsUnderSudo(t *testing.T) {
	for _, setting := range []string{"use_pty", "!use_pty"} {
		t.Run(setting, func(t *testing.T) {
			u := sudotest.New(t, sudotest.Passwordless, "Defaults "+setting)
			exe := u.Install(self(t))
			s := onTerminal(t, u.Command("sudo", exe, "run", exe, "signals"))
			s.expect("ready")
			s.send("\x03")
			s.expectSignal(unix.SIGINT)
			must(t, s.Process.Signal(unix.SIGTERM))
			s.expectSignal(unix.SIGTERM)
			s.send("\x04")
			s.expectExit(0)
		})
	}
}
