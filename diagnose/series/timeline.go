// Package series adds up the intervals of a process by step, by phase and by origin.
// Package phase says where the steps and phases are, and judging the sums is left
// to package diagnose.
//
// The result is a [Timeline]. [Build] makes one from a whole history, and a [Tracker]
// keeps one up to date, in bounded memory, while the process runs.
package series

import (
	"sort"
	"time"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A Timeline is the history of a process, cut into steps and phases. Its methods
// only read it, but for Compact.
type Timeline struct {
	// Steps are the complete steps, oldest first. A live timeline keeps only
	// the latest ones.
	Steps []*Step
	// LastWatched has the latest few steps that lie in no gap, however long ago.
	LastWatched []*Step
	// Count is the number of complete steps, and Duration their total length.
	Count    int
	Duration time.Duration

	// NoLoop is set if no loop was found, so that the steps are slices of time, or if Cells is set the cells of a notebook.
	NoLoop, Cells bool
	// CellRuns counts the times that a notebook was seen to begin a cell. InCell is set until it waits again.
	CellRuns int
	InCell   bool
	// Dispatches is set once the job has called a jitted function. Its arrays are blocks of the heap.
	Dispatches bool
	// Guessed is set unless an optimizer or the user vouches for the steps.
	Guessed bool
	// Numbered is set if the job gives its steps numbers of its own.
	Numbered bool
	// Source says in words what marks the steps, and PhaseSources what names the phases.
	Source       string
	PhaseSources []string
	// Notes say which of the user's rules came to nothing.
	Notes []string
	// Stacks gives the phase and the site of a stack.
	Stacks *phase.Classifier

	Totals      Totals
	Ends        StepEnds
	Origins     Origins
	Gaps        Gaps
	HeapWindows HeapWindows
	Optimizer   Optimizer
	Highs       Highs
	Outlines    Outlines
	// Failures lists the steps from which allocations on a GPU kept failing.
	Failures []int
	// OtherLoops has a timeline for each loop that ran before the steps or after them, and is worth judging, in order of time.
	OtherLoops []*Timeline

	// afterLoop is nil until the thread has left the loop behind, and then sums up the time since.
	afterLoop *Span
	// atReturn has the levels at which the caller of the loop's function was first seen past the call, or is nil.
	atReturn     *Span
	phases       *phaseTable
	currentPhase string
	// unsure counts the steps that may each be several.
	unsure int
	// skipped counts the steps of the history that came before step 1 of an excerpt.
	skipped int
}

// Phases sums up each phase over all complete steps, or else over what there is
// of the first. Retained and the growth of views leave out the first step, in
// which everything grows. The sums of tensors leave out the gaps, and the time of
// short steps in a pause is split as in the watched steps.
func (t *Timeline) Phases() []Phase {
	return t.phases.list()
}

// CurrentPhase returns the phase in which the thread that runs the steps was last seen, or "".
func (t *Timeline) CurrentPhase() string {
	return t.currentPhase
}

// Unsure reports whether it took the timer to tell most steps apart, though they
// were too short for that. Some of them will be several.
func (t *Timeline) Unsure() bool {
	return !t.NoLoop && 2*t.unsure > t.Count
}

// EndOf returns when a complete step ended.
func (t *Timeline) EndOf(step int) time.Time {
	return time.Unix(0, t.Ends.Of(step).End)
}

// NameOf returns the number that the job itself gave a step, or else the step's own.
func (t *Timeline) NameOf(step int) int64 {
	if step < 1 || step > t.Count {
		return int64(step)
	}
	return t.Ends.Of(step).Name
}

// StepAt returns the number of the step that was under way at some time.
func (t *Timeline) StepAt(at time.Time) int {
	return 1 + sort.Search(t.Count, func(i int) bool { return t.Ends.Of(i+1).End >= at.UnixNano() })
}

// Watched reports whether a step is known to lie in no gap. It may be the one under way.
func (t *Timeline) Watched(step int) bool {
	if step > t.Count {
		return t.Gaps.watching()
	}
	return t.Gaps.watched(step)
}

// WatchedLately returns how many of the latest steps lie in no gap.
func (t *Timeline) WatchedLately() int {
	switch n := len(t.Gaps.Latest); {
	case !t.Gaps.watching():
		return 0
	case n == 0:
		return t.Count
	default:
		return t.Count - t.Gaps.Latest[n-1].Last
	}
}

// LeftLoop reports whether the thread has left the loop behind, as it does to exit.
func (t *Timeline) LeftLoop() bool { return t.afterLoop != nil }

// AllocatedAfterLoop returns the bytes that were allocated in a pool once the thread had left the loop.
func (t *Timeline) AllocatedAfterLoop(pool record.Pool) int64 {
	if t.afterLoop == nil {
		return 0
	}
	return t.afterLoop.find(pool).Allocated
}

// GrowthAtReturn returns by how much a pool was above its level after the first step once the loop's function had returned, or zero.
func (t *Timeline) GrowthAtReturn(pool record.Pool) int64 {
	if t.atReturn == nil {
		return 0
	}
	return t.atReturn.Level(pool) - t.Totals.Settled().Level(pool)
}

// Latest returns the timeline of the loop that ran last, which may be this one.
func (t *Timeline) Latest() *Timeline {
	if n := len(t.OtherLoops); n > 0 && t.OtherLoops[n-1].Follows(t) {
		return t.OtherLoops[n-1]
	}
	return t
}

// Follows reports whether the last step of one loop came after that of another.
func (t *Timeline) Follows(other *Timeline) bool { return t.Ends.last().End > other.Ends.last().End }

// Compact drops the steps and their growth, and keeps the totals. It is for the
// timeline of a process that has ended, and has been diagnosed.
func (t *Timeline) Compact() {
	t.Steps, t.Gaps.Stretches, t.Outlines = nil, nil, Outlines{}
	t.Origins.compact()
	for _, other := range t.OtherLoops {
		other.Compact()
	}
	if t.Stacks != nil {
		t.Stacks = phase.NewClassifier(t.Stacks.Plan())
	}
}

// latest returns up to the n last items of a list.
func latest[T any](list []T, n int) []T {
	return list[max(0, len(list)-n):]
}
