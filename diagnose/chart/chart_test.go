package chart_test

import (
	"slices"
	"testing"

	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/chart"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

const weights, leak, spike = 1 << 30, 1 << 20, 5 << 30

// subject has weights, a leak in score, and a spike in its 77th step.
func subject(t *testing.T, steps int, part analysis.Steps) *chart.Subject {
	job := jobtest.New()
	job.Call("build", weights, 10)
	job.Loop(steps, func(step int) {
		job.Call("load", 0, 0)
		if job.Call("score", leak, 1); step == 77 {
			job.Intervals[len(job.Intervals)-1].Usage[0].Peak = spike
		}
	})
	rules, err := phase.NewRules(nil, "")
	if err != nil {
		t.Fatal(err)
	}
	a := analysis.AnalyzeSteps(job.Recording(), rules, part)
	return &chart.Subject{Analysis: a, Process: a.Of(&a.Processes[0]), Findings: a.Findings}
}

func sum(c *chart.Data) (live, leaked int64) {
	for _, b := range c.Blames {
		leaked += chart.Sum(b.Stacks)
	}
	return chart.Sum(c.Stacks), leaked
}

func TestKeepsToItsSizeAndLosesNoPeak(t *testing.T) {
	for _, steps := range []int{100, 20_000} {
		size := chart.Size{Points: 1000, Columns: 50, Changes: 1000}
		c := subject(t, steps, analysis.Steps{}).Build(size)
		if len(c.Overview) > size.Points || len(c.Detail) > size.Points || len(c.Columns) > size.Columns {
			t.Errorf("%d steps take %d and %d points, and %d columns", steps, len(c.Overview), len(c.Detail), len(c.Columns))
		}
		line := slices.IndexFunc(c.Series, func(s chart.Series) bool { return s.Name == chart.Allocated })
		for _, points := range [][]chart.Point{c.Overview, c.Detail} {
			if !slices.ContainsFunc(points, func(p chart.Point) bool { return p.Levels[line] == spike && p.First == 77 && p.Step == 77 }) {
				t.Errorf("of %d steps, the spike is lost, or shown for other steps too", steps)
			}
		}
		for _, p := range c.Overview {
			if !p.Outside && p.Levels[0] != weights+p.Step*leak {
				t.Fatalf("step %d ends with %d bytes", p.Step, p.Levels[0])
			}
		}
		last := c.Columns[len(c.Columns)-1].Last
		if live, leaked := sum(c); leaked != int64(steps)*leak || live != weights+leaked || last != int64(steps) {
			t.Errorf("%d steps leave %d bytes by step %d, of which %d leaked", steps, live, last, leaked)
		}
	}
}

func TestExcerpt(t *testing.T) {
	c := subject(t, 100, analysis.Steps{First: 41, Last: 60, Limited: true}).Build(chart.Size{Points: 1000, Columns: 50})
	if first, last := c.Overview[0], c.Overview[len(c.Overview)-1]; first.Step != 41 || last.Step != 60 || c.Columns[0].First != 41 {
		t.Errorf("it runs from %+v to %+v", first, last)
	}
	if live, leaked := sum(c); live != weights+60*leak || leaked != 20*leak || c.Allocated[chart.Birth{Pool: jobtest.Pool, Phase: "score"}] != 20*leak {
		t.Errorf("%d bytes are live, %d leaked, and %v were allocated", live, leaked, c.Allocated)
	}
}

// A finding on the heap rests on a few sampled steps, which no usage of a layer shows.
func TestEstimate(t *testing.T) {
	s := subject(t, 100, analysis.Steps{})
	f := &s.Findings[0]
	f.Pool, f.FirstStep, f.Bytes = record.Pool{Layer: record.Heap, Device: record.NoDevice}, 51, 50<<20
	usages := s.Build(chart.Size{Columns: 100}).Blames[0].Stacks
	if len(usages) != 1 || !usages[0].Estimated || usages[0].Stack != f.Stack || usages[0].Grown() != f.Bytes || usages[0].Changes[0].Column != 50 {
		t.Errorf("the leaking usages are %+v", usages)
	}
}
