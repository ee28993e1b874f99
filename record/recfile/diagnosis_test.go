package recfile_test

import (
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
)

const (
	mib   = 1 << 20
	steps = 2000
)

// trimmed records a job as the live loop does, under a limit, and diagnoses the file.
func trimmed(t *testing.T, job *jobtest.Job) *diagnose.Analysis {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	rules, err := phase.NewRules(nil, "")
	check(err)
	path := filepath.Join(t.TempDir(), "job")
	w, err := recfile.Create(path, record.Job{})
	check(err)
	w.Limit(320 << 10)
	running := job.Process
	running.Ending = ""
	tracker := series.NewTracker(rules, running)
	for some := range slices.Chunk(job.Intervals, 250) {
		update := record.Update{Process: running, Intervals: some}
		tracker.Add(&update)
		check(w.Write([]record.Update{update}, nil))
	}
	check(w.Close(job.Process.End))
	rec, err := recfile.Read(path)
	check(err)

	report := analysis.AnalyzeSteps(rec, rules, analysis.Steps{})
	p, whole := report.Processes[0], analysis.Analyze(job.Recording(), rules).Processes[0]
	if p.TrimmedBefore.IsZero() || !p.Judged || p.Timeline.Count > whole.Timeline.Count*3/4 {
		t.Fatalf("%d of %d steps are left", p.Timeline.Count, whole.Timeline.Count)
	}
	if diff := cmp.Diff(whole.Layers, p.Layers); diff != "" {
		t.Error(diff)
	}
	return report
}

func train(grow func(step int) int64) *jobtest.Job {
	job := jobtest.New()
	job.Call("model", 900*mib, 300)
	job.Loop(steps, func(step int) {
		job.Call("forward", 50*mib, 10)
		job.Call("score", grow(step), min(max(grow(step), -1), 1))
		job.Call("backward", -50*mib, -10)
		// What forward made is freed here.
		freed := &job.Intervals[len(job.Intervals)-1]
		freed.Changes = []record.Change{{Origin: job.Intervals[len(job.Intervals)-3].Changes[0].Origin, Bytes: -50 * mib, Blocks: -10}}
	})
	return job
}

func TestLeakOutlivesTrimming(t *testing.T) {
	report := trimmed(t, train(func(int) int64 { return 3 * mib }))
	if f := report.Findings; len(f) != 1 || f[0].Phase != "score" || f[0].BytesPerStep != 3*mib {
		t.Fatalf("findings are %+v", f)
	}
	for _, step := range report.Of(&report.Processes[0]).Observed.Timeline.Steps {
		took, u := step.End.Sub(step.Start), step.Usage[0]
		if took != 3*jobtest.Pause || u.Allocated != 53*mib || u.Retained != 3*mib {
			t.Fatalf("step %d took %v, with %+v", step.Number, took, u)
		}
	}
}

func TestTrimmingMakesNoLeak(t *testing.T) {
	for name, grow := range map[string]func(int) int64{
		"a buffer that filled":            func(step int) int64 { return mib * int64(max(0, min(1, 200-step))) },
		"a batch that is kept for a step": func(step int) int64 { return mib * int64(step%2*2-1) },
	} {
		if f := trimmed(t, train(grow)).Findings; len(f) > 0 {
			t.Errorf("%s: findings are %+v", name, f)
		}
	}
}

func TestLeakWithNoLoopOutlivesTrimming(t *testing.T) {
	job := jobtest.New()
	job.Call("serve", mib, 1)
	first := job.Intervals[0]
	for n := int64(2); n <= 3*steps; n++ {
		next := first
		next.Start = first.Start.Add(time.Duration(n-1) * time.Second / 4)
		next.Usage = []record.Usage{{Pool: jobtest.Pool, Allocated: mib, Peak: n * mib, Live: n * mib}}
		job.Intervals = append(job.Intervals, next)
	}
	report := trimmed(t, job)
	if f := report.Findings; len(f) != 1 || f[0].BytesPerStep != 3*mib {
		t.Errorf("findings are %+v", f)
	}
	if first := report.Of(&report.Processes[0]).Observed.Timeline.Steps[0].Usage[0]; first.Allocated != 3*mib {
		t.Errorf("the first window has %+v", first)
	}
}
