package e2e_test

import (
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
)

// A job is a script in testdata. See testdata/harness.py for how it is driven.
type job struct {
	testenv.Torch
	script string
	args   []string
}

func torchJob(torch testenv.Torch, script string, args ...string) job {
	return job{torch, script, args}
}

func plainJob(t *testing.T, script string, args ...string) job {
	return job{testenv.Torch{Python: testenv.Python(t, "3.11")}, script, args}
}

// with returns the job with more variables.
func (j job) with(env ...string) job {
	j.Env = slices.Concat(j.Env, env)
	return j
}

func (j job) path(t *testing.T) string {
	return filepath.Join(testenv.Root(t), "test/e2e/testdata", j.script)
}

func (j job) argv(t *testing.T) []string {
	if strings.HasSuffix(j.script, ".cc") {
		// The path is in the debug data, so each checkout needs a build of its own.
		return append([]string{testenv.CompileC(t, j.path(t), "-O2", "-g", "-lstdc++", "-I"+testenv.Root(t))}, j.args...)
	}
	return append([]string{j.Python, "-B", j.path(t)}, j.args...)
}

// start starts the job by itself, with pauses before the steps listed.
func (j job) start(t *testing.T, pauses string) *process {
	argv := j.argv(t)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = slices.Concat(os.Environ(), j.Env, []string{"PAUSES=" + pauses})
	return start(t, cmd)
}

// line returns the number of the line that ends in a comment.
func (j job) line(t *testing.T, comment string) int {
	t.Helper()
	source, err := os.ReadFile(j.path(t))
	check(t, err)
	i := slices.IndexFunc(strings.Split(string(source), "\n"), func(line string) bool {
		return strings.HasSuffix(line, "  # "+comment) || strings.HasSuffix(line, " // "+comment)
	})
	if i < 0 {
		t.Fatalf("no line of %s ends in # %s", j.script, comment)
	}
	return i + 1
}

// A trace is a job that has run to its end under memphase.
type trace struct {
	job, memphase *process
	recording     string
	report
	// truth is what the job says of itself.
	truth struct {
		Steps                      int
		BytesPerStep               int64 `json:"bytes_per_step"`
		Live, Peak                 int64
		Reserved, Free             int64
		Returnable, Driver, Pinned int64
	}
}

// A mode is a way to trace a job.
type mode func(t *testing.T, j job, flags ...string) *trace

func eachMode(t *testing.T, test func(*testing.T, mode)) {
	t.Run("run", func(t *testing.T) { test(t, byRun) })
	t.Run("attach", func(t *testing.T) { test(t, byAttach) })
}

// eachModeIfLong is eachMode where an attach adds little to what other tests show.
func eachModeIfLong(t *testing.T, test func(*testing.T, mode)) {
	if long {
		eachMode(t, test)
	} else {
		test(t, byRun)
	}
}

// newRecording returns a path for a recording, which go test -artifacts keeps.
func newRecording(t *testing.T) string {
	dir, err := os.MkdirTemp(t.ArtifactDir(), "")
	check(t, err)
	return filepath.Join(dir, "job.db")
}

func byRun(t *testing.T, j job, flags ...string) *trace {
	t.Helper()
	testenv.NeedRoot(t)
	recording := newRecording(t)
	p := start(t, command(t, j.Env, slices.Concat([]string{"run", "-o", recording}, flags, []string{"--"}, j.argv(t))...))
	return conclude(t, p, p, recording)
}

// byAttach attaches when the job has long been past its warm-up.
func byAttach(t *testing.T, j job, flags ...string) *trace {
	t.Helper()
	testenv.NeedRoot(t)
	job := j.start(t, "5")
	job.awaitOutput("paused")
	recording := newRecording(t)
	tracer := attach(t, job, recording, flags...)
	job.resume()
	return conclude(t, job, tracer, recording)
}

// attach returns once the probes are on.
func attach(t *testing.T, job *process, recording string, flags ...string) *process {
	t.Helper()
	ready := filepath.Join(t.TempDir(), "ready")
	p := start(t, command(t, nil, slices.Concat([]string{"attach", "-o", recording, "--ready-file", ready}, flags, []string{job.pid()})...))
	p.await("it was ready", func() bool { return exists(ready) })
	return p
}

func conclude(t *testing.T, job, tracer *process, recording string) *trace {
	t.Helper()
	tr := &trace{job: job.wantStatus(0), memphase: tracer.wantStatus(0), recording: recording}
	check(t, json.Unmarshal([]byte(job.lastLine()), &tr.truth))
	tr.report = readReport(t, recording)
	for _, p := range tr.Processes {
		if p.Lost != 0 {
			t.Errorf("pid %d has lost %v", p.PID, p.Losses)
		}
	}
	return tr
}

// A report has the fields of the JSON report, under the names that are promised.
type report struct {
	Schema       int
	Processes    []reportedProcess
	Findings     []finding
	Ledgers      []ledger
	SharedMemory []sharedFile `json:"shared_memory"`
}

