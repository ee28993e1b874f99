package phase

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// A Timeline is the history of a process, cut into steps and phases.
type Timeline struct {
	// Steps are the complete steps, oldest first. A live timeline keeps only
	// the latest ones.
	Steps []*Step
	// Count is the number of complete steps, and Duration their total length.
	Count    int
	Duration time.Duration
	// Windows is set if no loop was found, so that the steps are windows of time.
	Windows bool
	// Guessed is set unless an optimizer or the user vouches for the steps.
	Guessed bool
	// Numbered is set if the job gives its steps numbers of its own.
	Numbered bool
	// Source says in words what marks the steps, and PhaseSources what names the phases.
	Source       string
	PhaseSources []string
	// Notes say which of the user's rules came to nothing, and what the steps leave out.
	Notes []string
	// Growth lists, for each origin, the steps over which its live memory changed. Some are of views.
	// For tensors it leaves out the steps in the gaps of Watch.
	Growth      map[record.Origin][]Growth
	Watch       Watch
	HeapWindows []HeapWindow
	// Failures lists the steps from which allocations on a GPU kept failing. One
	// that fails once is routine.
	Failures []int

	plan   plan
	clock  clock
	places map[*record.Stack]*place
	// thread runs the steps. Until they are known, it is the main one.
	thread int
	step   tally
	totals phaseTable
	// milestones are in order, from that of step 1 to that of the last.
	milestones []Milestone
	// An excerpt begins with firstStep of the whole, and leaves out so many as skipped.
	firstStep, skipped int
	// forgotAt is the Count at which old detail was last dropped.
	forgotAt int
	// failing counts the latest steps in which an allocation failed.
	failing int
	// unsure counts the steps that may be several.
	unsure int
	// detailBefore is that of the time before the step under way.
	detailBefore record.Detail
	// inGaps has what Growth leaves out. Up to gapsFoldedAt, it has only the sums.
	inGaps       map[record.Origin][]Growth
	gapsFoldedAt int

	// whole sums up all that was seen. settled and boundary are what it was
	// after the first step and after the last.
	whole, settled, boundary Span
	// initial is the live memory of each origin as the first step began.
	initial map[record.Origin]int64
	// updates has the latest times at which an optimizer was entered.
	updates  []time.Time
	updating bool
	// segments sums up the changes to PyTorch's segments, and keptSegments is what
	// it was after the last step.
	segments     record.ChangeSet
	keptSegments []record.Change
	newSegments  bool
}

func newTimeline(p plan, process *record.Process) *Timeline {
	return &Timeline{
		Windows: p.source == fromClock,
		Guessed: p.source == fromClock || p.source == fromLoop || p.source == fromCalls && !p.round.updates,
		Source:  p.String(),
		Growth:  make(map[record.Origin][]Growth),
		inGaps:  make(map[record.Origin][]Growth),
		plan:    p,
		clock:   clock{plan: p, midway: process.Late, folded: !process.TrimmedBefore.IsZero()},
		places:  make(map[*record.Stack]*place),
		thread:  cmp.Or(p.thread, process.PID),
	}
}

// PhaseOf returns the phase in which the memory of a stack is born.
func (t *Timeline) PhaseOf(stack *record.Stack) string {
	return t.place(stack).phase
}

// OnLoopThread reports whether a stack is one of the thread that runs the steps.
func (t *Timeline) OnLoopThread(stack *record.Stack) bool {
	return t.plan.loop == nil || t.place(stack).region != elsewhere
}

// Imports reports whether a stack is inside an import, which runs only once.
func (t *Timeline) Imports(stack *record.Stack) bool {
	return t.place(stack).importing
}

// Boundary sums up all that was seen until the end of the last complete step,
// or all there is if no step is. After that the interpreter frees everything.
func (t *Timeline) Boundary() *Span {
	if t.boundary.End.IsZero() {
		return &t.whole
	}
	return &t.boundary
}

// Settled is Boundary for the first step.
func (t *Timeline) Settled() *Span {
	if t.Count < 2 {
		return t.Boundary()
	}
	return &t.settled
}

