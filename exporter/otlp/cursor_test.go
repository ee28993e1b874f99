package otlp

import (
	"testing"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

func unjudged(steps []*series.Step) *diagnose.Analysis {
	r := report(steps)
	r.Processes[0].Judged = false
	return r
}

func windows(steps []*series.Step, findings ...diagnose.Finding) *diagnose.Analysis {
	r := report(steps, findings...)
	r.Of(&r.Processes[0]).Observed.Timeline.NoLoop = true
	return r
}

func TestStepsFlowWhileTheJobRuns(t *testing.T) {
	r := start(t)
	r.after(time.Second, unjudged(steps(1, 3)))
	equal(t, "before the verdict", len(r.delivered()), 0)

	r.after(time.Second, report(steps(1, 4), leak()))
	equal(t, "leaking steps", numbers(leaking(r.delivered())), []int64{3, 4})

	r.after(blockPeriod-1, report(steps(2, 5), leak()))
	equal(t, "traces in an open block", len(r.delivered().Named("steps")), 1)
	r.after(1, report(steps(3, 6), leak()))
	spans := r.delivered()
	equal(t, "steps", numbers(spans.Named("step")), []int64{1, 2, 3, 4, 5, 6})
	equal(t, "traces", len(spans.Named("steps")), 2)
	equal(t, "finding spans", len(spans.Named("finding")), 1)

	f := leak()
	equal(t, "marks", r.Sent(), []record.Sent{{Endpoint: r.receiver.URL + tracesPath, Process: 1, Through: at(6), Findings: []string{f.Key()}}})
	equal(t, "marks that have moved since", r.Sent(), nil)
	equal(t, "warnings", r.warnings, nil)
}

func TestHoldEnds(t *testing.T) {
	ended := unjudged(steps(1, 2))
	ended.Processes[0].Ending = record.Exited
	for _, test := range []struct {
		name        string
		first, then *diagnose.Analysis
		wait        time.Duration
		steps       int
	}{
		{"not yet", unjudged(steps(1, 1)), unjudged(steps(1, 2)), maxHold - 1, 0},
		{"in time", unjudged(steps(1, 1)), unjudged(steps(1, 2)), maxHold, 2},
		{"with the process", unjudged(steps(1, 1)), ended, 1, 2},
		{"not yet for windows", windows(steps(1, 1)), windows(steps(1, 2)), maxHold - 1, 0},
		{"in time for windows", windows(steps(1, 1)), windows(steps(1, 2)), maxHold, 2},
		{"not by a slow start", windows(steps(1, 1)), unjudged(steps(1, 2)), maxHold, 0},
	} {
		t.Run(test.name, func(t *testing.T) {
			r := start(t)
			r.after(0, test.first)
			r.after(test.wait, test.then)
			equal(t, "steps", len(r.delivered().Named("step")), test.steps)
		})
	}
}

func TestHelpersAreLeftOut(t *testing.T) {
	all := steps(1, 3)
	for _, s := range all {
		s.Usage[0].Pool = record.Pool{Layer: record.Mmap, Device: record.NoDevice}
	}
	spans, stats := start(t).finish(windows(all))
	equal(t, "spans", len(spans), 0)
	equal(t, "trace to open", stats.TraceID, "")

	spans, _ = start(t).finish(windows(all, leak()))
	equal(t, "windows of a leaking helper", values(spans.Named("step"), "memphase.window"), []any{true, true, true})
}

func TestRebuiltTimeline(t *testing.T) {
	r := start(t)
	r.after(0, report(steps(1, 5)))
	longer := steps(1, 4)
	for i, s := range longer {
		s.Start, s.End, s.Phases = at(float64(2*i)), at(float64(2*i+2)), nil
	}
	spans, _ := r.finish(report(longer))
	equal(t, "steps", numbers(spans.Named("step")), []int64{1, 2, 3, 4, 5, 4})
}

func TestFindingsChange(t *testing.T) {
	low, medium, grown := leak(), leak(), leak()
	low.Confidence, medium.Confidence = diagnose.Low, diagnose.Medium
	grown.Bytes *= 2

	r := start(t)
	// An early doubt that passes is never sent.
	for _, findings := range [][]diagnose.Finding{{low}, nil, {medium}, {leak()}, {grown}, nil, {leak()}} {
		next := report(steps(1, 5), findings...)
		r.after(blockPeriod, next)
		clear(next.Findings)
		clear(next.Processes)
	}
	spans := r.delivered().Named("finding")
	equal(t, "changes", values(spans, "memphase.finding.change"), []any{"raised", "revised", "withdrawn", "raised"})
	equal(t, "confidence", values(spans, "memphase.finding.confidence"), []any{"medium", "high", "high", "high"})
	equal(t, "errors", values(spans.Errors(), "memphase.finding.change"), []any{"raised", "revised", "raised"})
	if spans[0].ID == spans[3].ID {
		t.Error("two raises share an ID")
	}
}

func TestNothingGoesTwice(t *testing.T) {
	gone := leak()
	gone.Phase = "eval"
	first := start(t)
	first.finish(report(steps(1, 3), leak(), gone))

	elsewhere := record.Sent{Endpoint: "http://elsewhere", Process: 1, Through: at(99)}
	second := newRig(t, first.receiver, append(first.Sent(), elsewhere)...)
	spans, stats := second.finish(report(steps(1, 5), leak()))
	equal(t, "steps", numbers(spans.Named("step")), []int64{1, 2, 3, 4, 5})
	equal(t, "changes", values(spans.Named("finding"), "memphase.finding.change"), []any{"raised", "raised", "withdrawn"})
	equal(t, "skipped", stats.SkippedSteps, 3)

	_, stats = newRig(t, first.receiver, second.Sent()...).finish(report(steps(1, 5), leak()))
	equal(t, "a third export", stats, Stats{Endpoint: first.receiver.URL + tracesPath, SkippedSteps: 5})
}

func TestEndedProcessesAreForgotten(t *testing.T) {
	r := start(t)
	for id := range record.ProcessID(50) {
		f := leak()
		f.Process = id
		next := reportOf(id, steps(1, 3), f)
		next.Processes[0].Ending = record.Exited
		r.after(time.Second, next)
		r.after(time.Second, next)
	}
	equal(t, "finding spans", len(r.delivered().Named("finding")), 50)
	equal(t, "marks", len(r.Sent()), 50)
	r.after(time.Second, diagnose.NewAnalysis(record.Job{}))
	equal(t, "cursors, marks and traces", []int{len(r.cursors), len(r.sender.marks), len(r.sender.traces)}, []int{0, 0, 0})
}

func TestGapsAreFilledLater(t *testing.T) {
	r := start(t)
	r.after(0, report(steps(1, 2)))
	r.after(blockPeriod, report(steps(5, 6), leak()))
	r.after(blockPeriod, report(steps(6, 7), leak()))
	spans, _ := r.finish(report(steps(9, 10), leak()))
	equal(t, "steps", numbers(spans.Named("step")), []int64{1, 2, 5, 6, 7, 9, 10})
	equal(t, "dropped", r.Counts().Dropped, 3*spansPerStep)

	marks := r.Sent()
	filler := newRig(t, r.receiver, marks...)
	spans, stats := filler.finish(report(steps(1, 10), leak()))
	equal(t, "steps", numbers(spans.Named("step")), []int64{1, 2, 5, 6, 7, 9, 10, 3, 4, 8})
	equal(t, "skipped", stats.SkippedSteps, 7)
	equal(t, "finding spans", len(spans.Named("finding")), 1)

	_, stats = newRig(t, r.receiver, append(marks, filler.Sent()...)...).finish(report(steps(1, 10), leak()))
	equal(t, "spans of a third export", stats.Spans, 0)
	equal(t, "warnings", len(r.warnings), 1)
}