type reportedProcess struct {
	PID          int
	Host         string
	Container    string
	InnerPID     int `json:"inner_pid"`
	Rank         *int
	Ending       string
	Steps        int
	Losses       map[string]int
	Lost         int
	Coverage     map[string]string
	Layers       []layer
	Peaks        []peak
	Phases       []struct{ Name string }
	StepSource   string   `json:"step_source"`
	PhaseSources []string `json:"phase_sources"`
	Ledgers      []ledger
	Segments     []struct {
		Phase string
		Site  frame
		Bytes int64
	}
	Calls    []call
	Holders  *inventory
	Overhead overhead
}

type call struct {
	Function      string
	Count, Failed int
	Seconds       float64
}

type layer struct {
	Layer     string
	Device    *int
	Live      int64 `json:"live_bytes"`
	Peak      int64 `json:"peak_bytes"`
	Allocated int64 `json:"allocated_bytes"`
	Mapped    int64 `json:"mapped_bytes"`
	Estimated bool
}

type finding struct {
	Kind, Severity, Confidence string
	Layer, Phase               string
	PID                        int
	Site                       frame
	Stack                      []frame
	Bytes                      int64
	BytesPerStep               int64 `json:"bytes_per_step"`
	FirstStep                  int   `json:"first_step"`
	Holder, Evidence, Advice   string
	Also                       []finding
	Postmortem                 postmortem
	Forecast                   struct{ Scope string }
}

type frame struct {
	File, Function string
	Line           int
	Native         bool
}

func readReport(t *testing.T, args ...string) (r report) {
	t.Helper()
	p := memphase(t, append([]string{"report", "--format", "json"}, args...)...).wantStatus(0)
	check(t, json.Unmarshal([]byte(p.stdout.String()), &r))
	if r.Schema != 1 {
		t.Errorf("schema is %d", r.Schema)
	}
	return r
}

// main returns the process that took most steps.
func (r report) main(t *testing.T) reportedProcess {
	t.Helper()
	if len(r.Processes) == 0 {
		t.Fatal("the report has no process")
	}
	return slices.MaxFunc(r.Processes, func(a, b reportedProcess) int { return a.Steps - b.Steps })
}

func (p reportedProcess) layer(name string) layer {
	for _, l := range p.Layers {
		if l.Layer == name {
			return l
		}
	}
	return layer{}
}

func (p reportedProcess) wantPhases(t *testing.T, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !slices.Contains(p.Phases, struct{ Name string }{want}) {
			t.Errorf("no phase %s among %v", want, p.Phases)
		}
	}
}

func (r report) problems() []finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f finding) bool { return f.Severity != "problem" })
}

// wantLeak checks that the only problem, but for any failure, is a leak on the line with a comment,
// at the rate that the job itself has measured.
func (tr *trace) wantLeak(t *testing.T, j job, layer, phase, comment string) finding {
	t.Helper()
	tolerance := 0.02
	if layer == "heap" || layer == "python" {
		tolerance = 0.15
	}
	leaks := slices.DeleteFunc(tr.problems(), func(f finding) bool { return f.Kind == "oom" })
	if len(leaks) != 1 {
		t.Fatalf("want one problem, got %+v", tr.Findings)
	}
	f := leaks[0]
	if f.Kind != "leak" || f.Severity != "problem" || f.Layer != layer || f.Phase != phase {
		t.Errorf("found %s (%s) of %s in %s, want a leak of %s in %s", f.Kind, f.Severity, f.Layer, f.Phase, layer, phase)
	}
	if line := j.line(t, comment); f.Site.File != j.path(t) || f.Site.Line != line || !slices.Contains(f.Stack, f.Site) {
		t.Errorf("site is %+v in %+v, want line %d of %s", f.Site, f.Stack, line, j.script)
	}
	if want := float64(tr.truth.BytesPerStep); want == 0 || math.Abs(float64(f.BytesPerStep)-want) > tolerance*want {
		t.Errorf("found %d bytes a step, and the job says %.0f", f.BytesPerStep, want)
	}
	if f.Evidence == "" || f.Advice == "" {
		t.Errorf("no evidence or no advice in %+v", f)
	}
	wantText(t, &tr.memphase.stderr, "LEAK", "born   "+phase+" ", "memphase report "+tr.recording)
	return f
}

func (tr *trace) wantClean(t *testing.T) {
	t.Helper()
	if problems := tr.problems(); len(problems) != 0 {
		t.Errorf("a healthy job has problems: %+v", problems)
	}
	wantText(t, &tr.memphase.stderr, "NO LEAK FOUND")
}

func (tr *trace) wantAllSteps(t *testing.T) {
	t.Helper()
	want := tr.truth.Steps
	if tr.job != tr.memphase {
		want-- // The step that an attach lands in is not seen whole.
	}
	if got := tr.main(t).Steps; got != want {
		t.Errorf("counted %d steps, want %d", got, want)
	}
}
