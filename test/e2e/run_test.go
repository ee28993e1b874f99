package e2e_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/internal/testenv/sudotest"
)

func TestRunReturnsStatusOfJob(t *testing.T) {
	testenv.NeedRoot(t)
	for script, want := range map[string]int{"exit 0": 0, "exit 1": 1, "exit 2": 2, "exit 42": 42, "kill -KILL $$": 128 + 9} {
		p := memphase(t, "run", "--", "sh", "-c", "echo out; "+script).wantStatus(want)
		if got := p.stdout.String(); got != "out\n" {
			t.Errorf("stdout is %q, which is not just the job's", got)
		}
	}
}

func TestRunPassesSignalsOn(t *testing.T) {
	testenv.NeedRoot(t)
	p := start(t, command(t, nil, "run", "-o", "job.db", "sh", "-c", `trap "exit 7" TERM; echo waiting; read line`))
	p.awaitOutput("waiting")
	p.signal(syscall.SIGTERM)
	p.wantStatus(7)
	if got := readReport(t, filepath.Join(p.cmd.Dir, "job.db")).main(t).Ending; got != "exited" {
		t.Errorf("the job's ending is %q", got)
	}
}

func TestRunLeavesJobAsItWouldBe(t *testing.T) {
	testenv.NeedRoot(t)
	const script = `cat /proc/self/oom_score_adj /proc/self/timerslack_ns /proc/self/limits; grep -E '^(Sig(Blk|Ign)|Cap|Umask)' /proc/self/status; ls /proc/self/fd; env`
	traced := command(t, nil, "run", "sh", "-c", script)
	plain := exec.Command("sh", "-c", script)
	plain.Dir, plain.Env = traced.Dir, traced.Env
	if got, want := start(t, traced).wantStatus(0).stdout.String(), start(t, plain).wantStatus(0).stdout.String(); got != want {
		t.Error("the job finds itself in another state than without memphase")
	}
}

func TestRunFollowsChildrenThroughExec(t *testing.T) {
	job := plainJob(t, "native.py", "mmap", "leaky")
	// The job starts with a shell that forks, in a subshell that calls exec.
	// Python is then recognized only once it runs, which on a busy machine takes longer than twenty empty steps do.
	job.Python, job.Env = filepath.Join(t.TempDir(), "launcher"), []string{"PYTHON=" + job.Python, "STEP_SECONDS=0.03"}
	check(t, os.WriteFile(job.Python, []byte("#!/bin/sh\n(RANK=3 exec \"$PYTHON\" \"$@\")\ntrue\n"), 0o755))
	tr := byRun(t, job)
	tr.wantLeak(t, job, "mmap", "exchange", "mmap")
	if rank := tr.main(t).Rank; rank == nil || *rank != 3 {
		t.Errorf("rank is %v", rank)
	}
}

func TestRunForADuration(t *testing.T) {
	testenv.NeedRoot(t)
	p := start(t, command(t, nil, "run", "--duration", "100ms", "sh", "-c", "read line; exit 5"))
	p.awaitOutput("memphase report")
	p.resume()
	p.wantStatus(5)
}

func TestRunAsUser(t *testing.T) {
	for name, prefix := range map[string][]string{"elevating itself": nil, "under sudo": {"sudo"}} {
		t.Run(name, func(t *testing.T) {
			python, receiver := testenv.Python(t, "3.12"), otlptest.Start(t, "http/protobuf")
			script := filepath.Join(testenv.Root(t), "examples/leak_stdlib.py")
			cache := testenv.Cache(t)
			user := sudotest.New(t, sudotest.Passwordless)
			installed, script := user.Install(binary), user.Install(script)
			user.Expose(cache)
			user.Env = append(user.Env, "PATH="+filepath.Dir(python)+":"+os.Getenv("PATH"), "VIRTUAL_ENV=/somewhere")
			user.Env = append(user.Env, receiver.Env()...)

			// A shell stands for the user's own, which sudo's caller always is.
			argv := append(prefix, installed, "run", "-o", "job.db", "sh", "-c",
				`echo "$(id -u) $VIRTUAL_ENV $(command -v python)"; grep CapEff /proc/self/status; python "$0" --steps 8`, script)
			p := start(t, user.Command("sh", append([]string{"-c", `"$@"; exit`, "sh"}, argv...)...)).wantStatus(0)
			wantText(t, &p.stdout, fmt.Sprintf("%d /somewhere %s/python\n", user.UID, filepath.Dir(python)), "CapEff:\t0000000000000000")
			wantText(t, &p.stderr, "LEAK", "born   transform")
			if len(receiver.Spans().Named("transform").Errors()) == 0 {
				t.Error("the user's OTEL_ variables brought no spans of the leak")
			}
			wantText(t, &start(t, user.Command(installed, "report", "--fail-on-leak", "job.db")).wantStatus(3).stdout, "LEAK")
		})
	}
}

func TestDemo(t *testing.T) {
	testenv.NeedRoot(t)
	for python, want := range map[string]string{
		testenv.TorchCPU(t).Python: "born   evaluate   leak_torch.py",
		testenv.Python(t, "3.10"):  "born   transform   leak_stdlib.py",
	} {
		t.Run(strings.Fields(want)[2], func(t *testing.T) {
			t.Parallel()
			env := []string{"PATH=" + filepath.Dir(python), "TMPDIR=" + t.TempDir()}
			wantText(t, &start(t, command(t, env, "demo")).wantStatus(0).stderr, "LEAK", want)
		})
	}
}
