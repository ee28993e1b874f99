package phase

import (
	"slices"

	"github.com/memphase/memphase/record"
)

// callReach is how many calls below a function its restart is looked for.
const callReach = 2

// A callWatch tells the calls of a function apart, though it never sees one begin.
type callWatch struct {
	// callers and frames are the last sighting, cut above the function.
	callers, frames []frame
	trail           trail
	byTimer         bool
	thread          int
	// away is set once the thread has been seen outside the function.
	away bool
	// overlapped is the call of another thread that had not been seen to end when this one was seen, or nil.
	overlapped *callWatch
}

// leave notes that a thread is not in the function.
func (w *callWatch) leave(thread int) {
	w.away = w.away || thread == w.thread
	if w.overlapped != nil && w.overlapped.thread == thread {
		w.overlapped = nil
	}
}

// see notes that a thread is in the function, whose frame has an index, and
// reports whether that must be a new call.
func (w *callWatch) see(v *view, index int, interval *record.Interval) bool {
	last, other := *w, w.overlapped
	if last.thread == interval.Thread {
		begins := w.follow(v, index, interval)
		w.overlapped = other
		return begins
	}

	// A server's thread can still be finishing one request when another has begun the next.
	if other != nil && other.thread == interval.Thread {
		before := other.frames
		*w = *other
		repeats := interval.Cause != record.ByTimer && len(before) == len(v.frames)-index && diverge(before, v.frames[index:]) >= len(before)
		begins := w.follow(v, index, interval) || repeats && !before[0].Function.Resumable
		w.overlap(last)
		return begins
	}
	begins := w.follow(v, index, interval)
	w.overlap(last)
	return begins
}

func (w *callWatch) overlap(last callWatch) {
	if last.frames != nil && !last.away {
		last.overlapped, w.overlapped = nil, &last
	}
}

// follow is see for the call that was seen last.
func (w *callWatch) follow(v *view, index int, interval *record.Interval) bool {
	last := *w
	*w = callWatch{callers: v.frames[:index], frames: v.frames[index:], trail: w.trail, thread: interval.Thread, byTimer: interval.Cause == record.ByTimer}
	turn, turned := w.trail.moveTo(w.frames, max(1, min(v.own-index, 1+callReach)), interval.Cause)
	switch {
	case last.frames == nil || last.frames[0].Function != w.frames[0].Function || turned && turn.depth < 0:
		return true
	case !w.frames[0].Function.Resumable:
		return last.away || last.thread != w.thread || len(last.callers) != index || diverge(last.callers, w.callers) < index
	default:
		// The timer can find a coroutine at an await, both before it waits and after.
		return last.away && !last.byTimer && !w.byTimer && cannotResume(last.frames, w.frames)
	}
}

// cannotResume reports whether a coroutine that has been off the stack since it
// had the frames a cannot have got to b. To wait, it must have moved on.
func cannotResume(a, b []frame) bool {
	chain := slices.IndexFunc(a, func(f frame) bool { return !f.Function.Resumable })
	if chain < 0 {
		chain = len(a)
	}
	if len(b) > chain && b[chain].Function.Resumable {
		return false
	}
	return diverge(a, b) >= chain && !slices.ContainsFunc(a[:chain], frame.inLoop)
}
