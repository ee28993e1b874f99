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
	// midway is set until the first sighting of a process that was already running.
	midway bool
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
func (c *clock) advance(now time.Time, to *place, cause record.Cause) tick {
	from := c.at
	if to != nil {
		c.at = to
		c.over = to.region == after || len(to.frames) == 0 && from != nil
	}
	if c.plan.source == fromClock {
		return c.advanceWindow(now)
	}
	if to == nil {
		return continues
	}

	turn, turned := c.trail.moveTo(to.view, len(c.plan.watched(to)), cause)
	begins := (from != nil || !c.midway) && c.begins(from, to, turn, turned)
	result := continues
	switch {
	case begins && !c.running:
		result, c.running = starts, true
	case (begins || c.over) && c.real:
		result, c.real = completes, false
	}
	c.real = c.real || c.running && c.doesWork(to)
	return result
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
func (c *clock) begins(from, to *place, turn turn, turned bool) bool {
	switch c.plan.source {
	case fromRule:
		return to.step >= 0 && (from == nil || from.step != to.step ||
			diverge(from.frames, to.frames) < to.step || turned && turn.depth < to.step)
	case fromOptimizer:
		// A step ends with the optimizer's.
		return to.optimizer < 0 && (from == nil || from.optimizer >= 0)
	default:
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
func (c *clock) doesWork(at *place) bool {
	switch c.plan.source {
	case fromRule:
		return at.step >= 0
	case fromLoop:
		return at.region == inside && at.frames[at.depth].Position > c.plan.loop.First+loopHeader
	case fromTrainingLoop:
		return at.region == inside && at.optimizer >= 0
	default:
		return at.optimizer >= 0
	}
}
