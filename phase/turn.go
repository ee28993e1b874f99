package phase

import (
	"math"
	"slices"

	"github.com/memphase/memphase/record"
)

// A trail holds the outer frames at which a thread was last seen.
type trail []frame

// moveTo notes a sighting, of which the first n frames matter, and reports
// whether the thread has gone round a loop since the one before.
func (t *trail) moveTo(frames []frame, n int, cause record.Cause) (turn, bool) {
	from, to := *t, frames[:n]
	// The timer can catch a thread on its way out of the sleep whose end was just seen.
	if last := n - 1; cause == record.ByTimer && n == len(frames) && n == len(from) && n > 0 && diverge(from, to) == last &&
		from[last].Function == to[last].Function && from[last].Position == to[last].Position+1 {
		return turn{}, false
	}
	*t = to
	// A function's variables are freed once it has returned, so a thread is often
	// seen back at the call. Any later place in that function is then a new call.
	if n == len(frames) && n < len(from) && diverge(from, to) == n {
		returned := from[n]
		returned.Position = math.MaxInt
		*t = append(slices.Clip(to), returned)
	}
	if n == len(frames) && n > 0 && cause == record.BySleep {
		*t = slices.Clone(to)
		(*t)[n-1].Position++
	}
	return turnBetween(from, to)
}

// A turn is a move backwards in a function, which only a loop can make: one of
// its own, or else one that has called it again.
type turn struct {
	// seen is the index of the frame that moved backwards.
	seen int
	// depth is the index of the frame that holds the loop, or -1 if that is not
	// Python code.
	depth int
	loop  loopID
}

// turnBetween reports whether a thread can only have got from the frames a to
// the frames b by going round a loop.
func turnBetween(a, b []frame) (turn, bool) {
	i := diverge(a, b)
	if i == min(len(a), len(b)) || a[i].Function != b[i].Function || b[i].Position > a[i].Position {
		return turn{}, false
	}
	if loop, ok := innermostLoop(b[i].Function, a[i].Position, b[i].Position); ok {
		return turn{i, i, loop}, true
	}
	// Native code calls into libraries over and over.
	if b[i].source == library && (i == 0 || !b[i-1].serves) {
		return turn{}, false
	}
	for depth := i - 1; depth >= 0; depth-- {
		if loop, ok := innermostLoop(b[depth].Function, b[depth].Position, b[depth].Position); ok {
			return turn{i, depth, loop}, true
		}
	}
	return turn{seen: i, depth: -1}, true
}
