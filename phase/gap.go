package phase

import (
	"slices"
	"sort"
	"time"

	"github.com/memphase/memphase/record"
)

// A Gap is a run of steps whose tensors were not watched in full. It takes in the step that
// follows, which frees what has no stack, and so seems to keep all that it makes.
type Gap struct {
	First, Last int
	Start, End  time.Time
	// Detail is the least that there was.
	Detail record.Detail
}

// A Stretch is a run of steps in no gap.
type Stretch struct {
	// Ends are those of its first few steps, and of its last.
	Ends []Milestone
}

// First returns the number of the stretch's first step.
func (s Stretch) First() int { return s.Ends[0].Step }

// Last returns that of its last.
func (s Stretch) Last() int { return s.Ends[len(s.Ends)-1].Step }

// A Watch says in which steps tensors were watched in full. If that is all, it is the zero value.
type Watch struct {
	// FirstGap is the step in which the first began.
	FirstGap int
	// Gaps and Stretches are the latest of those from then on.
	Gaps      []Gap
	Stretches []Stretch
	// GapCount and GapSteps take in all.
	GapCount, GapSteps int
}

var detailPool = record.Pool{Layer: record.TensorDetail, Device: record.NoDevice}

const keptGaps, keptStretches, keptEnds = 256, 64, 16

// Detail returns the least with which tensors were watched in a span.
func (s *Span) Detail() record.Detail {
	return record.Detail(s.find(record.TensorDetail, record.NoDevice).Peak)
}

// ProbeTime returns what probes took from the busiest thread in a span, to a millisecond.
func (s *Span) ProbeTime() time.Duration {
	return time.Duration(s.find(record.ProbeTime, record.NoDevice).Allocated)
}

// Watched reports whether a step is known to lie in no gap. It may be the one under way.
func (t *Timeline) Watched(step int) bool {
	w := &t.Watch
	if step > t.Count {
		return t.step.Detail() == record.Full && t.detailBefore == record.Full
	}
	i := sort.Search(len(w.Stretches), func(i int) bool { return w.Stretches[i].Last() >= step })
	return w.FirstGap == 0 || step < w.FirstGap || i < len(w.Stretches) && w.Stretches[i].First() <= step
}

// WatchedLately returns how many of the latest steps lie in no gap.
func (t *Timeline) WatchedLately() int {
	switch n := len(t.Watch.Gaps); {
	case !t.Watched(t.Count + 1):
		return 0
	case n == 0:
		return t.Count
	default:
		return t.Count - t.Watch.Gaps[n-1].Last
	}
}

// markWatch files the step that has just been completed, and returns whether it lies in no gap.
func (t *Timeline) markWatch() (watched bool) {
	w, detail := &t.Watch, max(t.step.Detail(), t.detailBefore)
	t.detailBefore = t.step.Detail()
	if detail == record.Full {
		if w.FirstGap > 0 {
			w.addWatched(t.milestones[len(t.milestones)-1])
		}
		return true
	}

	if w.GapSteps++; w.FirstGap == 0 {
		w.FirstGap = t.Count
	}
	if n := len(w.Gaps); n == 0 || w.Gaps[n-1].Last < t.Count-1 {
		w.Gaps = append(w.Gaps[max(0, n-keptGaps+1):], Gap{First: t.Count, Start: t.step.Start})
		w.GapCount++
	}
	gap := &w.Gaps[len(w.Gaps)-1]
	gap.Last, gap.End, gap.Detail = t.Count, t.step.End, max(gap.Detail, detail)
	return false
}

func (w *Watch) addWatched(end Milestone) {
	if n := len(w.Stretches); n == 0 || w.Stretches[n-1].Last() < end.Step-1 {
		w.Stretches = append(w.Stretches[max(0, n-keptStretches+1):], Stretch{})
	}
	s := &w.Stretches[len(w.Stretches)-1]
	s.Ends = append(s.Ends[:min(len(s.Ends), keptEnds-1)], end)
}

// Remembers reports whether [Timeline.LiveAfter] is right for tensors, before a step and after it.
func (t *Timeline) Remembers(step int) bool {
	return t.Watch.FirstGap == 0 || step < t.Watch.FirstGap || step > t.gapsFoldedAt
}

// forgetGaps keeps only the sums of the older changes in gaps.
func (t *Timeline) forgetGaps() {
	cut := t.Count - forgetPeriod
	if t.Watch.FirstGap == 0 || cut <= t.Watch.FirstGap {
		return
	}
	t.gapsFoldedAt = cut
	for origin, changes := range t.inGaps {
		n, _ := findStep(changes, cut+1)
		kept := slices.Concat(foldInto([]int{cut}, changes[:n]), changes[n:])
		if t.inGaps[origin] = kept; len(kept) == 1 && kept[0].Bytes == 0 {
			delete(t.inGaps, origin)
		}
	}
}
