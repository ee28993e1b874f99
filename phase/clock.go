package phase

import (
	"time"

	"github.com/memphase/memphase/record"
)

// window is the least length of a window of time. Intervals come at least twice
// a second while memory changes, so most windows last a second.
const window = 750 * time.Millisecond

// loopHeader is how many positions a for statement takes to fetch its next item.
const loopHeader = 2

// A clock says where steps begin and end.
type clock struct {
	plan plan
	// at is where the loop's thread was last seen.
	at    *place
	trail trail
	call  callWatch
	// number is the job's own for the step under way, if numbered is set.
	number   int64
	numbered bool
	// midway is set until the first sighting of a process that was already running.
	midway bool
	// folded is set until the interval has passed that sums up what a recording has given up.
	folded bool
	// running is set once a step has begun, and real once it has done a step's work.
	running, real bool
	// opening is set from a sight of the plan's opener until one of another stage.
	opening bool
	// over is set while the thread is past the end of the loop.
	over        bool
	windowStart time.Time
}

// A tick says what a new interval does to the step under way.
type tick int

const (
	continues tick = iota
	// starts ends the time before the first step.
	starts
	// completes ends a step.
	completes
)

// advance moves the clock to an interval. to is nil unless the loop's thread opened it.
func (c *clock) advance(interval *record.Interval, to *place) tick {
	if c.folded {
		c.folded = false
		return continues
	}
	from := c.at
	if to != nil && to.step < 0 && !to.unreadable {
		c.call.leave(interval.Thread)
	}
	if to != nil && !to.placesThread() && !announcesStep(interval) && !c.plan.idles(to) {
		to = nil
	}
	if to != nil {
		c.at = to
		// A worker thread has no frames between its calls.
		ended := to.outside && to.step < 0 && from != nil && (!from.outside || c.over) && c.plan.source != fromCalls
		c.over = to.region == after || ended
	}
	if c.plan.source == fromClock {
		return c.advanceWindow(interval.Start)
	}
	if to == nil {
		return continues
	}

	// A process that was already running may be in the middle of a step.
	begins := c.begins(from, to, interval) && (from != nil || !c.midway || announcesStep(interval))
	result := continues
	switch {
	case begins && !c.running:
		result, c.running = starts, true
	case (begins || c.over) && c.real:
		result, c.real = completes, false
	}
	c.real = c.real || c.running && c.doesWork(to, begins)
	return result
}

// endsWhole reports whether the step under way is complete, given that the
// process has ended. An actor is killed as it waits for its next call.
func (c *clock) endsWhole() bool {
	switch c.plan.source {
	case fromRule:
		return c.real && (c.at.step < 0 || hasUpdates(c.plan.steps))
	case fromCalls:
		return c.real
	default:
		return c.real && c.plan.recurs
	}
}

func (c *clock) advanceWindow(now time.Time) tick {
	switch {
	case !c.running:
		c.running, c.windowStart = true, now
		return starts
	case !c.over && now.Sub(c.windowStart) >= window:
		c.windowStart = now
		return completes
	}
	return continues
}

// begins reports whether a move enters a new iteration, or a new call of the step function.
func (c *clock) begins(from, to *place, interval *record.Interval) bool {
	switch c.plan.source {
	case fromRule, fromCalls:
		return to.step >= 0 && c.call.see(to.view, to.step, interval)
	case fromMarks:
		// A job may give the same number for each micro-batch.
		numbered := interval.Cause == record.ByNumberedStep
		if !announcesStep(interval) || numbered && c.numbered && interval.StepNumber == c.number {
			return false
		}
		c.number, c.numbered = interval.StepNumber, numbered
		return true
	case fromOptimizer:
		// A step ends with the optimizer's.
		return to.optimizer < 0 && (from == nil || from.optimizer >= 0)
	default:
		turn, turned := c.trail.moveTo(to.frames, len(c.plan.watched(to)), interval.Cause)
		if c.plan.opener != nil {
			was := c.opening
			if to.region == inside && to.named >= 0 {
				c.opening = to.frames[to.named].Function == c.plan.opener
			}
			return c.opening && !was
		}
		return to.region == inside && (from == nil || from.region != inside ||
			diverge(from.frames, to.frames) < to.depth || turned && turn.loop == c.plan.loop.loopID)
	}
}

// doesWork tells a step from a micro-batch, and from a loop finding that it is done.
func (c *clock) doesWork(at *place, begins bool) bool {
	switch c.plan.source {
	case fromRule, fromCalls:
		return at.works
	case fromMarks:
		return begins
	case fromLoop:
		return at.region == inside && at.frames[at.depth].Position > c.plan.loop.First+loopHeader
	case fromTrainingLoop:
		return at.region == inside && at.optimizer >= 0
	default:
		return at.optimizer >= 0
	}
}
