package e2e_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/memphase/memphase/internal/testenv/sudotest"
)

// The job is root's, as one in a container is, and memphase is not on sudo's PATH.
func TestAttachElevatesItself(t *testing.T) {
	job := plainJob(t, "native.py", "mmap", "leaky")
	running := job.start(t, "5")
	running.awaitOutput("paused")
	user := sudotest.New(t, sudotest.Passwordless)
	user.Install(binary)

	tracer := start(t, user.Command("sh", "-c", "exec memphase attach -o job.db --ready-file ready "+running.pid()))
	tracer.await("it was ready", func() bool { return exists(filepath.Join(user.Home, "ready")) })
	running.resume()
	tr := conclude(t, running, tracer, filepath.Join(user.Home, "job.db"))
	if problems := tr.problems(); len(problems) != 1 || problems[0].Site.Line != job.line(t, "mmap") {
		t.Errorf("the problems are %+v", problems)
	}
	info, err := os.Stat(tr.recording)
	check(t, err)
	if owner := info.Sys().(*syscall.Stat_t).Uid; int(owner) != user.UID {
		t.Errorf("the recording belongs to user %d, want %d", owner, user.UID)
	}
}

// The pattern is on the command lines of memphase and of its shell too.
func TestElevatedAttachPicksOnlyTheJob(t *testing.T) {
	user := sudotest.New(t, sudotest.Passwordless)
	user.Install(binary)
	name := filepath.Base(filepath.Dir(user.Home))
	job := start(t, user.Command("sh", "-c", "read line", name))

	const script = `memphase attach -o job.db --ready-file ready --user "$USER" --match "$0" & read line; kill $!; wait $!`
	shell := start(t, user.Command("sh", "-c", script, name))
	shell.await("memphase was ready", func() bool { return exists(filepath.Join(user.Home, "ready")) })
	shell.resume()
	wantText(t, &shell.wantStatus(0).stderr, "memphase report job.db")
	if got := readReport(t, filepath.Join(user.Home, "job.db")).Processes; len(got) != 1 || got[0].PID != job.cmd.Process.Pid || got[0].Ending != "detached" {
		t.Errorf("the job is pid %s, and the report has %+v", job.pid(), got)
	}
}

// A notebook starts memphase so. Were memphase traced as the job's child, it would wait for its own end.
func TestElevatedAttachToItsParent(t *testing.T) {
	user := sudotest.New(t, sudotest.Passwordless)
	user.Install(binary)
	job := start(t, user.Command("sh", "-c", "memphase attach -o job.db --ready-file ready $$ & read line"))
	job.await("memphase was ready", func() bool { return exists(filepath.Join(user.Home, "ready")) })
	job.resume()
	job.await("memphase had finished", func() bool { return strings.Contains(job.stderr.String(), "memphase report job.db") })
	if got := readReport(t, filepath.Join(user.Home, "job.db")).Processes; len(got) != 1 || got[0].Ending != "exited" {
		t.Errorf("the report has %+v", got)
	}
}
