package e2e_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/internal/testenv/sudotest"
)

// wantOneLine checks that a command has failed with a single line, which names the cause.
func wantOneLine(t *testing.T, p *process, status int, cause string) {
	t.Helper()
	p.wantStatus(status)
	if message := p.stderr.String(); strings.Count(message, "\n") != 1 || !strings.Contains(message, cause) {
		t.Errorf("want one line with %q, got:\n%s", cause, message)
	}
	if out := p.stdout.String(); out != "" {
		t.Errorf("stdout has %q", out)
	}
}

func TestBadInput(t *testing.T) {
	testenv.NeedRoot(t)
	pid := start(t, exec.Command("cat")).pid()
	precious := filepath.Join(t.TempDir(), "precious")
	check(t, os.WriteFile(precious, []byte("results\n"), 0o644))
	recording, pipe := filepath.Join(testenv.Root(t), sample), filepath.Join(t.TempDir(), "pipe")
	check(t, syscall.Mkfifo(pipe, 0o600))

	for _, c := range []struct {
		args   []string
		status int
		cause  string
	}{
		{[]string{"atach"}, 2, "attach"},
		{[]string{"attach"}, 2, "needs a PID"},
		{[]string{"attach", "train.py"}, 2, "not a PID"},
		{[]string{"attach", "2147483647"}, 1, "no process has PID 2147483647"},
		{[]string{"attach", pid, "2147483647"}, 1, "no process has PID 2147483647"},
		{[]string{"attach", "--phase", "rollout", pid}, 2, "lacks a name"},
		{[]string{"attach", "--step", "train.py:[a", pid}, 2, "unclosed ["},
		{[]string{"attach", "--duration", "10", pid}, 2, "--duration"},
		{[]string{"attach", "--max-overhead", "lots", pid}, 2, "percentage"},
		{[]string{"attach", "--credit", "-1s", pid}, 2, "--credit -1s is negative"},
		{[]string{"attach", "--max-size", "1kB", pid}, 2, "4.0 MiB or more"},
		{[]string{"attach", "--otlp-endpoint", "ftp://localhost", pid}, 2, "http"},
		{[]string{"attach", "-o", precious, pid}, 1, "already exists"},
		{[]string{"attach", "-o", "missing/job.db", pid}, 1, "missing/job.db"},
		{[]string{"attach", "--ready-file", "missing/ready", pid}, 1, "--ready-file"},
		{[]string{"run"}, 125, "needs a command"},
		{[]string{"run", "--frobnicate", "echo", "ran"}, 125, "--frobnicate"},
		{[]string{"run", "--step", "train.py", "echo", "ran"}, 125, "no function"},
		{[]string{"run", "-o", precious, "echo", "ran"}, 125, "already exists"},
		{[]string{"run", "no-such-\x1b[31m-program"}, 127, `no-such-\x1b[31m-program`},
		{[]string{"run", precious}, 126, "precious"},
		{[]string{"attach", "--match", "train(", pid}, 2, "not a regular expression"},
		{[]string{"attach", "--match", "", pid}, 2, "--match is empty"},
		{[]string{"attach", "--cgroup", "", pid}, 2, "--cgroup is empty"},
		{[]string{"attach", "--user", "no such user", pid}, 2, "not a user"},
		{[]string{"attach", "--match", "^nothing is called this$"}, 1, "no running process"},
		{[]string{"node", "--cgroup", t.TempDir(), "--max-disk", "10"}, 2, "10GiB"},
		{[]string{"node", "--cgroup", t.TempDir()}, 1, "not a cgroup"},
		{[]string{"report"}, 2, "needs a recording"},
		{[]string{"report", "missing.db"}, 1, "missing.db"},
		{[]string{"report", precious}, 1, "not a memphase recording"},
		{[]string{"report", "--format", "yaml", recording}, 2, "text, json, html, pprof, otlp or torch"},
		{[]string{"report", "--format", "otlp", recording}, 2, "--otlp-endpoint"},
		{[]string{"report", "-o", precious, recording}, 1, "already exists"},
		{[]string{"report", "-o", pipe, recording}, 1, "nothing reads from"},
		{[]string{"report", "--rules", pipe, recording}, 2, "nothing came through"},
		{[]string{"report", "-o", "/dev/full", recording}, 1, "no space"},
	} {
		p := memphase(t, c.args...)
		wantOneLine(t, p, c.status, c.cause)
		if left, _ := os.ReadDir(p.cmd.Dir); len(left) > 0 {
			t.Errorf("%v left %v behind", c.args, left)
		}
	}
	if data, _ := os.ReadFile(precious); string(data) != "results\n" {
		t.Errorf("the file that existed now holds %q", data)
	}
}

