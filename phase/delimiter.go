package phase

import (
	"time"

	"github.com/memphase/memphase/record"
)

// A move is what one interval shows of the thread that runs the steps.
type move struct {
	plan     *Plan
	interval *record.Interval
	// from is nil until the thread has been seen. to is nil if the interval does not show where the thread is.
	from, to *Place
	pastLoop bool
	// callsStep is set if the thread is in a new call of the plan's step function.
	callsStep bool
}

// A delimiter divides a thread's moves into steps.
type delimiter interface {
	// advance says what a move does to the step under way. At a boundary, next has the name of the step that follows.
	// If that step gets its name only later, next has it then.
	advance(m move) (boundary Boundary, next StepInfo)
	// end is told that the process has ended, with its thread last seen at a place. It
	// reports whether that completes the step under way.
	end(p *Plan, at *Place) bool
}

func newDelimiter(source stepSource, process *record.Process) delimiter {
	var signal stepSignal
	switch source {
	case fromClock:
		return &timeSlices{}
	case fromCells:
		return &cellSteps{}
	case fromRule, fromCalls:
		signal = callSignal{}
	case fromMarks:
		signal = &markSignal{}
	case fromOptimizer:
		signal = optimizerSignal{}
	case fromLoop, fromTrainingLoop:
		signal = &loopSignal{}
	}
	return &workSteps{signal: signal, attachedLate: process.Late}
}

// minTimeSlice is the least length of a slice of time. Intervals come at least twice
// a second while memory changes, so most slices last a second.
const minTimeSlice = 750 * time.Millisecond

// timeSlices stand in for the steps of a process that has no loop.
type timeSlices struct {
	started bool
	start   time.Time
}

func (t *timeSlices) advance(m move) (Boundary, StepInfo) {
	now := m.interval.Start
	switch {
	case !t.started:
		t.started, t.start = true, now
		return Starts, StepInfo{}
	case !m.pastLoop && now.Sub(t.start) >= minTimeSlice:
		t.start = now
		return Completes, StepInfo{}
	}
	return Continues, StepInfo{}
}

func (*timeSlices) end(*Plan, *Place) bool { return false }

// workSteps are steps that begin at a signal. One that has done no step's work when
// the signal comes again is a micro-batch, and goes on.
type workSteps struct {
	signal       stepSignal
	attachedLate bool
	// started is set once the first step has begun, and worked once the step under way has done its work.
	started, worked bool
	// latest is what the signal last said of a step.
	latest StepInfo
}

// A stepSignal recognises one kind of step. It is only shown the moves that lead somewhere.
type stepSignal interface {
	// begins reports whether a move can begin a step, and what the job calls that step.
	begins(m move) (StepInfo, bool)
	// works reports whether a move does a step's work. This tells a step from a
	// micro-batch, and from a loop that only finds that it is done.
	works(m move, begins bool) bool
	// endsComplete reports whether a step that has done its work is complete, if the process ends at a place.
	endsComplete(p *Plan, at *Place) bool
}

func (w *workSteps) advance(m move) (Boundary, StepInfo) {
	if m.to == nil {
		return Continues, StepInfo{}
	}
	step, begins := w.signal.begins(m)
	if begins {
		w.latest = step
	}
	// A process that was already running may be in the middle of a step when it is first seen.
	if w.attachedLate && m.from == nil && !announcesStep(m.interval) {
		begins = false
	}

	boundary := Continues
	switch {
	case begins && !w.started:
		boundary, w.started = Starts, true
	case (begins || m.pastLoop) && w.worked:
		boundary, w.worked = Completes, false
	}
	if w.started && w.signal.works(m, begins) {
		w.worked = true
	}
	return boundary, w.latest
}

func (w *workSteps) end(p *Plan, at *Place) bool {
	if !w.worked || !w.signal.endsComplete(p, at) {
		return false
	}
	w.worked = false
	return true
}

// A callSignal begins a step at each call of a function: one that a rule names, or the first of an actor's round.
type callSignal struct{}

func (callSignal) begins(m move) (StepInfo, bool) { return StepInfo{}, m.callsStep }

func (callSignal) works(m move, _ bool) bool { return m.to.works }

// An actor is killed as it waits for its next call. A step function must have
// returned, unless an update rule has shown that its work is done.
func (callSignal) endsComplete(p *Plan, at *Place) bool {
	return p.source == fromCalls || at.stepFrame < 0 || hasUpdates(p.steps)
}

// A markSignal begins a step when the job says so.
type markSignal struct {
	last StepInfo
}

func (s *markSignal) begins(m move) (StepInfo, bool) {
	if !announcesStep(m.interval) {
		return StepInfo{}, false
	}
	step := StepInfo{Name: m.interval.StepNumber, Named: m.interval.Cause == record.ByNumberedStep}
	// A job may give the same number for each micro-batch.
	if step.Named && step == s.last {
		return StepInfo{}, false
	}
	s.last = step
	return step, true
}

func (*markSignal) works(_ move, begins bool) bool { return begins }

func (*markSignal) endsComplete(p *Plan, _ *Place) bool { return p.recurs }

// An optimizerSignal begins a step when the thread has left an optimizer's.
type optimizerSignal struct{}

func (optimizerSignal) begins(m move) (StepInfo, bool) {
	return StepInfo{}, !m.to.InOptimizer() && (m.from == nil || m.from.InOptimizer())
}

func (optimizerSignal) works(m move, _ bool) bool { return m.to.InOptimizer() }

func (optimizerSignal) endsComplete(*Plan, *Place) bool { return false }

// loopHeader is how many positions a for statement takes to fetch its next item.
const loopHeader = 2

// A loopSignal begins a step at each iteration of the plan's loop, or at each that calls the plan's opener.
type loopSignal struct {
	cursor cursor
	// inOpener is set from when the opener is seen until another stage is.
	inOpener bool
}

func (s *loopSignal) begins(m move) (StepInfo, bool) {
	from, to := m.from, m.to
	jump, jumped := s.cursor.moveTo(to.frames, len(m.plan.significantFrames(to)), m.interval.Cause)
	if to.region != inside {
		return StepInfo{}, false
	}
	if m.plan.opener != nil {
		wasInOpener := s.inOpener
		if to.nameFrame >= 0 {
			s.inOpener = to.frames[to.nameFrame].Function == m.plan.opener
		}
		return StepInfo{}, s.inOpener && !wasInOpener
	}
	entered := from == nil || from.region != inside || diverge(from.frames, to.frames) < to.loopFrame
	return StepInfo{}, entered || jumped && jump.loop == m.plan.loop.loopID
}

func (*loopSignal) works(m move, _ bool) bool {
	switch at := m.to; {
	case at.region != inside:
		return false
	case m.plan.source == fromTrainingLoop:
		return at.InOptimizer()
	default:
		return at.frames[at.loopFrame].Position > m.plan.loop.First+loopHeader
	}
}

// A loop in a method that recurs has no end that the thread could be seen to pass.
func (*loopSignal) endsComplete(p *Plan, _ *Place) bool { return p.recurs }
