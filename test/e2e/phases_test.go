package e2e_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func (p reportedProcess) wantOnlyPhases(t *testing.T, wants ...string) {
	t.Helper()
	p.wantPhases(t, wants...)
	for _, ph := range p.Phases {
		if !slices.Contains(wants, ph.Name) && !regexp.MustCompile(`^(loop|line \d+|steps|work|other)$`).MatchString(ph.Name) {
			t.Errorf("there is a phase %s", ph.Name)
		}
	}
}

func TestRecordFunctionRanges(t *testing.T) {
	job := torchJob(testenv.TorchCPU(t), "marks.py", "recorded")
	tr := byRun(t, job)
	tr.wantLeak(t, job, "cpu-tensor", "update/inner", "work")
	tr.wantAllSteps(t)
	tr.main(t).wantOnlyPhases(t, "load batch", "update", "update/inner", "work")
	wantText(t, &tr.memphase.stderr, "record_function ranges")
}

func TestCUDAUnbalancedNVTXRanges(t *testing.T) {
	job := torchJob(testenv.TorchCUDA(t), "marks.py", "nvtx")
	tr := byRun(t, job)
	tr.wantLeak(t, job, "cpu-tensor", "retry", "work")
	tr.wantAllSteps(t)
	tr.main(t).wantOnlyPhases(t, "attempt", "attempt/failing", "attempt/failing/deeper", "retry")
}

func TestMarks(t *testing.T) {
	module := "PYTHONPATH=" + filepath.Join(testenv.Root(t), "python")
	marked := torchJob(testenv.TorchCPU(t), "marks.py", "marked").with(module)
	t.Run("untraced", func(t *testing.T) {
		if p := marked.start(t, "").wantStatus(0); p.stderr.String() != "" {
			t.Errorf("the job wrote %s", &p.stderr)
		}
	})
	t.Run("after an attach", func(t *testing.T) {
		tr := byAttach(t, marked)
		// The job counts from 700, and pauses before its sixth step.
		if f := tr.wantLeak(t, marked, "cpu-tensor", "rollout/score", "work"); f.FirstStep != 705 || tr.main(t).Steps != tr.truth.Steps {
			t.Errorf("the leak began in step %d, of %d", f.FirstStep, tr.main(t).Steps)
		}
		wantText(t, &tr.memphase.stderr, "15 steps (705 to 719), from the job's marks")
	})
	if !long {
		return
	}
	t.Run("in coroutines", func(t *testing.T) {
		job := torchJob(testenv.TorchCPU(t), "marks.py", "concurrent").with(module)
		tr := byRun(t, job)
		tr.wantLeak(t, job, "cpu-tensor", "left", "work")
		tr.wantAllSteps(t)
		tr.main(t).wantPhases(t, "left", "right")
	})
}

func TestUnknownCode(t *testing.T) {
	for shape, phases := range map[string][]string{
		"shared":     {"store", "collect", "think"},
		"epochs":     {"store", "collect", "think"},
		"dispatched": {"store", "collect", "think"},
		"pooled":     {"store", "collect", "think"},
		"served":     {"do_GET"},
	} {
		if leftForLong(shape, "epochs", "dispatched", "pooled") {
			continue
		}
		t.Run(shape, func(t *testing.T) {
			job := torchJob(testenv.TorchCPU(t), "unknown.py", shape)
			tr := byRun(t, job)
			tr.wantLeak(t, job, "cpu-tensor", phases[0], "shared")
			tr.wantAllSteps(t)
			tr.main(t).wantPhases(t, phases...)
		})
	}
	t.Run("lines", func(t *testing.T) {
		job := torchJob(testenv.TorchCPU(t), "unknown.py", "lines")
		tr := byRun(t, job)
		tr.wantLeak(t, job, "cpu-tensor", "line "+strconv.Itoa(job.line(t, "lines")), "lines")
		tr.wantAllSteps(t)
	})
}

func writeRules(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "my.rules")
	check(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func TestRuleFile(t *testing.T) {
	job := torchJob(testenv.TorchCPU(t), "unknown.py", "shared")
	// As Notepad saves it.
	rules := writeRules(t, "\ufeff# Mine\r\nstep = collect\r\nphase\tlog = unknown.py:store\r\nphase eval = absent")
	tr := byRun(t, job, "--rules", rules)
	tr.wantLeak(t, job, "cpu-tensor", "log", "shared")
	wantText(t, &tr.memphase.stderr, "from calls of collect", "your rules", "my.rules:4)")

	// The recording has the rules, and not only their path.
	check(t, os.Remove(rules))
	if r := readReport(t, tr.recording); len(r.Findings) != 1 || r.Findings[0].Phase != "log" {
		t.Errorf("the findings are %+v", r.Findings)
	}
	wantOneLine(t, memphase(t, "report", "--rules", rules, tr.recording), 2, "no such file")
	wantOneLine(t, memphase(t, "run", "--rules", writeRules(t, "step = a\n\nphase = b\n"), "true"), 125, "my.rules:3: ")
}

func TestCheckSuggestsRules(t *testing.T) {
	testenv.NeedRoot(t)
	job := torchJob(testenv.TorchCPU(t), "unknown.py", "endless").start(t, "")
	job.awaitOutput("running")
	first := memphase(t, "check", job.pid()).wantStatus(0).stdout.String()
	_, suggested, _ := strings.Cut(first, "--rules:\n")
	if !strings.Contains(first, "phase forward = torch/") || !strings.Contains(suggested, "step = unknown.py:generate") ||
		!strings.Contains(suggested, "phase rollout = unknown.py:generate") || !strings.Contains(suggested, "phase think = unknown.py:think") {
		t.Fatalf("check says:\n%s", first)
	}

	second := &memphase(t, "check", "--rules", writeRules(t, suggested), job.pid()).wantStatus(0).stdout
	wantText(t, second, "steps come from calls of unknown.py:generate", "matched, of your rules")
	if strings.Contains(second.String(), "suggested") {
		t.Errorf("with its own suggestions, check says:\n%s", second)
	}
}