func TestWithoutPrivilege(t *testing.T) {
	user := sudotest.New(t, sudotest.NoRights)
	installed := user.Install(binary)
	pid := start(t, user.Command("cat")).pid()

	wantOneLine(t, start(t, user.Command(installed, "attach", pid)), 1, "sudo")
	wantOneLine(t, start(t, user.Command(installed, "run", "echo", "ran")), 125, "tracing needs root")
	wantOneLine(t, start(t, user.Command(installed, "attach", "4194303")), 1, "no process has PID")
	wantOneLine(t, start(t, user.Command(installed, "node")), 1, "as in: sudo "+installed+" node")
	checked := start(t, user.Command(installed, "check", pid)).wantStatus(1)
	wantText(t, &checked.stdout, "FAIL", "sudo")
	wantText(t, &checked.stderr, "as in: sudo "+installed+" check "+pid)
}

func TestNotPython(t *testing.T) {
	testenv.NeedRoot(t)
	job := start(t, exec.Command("cat"))
	wantText(t, &memphase(t, "check", job.pid()).wantStatus(0).stdout, "not a Python program")
	wantText(t, &memphase(t, "attach", "--duration", "10ms", job.pid()).wantStatus(0).stderr, "TOO EARLY TO TELL")
	check(t, job.stdin.Close())
	job.wantStatus(0)
}

func TestCheckCUDAJob(t *testing.T) {
	testenv.NeedRoot(t)
	job := torchJob(testenv.TorchCUDA(t), "train.py", "cuda", "fixed").start(t, "1")
	job.awaitOutput("paused")
	verdicts := make(map[string]string)
	for line := range strings.Lines(memphase(t, "check", "--duration", "0", job.pid()).wantStatus(0).stdout.String()) {
		fields := strings.Fields(line)
		verdicts[fields[1]] = fields[0]
		if strings.Contains(line, "slow to probe") {
			t.Error(line)
		}
	}
	for _, subject := range []string{"privileges", "kernel", "stacks", "cuda-tensor", "cuda-driver", "cpu-tensor", "mmap", "shm"} {
		if verdicts[subject] != "ok" {
			t.Errorf("the verdict on %s is %q", subject, verdicts[subject])
		}
	}
}

// smallDisk mounts a small file system, and returns its folder and a way to fill it.
func smallDisk(t *testing.T) (folder string, fill func() (filler string)) {
	folder = testenv.SmallDisk(t, "4m")
	return folder, func() string {
		filler := filepath.Join(folder, "filler")
		if err := os.WriteFile(filler, make([]byte, 8<<20), 0o644); err == nil {
			t.Fatal("the disk did not fill")
		}
		return filler
	}
}

func TestFullDisk(t *testing.T) {
	testenv.NeedRoot(t)
	for _, relieved := range []bool{false, true} {
		folder, fill := smallDisk(t)
		recording := filepath.Join(folder, "job.db")
		script := plainJob(t, "native.py", "mmap", "leaky")
		job := script.start(t, "1,8,16")
		job.awaitOutput("paused before 1")
		tracer := attach(t, job, recording)
		job.resume()
		tracer.await("steps were recorded", func() bool { return stepsIn(t, recording) >= 5 })

		filler := fill()
		job.resume()
		tracer.awaitOutput("no space left")
		if relieved {
			check(t, os.Remove(filler))
			tracer.awaitOutput("nothing was lost")
		}
		job.resume()
		if relieved {
			tr := conclude(t, job, tracer, recording)
			tr.wantLeak(t, script, "mmap", "exchange", "mmap")
			tr.wantAllSteps(t)
			continue
		}
		job.wantStatus(0)
		wantText(t, &tracer.wantStatus(1).stderr, "LEAK", "lacks its end")
		if got := stepsIn(t, recording); got < 5 {
			t.Errorf("only %d steps are left in the recording", got)
		}
	}
}

func stepsIn(t *testing.T, recording string) (steps int) {
	for _, p := range readReport(t, recording).Processes {
		steps = max(steps, p.Steps)
	}
	return steps
}
