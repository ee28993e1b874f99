package phase

import (
	"cmp"
	"time"

	"github.com/memphase/memphase/record"
)

// A Boundary says what a new interval does to the step under way.
type Boundary int

const (
	// Continues leaves the step under way as it is.
	Continues Boundary = iota
	// Starts ends the time before the first step.
	Starts
	// Completes ends a step. The interval is the first after it.
	Completes
)

// A StepInfo is what the stacks say of a complete step.
type StepInfo struct {
	// Name is the number that the job itself gave the step, if Named is set.
	Name  int64
	Named bool
	// Unsure is set if it took the timer to tell the step from the next, though it
	// was too short for that. It may be several steps.
	Unsure bool
}

const (
	// sureStep is long enough for the timer alone to see a thread go round its loop.
	sureStep = 50 * time.Millisecond
	// sureEvidence shows that a thread has gone round once. It takes two probed calls,
	// which count 1 each, or one sleep or mark. The timer's samples count nothing.
	sureEvidence = 2
)

// A Stepper follows the thread that runs the steps of a process, and says where they begin and end.
type Stepper struct {
	stacks    *Classifier
	delimiter delimiter
	// thread runs the steps. Until they are known, it is the main one.
	thread int
	// at is where the thread was last seen, or nil.
	at *Place
	// pastLoop is set while the thread is past the end of the loop.
	pastLoop bool
	// calls tracks the step function, if the plan has one.
	calls callTracker
	// skipNext is set for a trimmed recording, whose first interval only sums up what was cut from it.
	skipNext bool

	// The step under way began at start, and its latest interval at now.
	step       StepInfo
	start, now time.Time
	evidence   int
}

// NewStepper returns a stepper for a process that has no intervals yet.
func NewStepper(stacks *Classifier, process *record.Process) *Stepper {
	return &Stepper{
		stacks:    stacks,
		delimiter: newDelimiter(stacks.plan.source, process),
		thread:    cmp.Or(stacks.plan.thread, process.PID),
		skipNext:  !process.TrimmedBefore.IsZero(),
	}
}

// Reclassify goes on under another plan, which must have the [Plan.SameSteps].
func (s *Stepper) Reclassify(stacks *Classifier) {
	s.stacks, s.thread = stacks, cmp.Or(stacks.plan.thread, s.thread)
}

// Place returns where the thread that runs the steps was last seen, or nil.
func (s *Stepper) Place() *Place {
	return s.at
}

// InLoop reports whether the thread was last seen in the loop, or in a call that counts towards a step.
func (s *Stepper) InLoop() bool {
	return s.at != nil && (s.at.region == inside || s.stacks.plan.countedCall(s.at) >= 0)
}

// PastLoop reports whether the thread has left the loop behind, as it does to exit.
func (s *Stepper) PastLoop() bool {
	return s.pastLoop
}

// Advance moves on to the process's next interval. If that Completes a step, it also returns the step.
func (s *Stepper) Advance(interval *record.Interval) (boundary Boundary, completed StepInfo) {
	s.now = interval.Start
	seen := s.follow(interval)
	if s.skipNext {
		s.skipNext = false
		return Continues, StepInfo{}
	}

	boundary, next := s.delimiter.advance(s.moveTo(seen, interval))
	if boundary == Completes {
		completed = s.finishedStep()
	}
	if boundary != Continues {
		s.step, s.start, s.evidence = next, s.now, 0
	} else if next.Named && !s.step.Named {
		s.step = next
	}
	switch {
	case seen == nil || interval.Cause == record.ByTimer:
	case interval.Cause == record.ByCall:
		s.evidence++
	default:
		s.evidence += sureEvidence
	}
	return boundary, completed
}

// End returns the step under way, if the process has ended and has left the step complete.
func (s *Stepper) End(process *record.Process) (completed StepInfo, ok bool) {
	if process.Ending == "" || process.Ending == record.Detached || !s.delimiter.end(&s.stacks.plan, s.at) {
		return StepInfo{}, false
	}
	return s.finishedStep(), true
}

func (s *Stepper) finishedStep() StepInfo {
	step := s.step
	step.Unsure = s.evidence < sureEvidence && s.now.Sub(s.start) < sureStep
	return step
}

// follow returns the place of an interval's stack, or nil unless the thread that runs the steps opened the interval.
func (s *Stepper) follow(interval *record.Interval) *Place {
	if interval.Stack == nil {
		return nil
	}
	plan, pl := &s.stacks.plan, s.stacks.Place(interval.Stack)
	if plan.thread == 0 && (pl.stepFrame >= 0 || pl.works || plan.source == fromMarks && announcesStep(interval)) {
		s.thread = interval.Thread
	}
	// Another task of an event loop says nothing of where the loop has got to.
	otherTask := plan.byIterations() && pl.region == elsewhere && !pl.outside
	// What IPython does between two statements belongs to their cell.
	if interval.Thread != s.thread || otherTask || plan.source == fromCells && pl.shell == aroundCell {
		return nil
	}
	return pl
}

// moveTo notes that the thread was seen at a place, which may be nil.
func (s *Stepper) moveTo(to *Place, interval *record.Interval) move {
	plan := &s.stacks.plan
	m := move{plan: plan, interval: interval, from: s.at, pastLoop: s.pastLoop}
	if to == nil {
		return m
	}
	if to.stepFrame < 0 && !to.unreadable {
		s.calls.leave(interval.Thread)
	}
	if !to.showsProgress() && !announcesStep(interval) && !plan.idles(to) {
		return m
	}

	// A thread that has returned from the loop's outermost function is exiting. An
	// actor's thread is not, though it too has no frames between its calls.
	returned := to.outside && to.stepFrame < 0 && m.from != nil && (!m.from.outside || s.pastLoop) && plan.source != fromCalls
	s.at, s.pastLoop = to, to.region == after || returned
	m.to, m.pastLoop = to, s.pastLoop
	if to.stepFrame >= 0 {
		m.callsStep = s.calls.enter(to.callStack, to.stepFrame, interval)
	}
	return m
}
