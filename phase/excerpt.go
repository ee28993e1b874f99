package phase

import (
	"iter"
	"maps"
	"slices"

	"github.com/memphase/memphase/record"
)

// Excerpt returns the timeline of some steps of the history that t was built from, as if
// no others had been seen. They count from 1, and keep their names. If the last is
// Count+1, it takes in what follows the last complete step. It also returns the
// intervals up to there.
func (t *Timeline) Excerpt(history *record.History, first, last int) (*Timeline, []record.Interval) {
	part := newTimeline(t.plan, &history.Process)
	part.Notes, part.firstStep = t.Notes, first
	for i := range history.Intervals {
		if part.add(&history.Intervals[i]); part.skipped+part.Count >= last {
			return part, history.Intervals[:i+1]
		}
	}
	part.end(&history.Process)
	return part, history.Intervals
}

// restart forgets the steps so far, but for what they have left in memory.
func (t *Timeline) restart() {
	for _, changes := range []map[record.Origin][]Growth{t.Growth, t.inGaps} {
		for origin, list := range changes {
			for _, g := range list {
				t.initial[origin] += g.Bytes
			}
		}
		clear(changes)
	}
	for i, u := range t.whole.Usage {
		t.whole.Usage[i] = Usage{Usage: record.Usage{Pool: u.Pool, Peak: u.Live, Live: u.Live}}
	}
	t.skipped, t.Count, t.Duration, t.unsure, t.failing = t.Count, 0, 0, 0, 0
	t.Steps, t.milestones, t.HeapWindows, t.Failures, t.whole.Calls = nil, nil, nil, nil, nil
	t.totals, t.Watch = phaseTable{}, Watch{}
}

// Narrow returns a timeline whose steps and totals have only some phases and pools.
// It is for showing, and must not be extended or diagnosed.
func (t *Timeline) Narrow(hasPhase func(path string) bool, hasPool func(record.Pool) bool) *Timeline {
	span := func(s Span) Span {
		s.Usage = slices.DeleteFunc(slices.Clone(s.Usage), func(u Usage) bool { return !u.Pool.Layer.IsView() && !hasPool(u.Pool) })
		return s
	}
	phases := func(all []Phase) (kept []Phase) {
		for _, p := range all {
			// A phase is shown under those around it.
			if slices.ContainsFunc(all, func(inner Phase) bool { return Within(inner.Path, p.Path) && hasPhase(inner.Path) }) {
				p.Span = span(p.Span)
				kept = append(kept, p)
			}
		}
		return kept
	}

	narrow := *t
	narrow.totals, narrow.Steps, narrow.Growth = phaseTable{}, nil, maps.Clone(t.Growth)
	for _, p := range phases(t.Phases()) {
		narrow.totals.phases = append(narrow.totals.phases, &p)
	}
	narrow.step.phases = narrow.totals
	for _, step := range t.Steps {
		narrow.Steps = append(narrow.Steps, &Step{step.Number, step.Name, span(step.Span), phases(step.Phases)})
	}
	maps.DeleteFunc(narrow.Growth, func(o record.Origin, _ []Growth) bool {
		return !hasPool(o.Pool) || o.Stack != nil && !hasPhase(t.PhaseOf(o.Stack))
	})
	return &narrow
}

// A Moment is an interval, and its place in a timeline.
type Moment struct {
	*record.Interval
	// Step is 0 before the first, and Count+1 after the last that is complete.
	Step int
	// Phase is that of the thread that runs the steps, or empty until that has been seen.
	Phase string
}

// Moments places the intervals of the history that the timeline was built from.
func (t *Timeline) Moments(history *record.History) iter.Seq[Moment] {
	return func(yield func(Moment) bool) {
		again, ticks := newTimeline(t.plan, &history.Process), 0
		again.places = t.places
		for i := range history.Intervals {
			interval := &history.Intervals[i]
			if again.clock.advance(interval, again.follow(interval)) != continues {
				ticks++
			}
			if !yield(Moment{interval, max(0, ticks-t.skipped), again.Current()}) {
				return
			}
		}
	}
}

// Current returns the phase in which the thread that runs the steps was last seen, or "".
func (t *Timeline) Current() string {
	if t.clock.at == nil {
		return ""
	}
	return t.clock.at.phase
}
