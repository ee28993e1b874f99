package series

import (
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// persistentFailures is how many steps in a row must have a failed allocation for
// that to be listed. PyTorch fails once as a routine, flushes its cache, and goes on.
const persistentFailures = 2

// Build returns the timeline of a whole history.
func Build(r *phase.Rules, history *record.History) *Timeline {
	detector := phase.Detect(r, history)
	plan := detector.Plan()
	build := func(plan phase.Plan) *Timeline {
		b := newBuilder(plan, &history.Process)
		for i := range history.Intervals {
			b.add(&history.Intervals[i])
		}
		b.end(&history.Process)
		return b.timeline
	}
	t := build(plan)
	t.Notes = detector.Notes(plan)
	for _, other := range detector.OtherLoops(plan) {
		t.OtherLoops = append(t.OtherLoops, build(other))
	}
	return t
}

// A builder sums up the step under way, and hands each complete step to the parts of a timeline.
type builder struct {
	process  *record.Process
	timeline *Timeline
	stepper  *phase.Stepper
	step     *openStep
	// failing counts the latest steps in a row in which an allocation failed.
	failing int
	// forgotAt is the number of steps at which old detail was last dropped.
	forgotAt int
	// latestInLoop is the loop's thread's latest stack from before it left the loop.
	latestInLoop *record.Stack
	// usage is reused for each interval.
	usage []Usage
}

func newBuilder(plan phase.Plan, process *record.Process) *builder {
	stacks := phase.NewClassifier(plan)
	return &builder{
		process:  process,
		timeline: &Timeline{NoLoop: plan.NoLoop(), Cells: plan.Cells(), Guessed: plan.Guessed(), Source: plan.Source(), Stacks: stacks, Origins: newOrigins()},
		stepper:  phase.NewStepper(stacks, process),
		step:     &openStep{},
	}
}

// add takes the process's next interval, and says what it did to the step under way.
func (b *builder) add(interval *record.Interval) phase.Boundary {
	boundary := b.advance(interval)
	b.sum(interval)
	return boundary
}

// advance is the first half of add. It moves on to the start of an interval, where a step may end.
func (b *builder) advance(interval *record.Interval) phase.Boundary {
	t, now := b.timeline, interval.Start
	b.step.advance(now)
	t.Totals.advance(now)
	boundary, completed := b.stepper.Advance(interval)
	switch boundary {
	case phase.Continues:
		return boundary
	case phase.Starts:
		t.Gaps.start()
		t.Origins.start(b.step.changes.List())
	case phase.Completes:
		b.complete(completed)
	}
	*b.step = openStep{Span: Span{Start: now, End: now}}
	t.Outlines.begin(t.skipped+t.Count < detailedSteps && !t.NoLoop)
	return boundary
}

// sum is the second half of add. It adds the interval to the step and the phase that it lies in.
func (b *builder) sum(interval *record.Interval) {
	t := b.timeline
	if t.Count == 0 {
		// Until a step is complete, the phases of the one under way are all that there is to show.
		t.phases = &b.step.phases
	}
	t.Dispatches = t.Dispatches || interval.Cause == record.ByDispatch
	if interval.Stack != nil {
		at := t.Stacks.Place(interval.Stack)
		t.Optimizer.observe(interval.Start, at.InOptimizer(), phase.Ends(at.Phase(), "backward"))
		if at.RunsCell() && !t.InCell {
			t.CellRuns++
		}
		t.InCell = at.RunsCell() || t.InCell && !at.AwaitsCell()
	}
	if at := b.stepper.Place(); at != nil {
		t.currentPhase = at.Phase()
		b.step.enter(at.Phase())
		b.noteSources(at)
	}

	b.noteReturn(interval.Stack)
	b.step.Probing.Extend(interval.Probing.After(t.Totals.whole.Probing))
	b.usage = t.Totals.add(interval, b.usage)
	b.step.add(interval, b.usage)
	t.Gaps.observe(&b.step.Span)
	t.Highs.observe(interval, b.usage, t.Count+1, t.currentPhase)
	if b.stepper.PastLoop() && t.Count > 0 && t.Gaps.First > 0 {
		t.Highs.backdate(interval.Start, t.Totals.Boundary(), &b.step.Span, t.Count)
	}
	t.Outlines.observe(interval, t.currentPhase)
	if t.afterLoop = nil; b.stepper.PastLoop() {
		t.afterLoop = &b.step.Span
	}
	// A slice of time ends nowhere in particular, so the latest levels are as good as those at its end.
	if t.NoLoop && !b.stepper.PastLoop() {
		t.Totals.moveBoundary()
	}
}

// noteReturn keeps the levels of the moment at which the caller of the loop's function is first seen past the call.
// Until then the function's variables are still being freed.
func (b *builder) noteReturn(stack *record.Stack) {
	t := b.timeline
	if stack == nil || !t.Stacks.OnLoopThread(stack) {
		return
	}
	if !b.stepper.PastLoop() {
		b.latestInLoop, t.atReturn = stack, nil
		return
	}
	if t.atReturn != nil || b.latestInLoop == nil {
		return
	}
	frames, function := b.latestInLoop.Calls(), t.Stacks.Plan().LoopFunction()
	i := slices.IndexFunc(frames, func(f record.Frame) bool { return f.Function == function })
	if i < 0 || i+1 == len(frames) {
		return
	}
	call := frames[i+1]
	if slices.ContainsFunc(stack.Frames, func(f record.Frame) bool { return f.Function == call.Function && f.Line != call.Line }) {
		levels := t.Totals.whole.clone()
		t.atReturn = &levels
	}
}

// end completes the step under way, if the process has ended with its work done.
func (b *builder) end(process *record.Process) {
	if completed, ok := b.stepper.End(process); ok {
		b.complete(completed)
	}
}

// complete adds the step under way to the timeline.
func (b *builder) complete(completed phase.StepInfo) {
	t, span := b.timeline, &b.step.Span
	t.Count++
	t.Duration += span.End.Sub(span.Start)
	if completed.Unsure {
		t.unsure++
	}
	t.Numbered = completed.Named
	name := int64(t.skipped + t.Count)
	if completed.Named {
		name = completed.Name
	}

	t.Totals.endStep()
	end := t.Ends.add(name, span, b.process.AllocatorRead)
	watched := t.Gaps.endStep(span, end)
	t.HeapWindows.addStep(t.Count, span)
	if watched && t.Count > 1 {
		t.Outlines.complete(t.Count)
	}
	b.noteFailures(span.Calls)
	for _, change := range b.step.changes.List() {
		if t.Origins.add(t.Count, change, watched) || change.Pool.Layer.IsTensors() && b.process.Lists(change.Pool.Layer) {
			b.retain(change)
		}
	}

	phases := b.step.phases.list()
	if t.Count == 1 {
		t.phases = &phaseTable{}
	}
	t.phases.addStep(phases, t.Count == 1 && !t.Cells, watched, b.process.AllocatorRead && span.Detail() == record.Paused)
	t.phases.timing.addStep(b.step, watched && t.Count > 1)
	slices.SortStableFunc(phases, func(a, b Phase) int { return a.Start.Compare(b.Start) })
	t.Steps = append(t.Steps, &Step{Number: t.Count, Name: name, Span: *span, Phases: phases})
	if watched {
		t.LastWatched = append(latest(t.LastWatched, keptWatched), t.Steps[len(t.Steps)-1])
	}
}

// retain credits an origin's growth over the step to the phase in which it was born.
func (b *builder) retain(change record.Change) {
	if change.Stack == nil || change.Pool.IsView() && change.Pool.View != record.HeapSample {
		return
	}
	// Memory from before the loop has no phase in it.
	if at := b.timeline.Stacks.Place(change.Stack); !at.BeforeLoop() {
		b.step.retain(at.Phase(), change)
		b.noteSources(at)
	}
}

// noteSources lists where the name of a place comes from.
func (b *builder) noteSources(at *phase.Place) {
	t := b.timeline
	for _, source := range at.NameSources() {
		if !slices.Contains(t.PhaseSources, source) {
			t.PhaseSources = append(t.PhaseSources, source)
		}
	}
}

// noteFailures takes the calls of the step that has just been completed.
func (b *builder) noteFailures(calls []record.Call) {
	if !slices.ContainsFunc(calls, isFailedAllocation) {
		b.failing = 0
		return
	}
	b.failing++
	if t := b.timeline; b.failing == persistentFailures {
		t.Failures = append(t.Failures, t.Count-persistentFailures+1)
	}
}

func isFailedAllocation(c record.Call) bool {
	return c.Failed > 0 && (strings.Contains(strings.ToLower(c.Function), "alloc") || c.Function == "cuMemCreate")
}

// reclassify goes on under a plan that has the same steps.
func (b *builder) reclassify(plan phase.Plan) {
	b.timeline.Stacks = phase.NewClassifier(plan)
	b.stepper.Reclassify(b.timeline.Stacks)
}

// longPastLoop reports whether the loop ended so long ago that nothing more can bear on it.
func (b *builder) longPastLoop() bool {
	after := b.timeline.afterLoop
	return after != nil && after.End.Sub(after.Start) > time.Minute
}

// forget drops the detail of the distant past, and all but so many of the steps.
func (b *builder) forget(keptSteps int) {
	t := b.timeline
	t.Steps = latest(t.Steps, keptSteps)
	if t.Count >= b.forgotAt+forgetPeriod {
		b.forgotAt = t.Count
		if t.Origins.needsPruning() {
			t.Origins.forgetEmpty(t.Count - forgetPeriod)
			t.Totals.forgetSegments()
		}
		t.Origins.foldGrowth(t.Stacks)
		t.HeapWindows.forget()
		t.Origins.foldHeapSamples(t.HeapWindows)
		t.Ends.forget()
		t.Failures = latest(t.Failures, keptFailures)
	}
	t.Stacks.Forget(len(t.Origins.Growth))
}

// restart drops the complete steps, and keeps what they have left in memory.
func (b *builder) restart() {
	t := b.timeline
	t.skipped += t.Count
	t.Count, t.Duration, t.unsure, b.failing = 0, 0, 0, 0
	t.Steps, t.LastWatched, t.Ends, t.HeapWindows, t.Failures = nil, nil, StepEnds{}, nil, nil
	t.Highs, t.Outlines.kept = nil, nil
	t.Totals.restart()
	t.Origins.restart()
	t.Gaps.restart()
}
