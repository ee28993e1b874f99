package phase

import (
	"math"
	"slices"

	"github.com/memphase/memphase/record"
)

// A backJump is a move backwards in a function, which only a loop can make: one
// of the function's own, or else one that has called the function again.
type backJump struct {
	// moved is the index of the frame that moved backwards.
	moved int
	// depth is the index of the frame that holds the loop, or -1 if the loop is
	// not in Python code.
	depth int
	loop  loopID
}

// A cursor holds the outer frames at which a thread was last seen.
type cursor []frame

// moveTo notes that the thread is seen at some frames, of which the first n
// matter, and reports whether it has gone round a loop since it was last seen.
func (c *cursor) moveTo(frames []frame, n int, cause record.Cause) (backJump, bool) {
	from, to := *c, frames[:n]
	whole := n == len(frames)
	// The timer can catch a thread on its way out of the sleep whose end was just seen.
	if whole && cause == record.ByTimer && isOnePositionPast(from, to) {
		return backJump{}, false
	}
	*c = to
	// A function's variables are freed once it has returned, so a thread is often
	// seen back at the call. Any later place in that function is then a new call.
	wasInCall := n < len(from) && diverge(from, to) == n
	if wasInCall && (whole || from[n].Function == nil) {
		returned := from[n]
		returned.Position = math.MaxInt
		*c = append(slices.Clip(to), returned)
	}
	// A thread that wakes is done with its sleep, so to be seen there again it must go round.
	if whole && n > 0 && cause == record.BySleep {
		*c = onePositionPast(to)
	}
	// A call can only begin once the last one from its place is done. An empty frame stands for the compiled function's.
	if whole && n > 0 && cause == record.ByDispatch {
		if *c = append(slices.Clip(to), frame{}); wasInCall {
			from = onePositionPast(to)
		}
	}
	return jumpBetween(from, to)
}

// onePositionPast returns some frames as they are once their innermost has moved on.
func onePositionPast(frames []frame) []frame {
	past := slices.Clone(frames)
	past[len(past)-1].Position++
	return past
}

// isOnePositionPast reports whether the frames a differ from b only in that their innermost is one position on.
func isOnePositionPast(a, b []frame) bool {
	last := len(b) - 1
	return last >= 0 && len(a) == len(b) && diverge(a, b) == last &&
		a[last].Function == b[last].Function && a[last].Position == b[last].Position+1
}

// jumpBetween reports whether a thread can only have got from the frames a to
// the frames b by going round a loop.
func jumpBetween(a, b []frame) (backJump, bool) {
	i := diverge(a, b)
	if i == min(len(a), len(b)) || a[i].Function != b[i].Function || b[i].Position > a[i].Position {
		return backJump{}, false
	}
	if loop, ok := innermostLoop(b[i].Function, a[i].Position, b[i].Position); ok {
		return backJump{moved: i, depth: i, loop: loop}, true
	}
	// Native code calls into libraries over and over.
	if b[i].owner == library && (i == 0 || !b[i-1].isWorkerLoop) {
		return backJump{}, false
	}
	for depth := i - 1; depth >= 0; depth-- {
		if loop, ok := innermostLoop(b[depth].Function, b[depth].Position, b[depth].Position); ok {
			return backJump{moved: i, depth: depth, loop: loop}, true
		}
	}
	return backJump{moved: i, depth: -1}, true
}
