package phase

import (
	"slices"

	"github.com/memphase/memphase/record"
)

const (
	// callLookDepth is how many frames below a function are compared to see that it has started again.
	callLookDepth = 2
	// keptCalls bounds the calls that are kept open, as a thread can end without being seen to.
	keptCalls = 256
)

// A callTracker tells the calls of a function apart. No probe sees a call begin,
// so it goes by the stacks that were taken in the function and outside it.
type callTracker struct {
	// latest is the call that was seen last.
	latest call
	// overlapped are the calls of other threads that have not been seen to end, oldest first.
	overlapped []call
}

// A call is where one call of a function was last seen.
type call struct {
	// callers are the frames outside the function, and frames the rest.
	callers, frames []frame
	cursor          cursor
	byTimer         bool
	thread          int
	// left is set once the thread has been seen outside the function.
	left bool
}

// leave notes that a thread is not in the function.
func (t *callTracker) leave(thread int) {
	if t.latest.thread == thread {
		t.latest.left = true
	}
	t.takeOverlapped(thread)
}

// takeOverlapped removes a thread's call from the overlapped calls, and returns it.
func (t *callTracker) takeOverlapped(thread int) (c call, ok bool) {
	i := slices.IndexFunc(t.overlapped, func(c call) bool { return c.thread == thread })
	if i < 0 {
		return call{}, false
	}
	c = t.overlapped[i]
	t.overlapped = slices.Delete(t.overlapped, i, i+1)
	return c, true
}

// enter notes that an interval's thread is in the function, whose frame has an
// index in a stack, and reports whether that must be a new call.
func (t *callTracker) enter(s *callStack, index int, interval *record.Interval) (isNew bool) {
	if t.latest.thread == interval.Thread {
		return t.latest.moveTo(s, index, interval)
	}

	// A server's thread can still be finishing one request when others have begun theirs.
	displaced := t.latest
	if resumed, ok := t.takeOverlapped(interval.Thread); ok {
		t.latest = resumed
		isNew = interval.Cause != record.ByTimer && t.latest.isRepeatedBy(s.frames[index:])
	}
	if displaced.frames != nil && !displaced.left {
		t.overlapped = append(t.overlapped[max(0, len(t.overlapped)-keptCalls+1):], displaced)
	}
	return t.latest.moveTo(s, index, interval) || isNew
}

// isRepeatedBy reports whether some frames are just where a plain function's call was last seen.
func (c *call) isRepeatedBy(frames []frame) bool {
	return len(c.frames) == len(frames) && diverge(c.frames, frames) == len(frames) && !frames[0].Function.Resumable
}

// moveTo replaces the call by what a stack shows, and reports whether that must be a new one.
func (c *call) moveTo(s *callStack, index int, interval *record.Interval) (isNew bool) {
	last := *c
	*c = call{callers: s.frames[:index], frames: s.frames[index:], cursor: last.cursor, thread: interval.Thread, byTimer: interval.Cause == record.ByTimer}
	jump, jumped := c.cursor.moveTo(c.frames, max(1, min(s.control-index, 1+callLookDepth)), interval.Cause)
	switch {
	case last.frames == nil || last.frames[0].Function != c.frames[0].Function:
		return true
	case jumped && jump.depth < 0:
		// It went backwards, and has no loop of its own to do that with.
		return true
	case !c.frames[0].Function.Resumable:
		return last.left || last.thread != c.thread || len(last.callers) != index || diverge(last.callers, c.callers) < index
	default:
		// The timer can find a coroutine at an await, both before it waits and after.
		return last.left && !last.byTimer && !c.byTimer && cannotResume(last.frames, c.frames)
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