// Segments returns the origins of PyTorch's segments at the Boundary.
func (t *Timeline) Segments() []record.Change {
	if t.boundary.End.IsZero() {
		return t.segments.List()
	}
	return t.keptSegments
}

// LiveAfter returns the bytes of an origin at the end of a step, or for step 0 as the first began.
func (t *Timeline) LiveAfter(origin record.Origin, step int) int64 {
	bytes := t.initial[origin]
	for _, g := range slices.Concat(t.Growth[origin], t.inGaps[origin]) {
		if g.Step <= step {
			bytes += g.Bytes
		}
	}
	return bytes
}

// UpdatedBetween reports whether an optimizer is known to have begun an update between two times.
func (t *Timeline) UpdatedBetween(from, to time.Time) bool {
	return slices.ContainsFunc(t.updates, func(at time.Time) bool { return at.After(from) && at.Before(to) })
}

func (t *Timeline) noteUpdate(interval *record.Interval) {
	const kept = 64
	if interval.Stack == nil {
		return
	}
	was := t.updating
	if t.updating = t.place(interval.Stack).optimizer >= 0; t.updating && !was {
		t.updates = append(t.updates[max(0, len(t.updates)-kept):], interval.Start)
	}
}

// Calls sums up all calls into CUDA.
func (t *Timeline) Calls() []record.Call {
	return t.whole.Calls
}

// Layers returns the usage of each pool over the whole history, but for Live,
// which is that at the Boundary.
func (t *Timeline) Layers() []record.Usage {
	var layers []record.Usage
	for _, u := range t.whole.Usage {
		u.Live = t.Boundary().Level(u.Pool.Layer, u.Pool.Device)
		layers = append(layers, u.Usage)
	}
	return layers
}

// Phases sums up each phase over all complete steps, or else over what there is
// of the first. Retained and the growth of views leave out the first step, in
// which everything grows. The sums of tensors leave out the gaps.
func (t *Timeline) Phases() []Phase {
	if t.Count == 0 {
		return t.step.phases.list()
	}
	return t.totals.list()
}

// Compact drops the steps and their growth, and keeps the totals.
func (t *Timeline) Compact() {
	t.Steps, t.Growth, t.inGaps, t.initial, t.Watch.Stretches = nil, nil, nil, nil, nil
	clear(t.places)
}

// rename goes on under a plan that has the same steps.
func (t *Timeline) rename(p plan) {
	t.plan, t.clock.plan, t.thread = p, p, cmp.Or(p.thread, t.thread)
	clear(t.places)
}

func (t *Timeline) place(stack *record.Stack) *place {
	pl := t.places[stack]
	if pl == nil {
		pl = t.plan.place(stack)
		t.places[stack] = pl
	}
	return pl
}

// add reports whether the interval is the first of a step, or the first after one.
func (t *Timeline) add(interval *record.Interval) (boundary bool) {
	to := t.follow(interval)
	now := interval.Start
	t.step.advance(now)
	t.whole.End = now
	tick := t.clock.advance(interval, to)
	if tick == completes {
		if t.completeStep(); t.skipped == 0 && t.Count+1 == t.firstStep {
			t.restart()
		}
	}
	if tick == starts {
		t.detailBefore = t.step.Detail()
		t.initial = make(map[record.Origin]int64)
		for _, c := range t.step.changes.List() {
			t.initial[c.Origin] = c.Bytes
		}
	}
	t.noteUpdate(interval)
	if tick != continues {
		t.step = tally{Span: Span{Start: now, End: now}, number: t.clock.number, numbered: t.clock.numbered}
	}
	if at := t.clock.at; at != nil {
		t.step.enter(at.phase, now)
		t.credit(at)
	}

	for _, u := range interval.Usage {
		t.whole.add(Usage{Usage: u})
	}
	t.whole.Calls = record.AddCalls(t.whole.Calls, interval.Calls...)
	for _, change := range interval.Changes {
		if change.Pool.Layer == record.Segments {
			t.segments.Add(change)
			t.newSegments = true
		}
	}
	switch {
	case to == nil || interval.Cause == record.ByTimer:
	case interval.Cause != record.ByCall:
		t.step.certain += 2
	default:
		t.step.certain++
	}
	t.step.addInterval(interval, t.whole.Usage)
	if t.Windows && !t.clock.over {
		t.markBoundary()
	}
	return tick != continues
}

