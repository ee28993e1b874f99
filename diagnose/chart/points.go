package chart

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// A Point lasts until the next.
type Point struct {
	Time time.Time
	// First and Step are the numbers of the first and the last that it covers. Outside is set if it is in no complete one.
	First, Step int64
	Outside     bool
	// Phase is empty if the point covers whole steps.
	Phase string
	// Paused is set if tensors were not watched at some time in it.
	Paused bool
	// Levels are by series.
	Levels []int64
	// Heights are by pool. They are those of the stacks, so mappings count in full.
	Heights []Height
}

// A timeSeries makes points of moments.
type timeSeries struct {
	*sampler
	// stride is how many steps share a point, unless they are detailed or one of the jumps parts them.
	stride   int
	jumps    []int
	detailed func(step int) bool
	// longest is when a point within a step is cut, though its phase goes on.
	longest time.Duration
	// most is where points are no longer cut at each change of phase.
	most int

	points []Point
	first  series.Moment
	// tops are the highest of each series so far, with the series under it.
	tops []int64
}

func newTimeSeries(s *Subject, points int, g *sampler) (overview, detail *timeSeries) {
	if points == 0 {
		return nil, nil
	}
	const cuts = 500
	t := s.Process.Observed.Timeline
	stride, longest := 1+t.Count/(points/4+1), s.Process.End.Sub(s.Process.Start)/cuts
	outside := func(step int) bool { return step == 0 || step > t.Count }
	chosen := s.chooseSteps(points / 2)
	var jumps []int
	if stride > 1 {
		jumps = s.jumps(points / 8)
	}
	return &timeSeries{sampler: g, stride: stride, jumps: jumps, detailed: outside, longest: longest},
		&timeSeries{sampler: g, stride: stride, jumps: jumps, detailed: func(step int) bool { return outside(step) || chosen(step) }, longest: longest, most: 2 * points}
}

// chooseSteps returns the test for steps that get detail: all if there is room, and else
// the first, the last, the steps of peaks and failures, and some runs in between.
func (s *Subject) chooseSteps(points int) func(step int) bool {
	const run = 4
	t, visits := s.Process.Observed.Timeline, 1
	for _, p := range t.Phases() {
		visits += p.Entries
	}
	period := run * (1 + visits/points)
	var notable []int
	for _, snapshot := range s.Process.Observed.Snapshots {
		if snapshot.Trigger != record.OnSchedule {
			notable = append(notable, t.StepAt(snapshot.Time))
		}
	}
	return func(step int) bool {
		return (step-1)%period < run || step > t.Count-run || slices.ContainsFunc(notable, func(n int) bool { return n-1 <= step && step <= n+1 })
	}
}

// begin ends the point under way if a moment does not belong in it. The sampler has not seen the moment yet.
func (t *timeSeries) begin(m series.Moment) {
	if t == nil {
		return
	}
	first, fine := t.first, t.detailed(m.Step)
	switch {
	case t.points == nil, fine != t.detailed(first.Step):
	case !fine && m.Step != first.Step && t.runOf(m.Step) != t.runOf(first.Step):
	case fine && (m.Step != first.Step || m.Start.Sub(first.Start) > t.longest):
	case fine && m.Phase != first.Phase && len(t.points) < t.most:
	default:
		if m.Step != first.Step {
			t.points[len(t.points)-1].Step = t.name(m.Step)
		}
		return
	}
	t.end()
	p := Point{Time: m.Start, Outside: m.Step == 0 || m.Step > t.Process.Observed.Timeline.Count}
	if m.Step > 0 {
		p.Step = t.name(m.Step)
	}
	p.First, p.Heights = p.Step, make([]Height, len(t.pools))
	if fine {
		p.Phase = cmp.Or(m.Phase, "other")
	}
	t.points, t.first, t.tops = append(t.points, p), m, make([]int64, len(t.series))
}

// runOf returns a number that the steps of one point share.
func (t *timeSeries) runOf(step int) int {
	jumps, _ := slices.BinarySearch(t.jumps, step+1)
	return (step-1)/t.stride + jumps
}

// add takes in the sampler's latest interval.
func (t *timeSeries) add() {
	if t == nil {
		return
	}
	p := &t.points[len(t.points)-1]
	p.Paused = p.Paused || t.paused()
	for i, height := range t.heights {
		p.Heights[i].raise(height)
	}
	var under int64
	for i, s := range t.series {
		if !t.stacks(i) {
			under = 0
		}
		under += t.peaks[i]
		t.tops[i] = max(t.tops[i], under)
		if s.IsLine() {
			under = 0
		}
	}
}

// stacks reports whether a series lies on the one before.
func (g *sampler) stacks(i int) bool {
	s := g.series
	return i > 0 && !s[i].IsLine() && !s[i-1].IsLine() && s[i].OnGPU == s[i-1].OnGPU && s[i].Device == s[i-1].Device
}

func (t *timeSeries) end() {
	if t.points == nil {
		return
	}
	p := &t.points[len(t.points)-1]
	p.Levels = slices.Clone(t.tops)
	for i, s := range t.series {
		switch {
		case p.Phase == "" && !s.IsLine():
			p.Levels[i] = t.ends[i]
		case t.stacks(i):
			p.Levels[i] -= t.tops[i-1]
		}
	}
}

func (t *timeSeries) done() []Point {
	if t == nil {
		return nil
	}
	t.end()
	return t.points
}
