package otlp

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/internal/otlptest"
	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
)

// fastSteps returns n steps, each of a length give or take a tenth.
func fastSteps(n int, from time.Time, length time.Duration, seed uint64) []*series.Step {
	all, random := make([]*series.Step, n), rand.New(rand.NewPCG(seed, 0))
	for i := range all {
		span := series.Span{Start: from, End: from.Add(time.Duration(float64(length) * (0.9 + random.Float64()/5)))}
		all[i] = &series.Step{Number: i + 1, Name: int64(i + 1), Span: span, Phases: []series.Phase{
			{Path: "train", Span: span}, {Path: "train/backward", Span: span}, {Path: "eval", Span: span},
		}}
		from = span.End
	}
	return all
}

func thinnedSteps(spans otlptest.Spans) (n int) {
	for _, v := range values(spans.Named("steps"), "memphase.thinned_steps") {
		n += int(v.(int64))
	}
	return n
}

func TestFastStepsAreThinned(t *testing.T) {
	const n, opening = 30_001, processOpening / spansPerStep
	all := fastSteps(n, epoch, time.Millisecond, 1)
	live := start(t)
	for i := 700; i < n; i += 700 {
		live.after(time.Second/2, report(all[max(0, i-2000):i]))
	}
	live.after(blockPeriod, report(all[n-2000:]))
	spans, _ := live.finish(report(all[n-2000:]))

	kept := numbers(spans.Named("step"))
	equal(t, "the end of the opening, and the last step", []int64{kept[opening-1], kept[len(kept)-1]}, []int64{opening, n})
	if rate := (len(kept) - opening) * spansPerStep / 30; rate > processRate || rate < processRate/2 {
		t.Errorf("%d spans a second", rate)
	}
	equal(t, "thinned steps", thinnedSteps(spans), n-len(kept))
	equal(t, "counts", live.Counts(), Counts{Sent: int64(len(spans)), Thinned: int64(n-len(kept)) * spansPerStep})
	equal(t, "warnings", live.warnings, nil)

	spans, _ = start(t).finish(report(all))
	equal(t, "steps from the recording", numbers(spans.Named("step")), kept)
	_, stats := newRig(t, live.receiver, live.Sent()...).finish(report(all))
	equal(t, "spans of a second export", stats.Spans, 0)

	spans, _ = start(t).finish(report(fastSteps(n, at(0.3), time.Millisecond, 2)))
	equal(t, "steps of another rank", numbers(spans.Named("step")), kept)
}

func TestThinningKeepsExamples(t *testing.T) {
	// No round number has a checkpoint.
	all := fastSteps(15_000, epoch, 10*time.Millisecond, 1)
	for i := 1000; i < len(all); i += 250 {
		all[i].Phases[2].Path = "checkpoint"
	}
	f := leak()
	f.Phase, f.FirstStep = "checkpoint", 1001

	spans, _ := start(t).finish(report(all, f))
	examples := numbers(spans.Named("checkpoint").Errors())
	equal(t, "first examples", examples[:firstExamples], []int64{1001, 1251, 1501})
	equal(t, "examples in two more minutes", len(examples)-firstExamples, 2)
	equal(t, "finding spans", len(spans.Named("finding").Errors()), 1)
}

func TestFindingAfterTheLastStep(t *testing.T) {
	all := fastSteps(1001, epoch, time.Millisecond, 1)
	r := start(t)
	r.after(0, report(all))
	spans, _ := r.finish(report(all, leak()))
	equal(t, "leaking steps", numbers(leaking(spans)), []int64{1001})
}

// chosen returns the spans of the steps that a job's processes keep.
func chosen(processes []diagnose.AnalyzedProcess) (spans int) {
	budget := newBudget(processes)
	for _, p := range processes {
		blocks, _ := new(cursor).cut(new(record.Job), p, nil, budget, true)
		for _, b := range blocks {
			spans += len(b.steps) * spansPerStep
		}
	}
	return spans
}

func processOf(steps []*series.Step) diagnose.AnalyzedProcess {
	return diagnose.AnalyzedProcess{
		Process:  &diagnose.Process{Process: record.Process{Start: steps[0].Start, End: steps[len(steps)-1].End, Ending: record.Exited}},
		Observed: &observed.Process{Timeline: &series.Timeline{Steps: steps}},
	}
}

func TestBudgetHolds(t *testing.T) {
	seconds := testenv.Size(600, 150)
	steady := func(name func(number int64) int64) diagnose.AnalyzedProcess {
		all := fastSteps(20*seconds, epoch, time.Second/20, 1)
		for _, s := range all {
			s.Name = name(s.Name)
		}
		return processOf(all)
	}
	plain := steady(func(n int64) int64 { return n })
	ofMany := plain
	ofMany.Process = new(*plain.Process)
	ofMany.Identity.WorldSize = 400
	var workers []diagnose.AnalyzedProcess
	for i := range 10 * seconds {
		workers = append(workers, processOf(fastSteps(20, at(float64(i)/10), time.Millisecond, 1)))
	}

	for name, test := range map[string]struct {
		processes     []diagnose.AnalyzedProcess
		opening, rate int
	}{
		"only round numbers":  {[]diagnose.AnalyzedProcess{steady(func(int64) int64 { return 0 })}, processOpening, processRate},
		"no round numbers":    {[]diagnose.AnalyzedProcess{steady(func(n int64) int64 { return 2*n + 1 })}, processOpening, processRate},
		"many processes":      {slices.Repeat([]diagnose.AnalyzedProcess{plain}, 100), jobOpening, jobRate},
		"ranks elsewhere":     {[]diagnose.AnalyzedProcess{ofMany}, processOpening, 1},
		"short-lived workers": {workers, jobOpening, jobRate},
	} {
		// Some may be kept ahead of the budget.
		most := test.rate*seconds + (slack+2)*spansPerStep
		if got := chosen(test.processes) - test.opening; got > most || got < most/10 {
			t.Errorf("%s: %d spans after the opening, for a budget of %d", name, got, most)
		}
	}
}