// follow returns the place of the thread that runs the steps, if that opened the interval.
func (t *Timeline) follow(interval *record.Interval) *place {
	if interval.Stack == nil {
		return nil
	}
	pl := t.place(interval.Stack)
	if t.plan.thread == 0 && (pl.step >= 0 || pl.works || t.plan.source == fromMarks && announcesStep(interval)) {
		t.thread = interval.Thread
	}
	// Another task of an event loop says nothing of where the loop has got to.
	byLoop := t.plan.source == fromLoop || t.plan.source == fromTrainingLoop
	elsewhere := byLoop && pl.region == elsewhere && !pl.outside
	if interval.Thread != t.thread || elsewhere {
		return nil
	}
	return pl
}

// credit notes where the name of a place comes from.
func (t *Timeline) credit(pl *place) {
	for _, origin := range pl.origins {
		if pl.region != before && !pl.importing && !slices.Contains(t.PhaseSources, origin) {
			t.PhaseSources = append(t.PhaseSources, origin)
		}
	}
}

// end takes note that the process has ended.
func (t *Timeline) end(process *record.Process) {
	if process.Ending != "" && process.Ending != record.Detached && t.clock.endsWhole() {
		t.completeStep()
		t.clock.real = false
	}
}

func (t *Timeline) markBoundary() {
	t.boundary = Span{End: t.whole.End, Usage: append(t.boundary.Usage[:0], t.whole.Usage...), Calls: append(t.boundary.Calls[:0], t.whole.Calls...)}
	if t.newSegments {
		t.keptSegments, t.newSegments = t.segments.List(), false
	}
}

func (t *Timeline) completeStep() {
	t.Count++
	t.Duration += t.step.End.Sub(t.step.Start)
	t.markBoundary()
	t.markStep()
	watched := t.markWatch()
	if t.Count == 1 {
		t.settled = Span{End: t.whole.End, Usage: slices.Clone(t.whole.Usage), Calls: slices.Clone(t.whole.Calls)}
	}
	for _, change := range t.step.changes.List() {
		layer := change.Pool.Layer
		if layer == record.Segments || layer == record.Managed || layer == record.Imported || layer == record.TensorDetail {
			continue
		}
		growth := Growth{Step: t.Count, Bytes: change.Bytes, Blocks: change.Blocks}
		if layer.IsTensors() && !watched {
			t.inGaps[change.Origin] = append(t.inGaps[change.Origin], growth)
			continue
		}
		t.Growth[change.Origin] = append(t.Growth[change.Origin], growth)
		if change.Stack == nil || layer.IsView() && layer != record.HeapSample {
			continue
		}
		// Memory from before the loop has no phase in it.
		if pl := t.place(change.Stack); pl.region != before {
			t.step.retain(pl.phase, change)
			t.credit(pl)
		}
	}

	step := &Step{Number: t.Count, Name: t.NameOf(t.Count), Span: t.step.Span, Phases: t.step.phases.list()}
	t.Steps = append(t.Steps, step)
	for _, phase := range step.Phases {
		lineage := t.totals.lineage(phase.Path)
		total := lineage[len(lineage)-1]
		if total.Start.IsZero() {
			total.Start = phase.Start
		}
		total.End = phase.End
		total.Entries += phase.Entries
		total.Active += phase.Active
		total.Calls = record.AddCalls(total.Calls, phase.Calls...)
		for _, u := range phase.Usage {
			if t.Count == 1 {
				u.Retained = 0
				if u.Pool.Layer.IsView() {
					u.Allocated, u.Freed = 0, 0
				}
			}
			if u.Pool.Layer.IsTensors() && !watched {
				u.Allocated, u.Freed = 0, 0
			}
			total.add(u)
		}
	}
	slices.SortStableFunc(step.Phases, func(a, b Phase) int { return a.Start.Compare(b.Start) })
}
