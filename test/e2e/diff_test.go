package e2e_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

func TestDiff(t *testing.T) {
	testenv.NeedRoot(t)
	source, err := os.ReadFile(filepath.Join(testenv.Root(t), "examples/leak_stdlib.py"))
	check(t, err)
	// Each run has a checkout of its own.
	begin := func(prologue string, args ...string) *process {
		cmd := command(t, nil, append([]string{"run", "-o", "job.db", "--", testenv.Python(t, "3.11"), "job.py"}, args...)...)
		check(t, os.WriteFile(filepath.Join(cmd.Dir, "job.py"), append([]byte(prologue), source...), 0o644))
		return start(t, cmd)
	}
	leaky, fixed := begin("", "--steps=16"), begin("\n\n\n", "--steps=12", "--fixed")
	var leaked int64
	_, err = fmt.Sscanf(leaky.wantStatus(0).lastLine(), "leaked %d bytes per step", &leaked)
	check(t, err)
	a, b := filepath.Join(leaky.cmd.Dir, "job.db"), fixed.wantStatus(0).cmd.Dir

	type figures struct {
		Steps    int
		Site     frame
		Rate     int64 `json:"bytes_per_step"`
		Retained int64 `json:"retained_bytes_per_step"`
	}
	type pair struct {
		Status string
		A, B   figures
		Lines  []pair
	}
	var d struct{ Findings, Processes []pair }
	output := filepath.Join(t.TempDir(), "diff.json")
	memphase(t, "diff", "--format", "json", "-o", output, a, b).wantStatus(0)
	written, err := os.ReadFile(output)
	check(t, err)
	check(t, json.Unmarshal(written, &d))
	if len(d.Findings) != 1 || len(d.Processes) != 1 || len(d.Processes[0].Lines) == 0 {
		t.Fatalf("want one finding, one process and its lines in %s", written)
	}
	if f := d.Findings[0]; f.Status != "gone" || f.A.Rate != leaked {
		t.Errorf("the job leaked %d bytes a step, and the finding is %+v", leaked, f)
	}
	p := d.Processes[0]
	if l := p.Lines[0]; p.A.Steps != 16 || p.B.Steps != 12 || l.A.Retained != leaked || l.B.Retained != 0 || l.A.Site != d.Findings[0].A.Site {
		t.Errorf("the job leaked %d bytes a step, and the process is %+v", leaked, p)
	}

	wantText(t, &memphase(t, "diff", a, b).wantStatus(0).stdout, "FIXED  1 problem is gone", "in transform")
	wantText(t, &memphase(t, "diff", b, a).wantStatus(0).stdout, "WORSE  1 problem is new")

	for _, c := range []struct {
		args   []string
		status int
		says   string
	}{
		{[]string{a}, 2, "needs two runs"},
		{[]string{"--format", "otlp", a, b}, 2, "use text, json or html"},
		{[]string{a, "absent.db"}, 1, "absent.db"},
		{[]string{filepath.Join(b, "job.py"), b}, 1, "job.py"},
		{[]string{a, t.TempDir()}, 1, "has no recording"},
		{[]string{"--rank", "3", a, b}, 1, "pick one with --pid"},
		{[]string{"-o", output, a, b}, 1, "already exists"},
	} {
		wantText(t, &memphase(t, append([]string{"diff"}, c.args...)...).wantStatus(c.status).stderr, c.says)
	}
}

func TestCUDAGatesOnPeaks(t *testing.T) {
	run := func(mib string) *trace {
		return byRun(t, torchJob(testenv.TorchCUDA(t), "peak.py", mib).with("STEP_SECONDS=0.02"))
	}
	low, high := run("100"), run("172")
	a, b, peak := low.recording, high.recording, high.truth.Peak
	wantText(t, &memphase(t, "diff", a, b).wantStatus(0).stdout, "HIGHER PEAK", "from 100 MiB to 172 MiB, by 72%")
	type rise struct {
		Layer string
		A, B  int64
	}
	var compared struct {
		Rises []rise `json:"peak_rises"`
	}
	if err := json.Unmarshal([]byte(memphase(t, "diff", "--format", "json", a, b).wantStatus(0).stdout.String()), &compared); err != nil {
		t.Fatal(err)
	}
	if want := (rise{"cuda-tensor", low.truth.Peak, peak}); !slices.Contains(compared.Rises, want) {
		t.Errorf("the peaks that rose are %v, without %v", compared.Rises, want)
	}
	for _, c := range []struct {
		args   []string
		status int
		says   string
	}{
		{[]string{"report", "--fail-on-peak", fmt.Sprint(peak), b}, 0, ""},
		{[]string{"report", "--fail-on-peak", fmt.Sprint(peak - 1), b}, 3, "cuda-tensor on GPU 0"},
		{[]string{"report", "--fail-on-peak", "plenty", b}, 2, "70GiB"},
		{[]string{"diff", "--fail-if-worse", "75%", a, b}, 0, ""},
		{[]string{"diff", "--fail-if-worse", "70", a, b}, 3, "from 100 MiB to 172 MiB"},
		{[]string{"diff", "--fail-if-worse", "0", b, a}, 0, ""},
		{[]string{"diff", "--fail-if-worse", "0.1", a, b}, 2, "as in 10%"},
	} {
		wantText(t, &memphase(t, c.args...).wantStatus(c.status).stderr, c.says)
	}
}
