package series

import (
	"math"
	"slices"
)

// MinHeapSteps must lie in a window for it to be judged. The first only sets the mark.
const MinHeapSteps = 4

// keptHeapWindows is how many windows a live timeline may have before it drops the old ones.
const keptHeapWindows = 4

// maxBursts are judged together.
const maxBursts = 8

// A HeapWindow is a run of steps throughout which malloc was sampled.
type HeapWindow struct {
	First, Last int
	// Period is the number of bytes that a sample stands for.
	Period int64
}

// HeapWindows are in order.
type HeapWindows []HeapWindow

// addStep takes in a complete step, if malloc was sampled at one rate throughout it.
func (ws *HeapWindows) addStep(number int, step *Span) {
	period := step.Probing.HeapPeriod
	if period.Last <= 0 || period.Moved() {
		return
	}
	if n := len(*ws); n > 0 && (*ws)[n-1].Last == number-1 {
		(*ws)[n-1].Last = number
		return
	}
	*ws = append(*ws, HeapWindow{First: number, Last: number, Period: period.Last})
}

func (ws *HeapWindows) contain(step int) bool {
	return slices.ContainsFunc(*ws, func(w HeapWindow) bool { return w.First <= step && step <= w.Last })
}

// Judged returns the latest run of bursts that is enough for a verdict up to a step, or nil. A long window is a run by itself.
func (ws *HeapWindows) Judged(until int) (run HeapWindows) {
	for _, w := range slices.Backward(*ws) {
		if w.Last = min(w.Last, until); w.Last <= w.First {
			continue
		}
		if run != nil && (!w.continuesIn(run[0]) || len(run) == maxBursts) {
			if run.Steps() >= MinHeapSteps-1 {
				return run
			}
			run = nil
		}
		run = slices.Insert(run, 0, w)
	}
	if run.Steps() < MinHeapSteps-1 {
		return nil
	}
	return run
}

// continuesIn reports whether a later window is another burst of the same one. Windows rest for far longer than bursts do.
func (w HeapWindow) continuesIn(later HeapWindow) bool {
	const restsFor = 16
	return w.Period == later.Period && later.First-w.Last <= restsFor*(w.Last-w.First+1)
}

// Steps counts the steps whose growth the windows show.
func (ws *HeapWindows) Steps() (steps int) {
	for _, w := range *ws {
		steps += w.Last - w.First
	}
	return steps
}

// Nth returns the number of the nth step whose growth the windows show, counting from 1.
func (ws *HeapWindows) Nth(n int) (step int) {
	for _, w := range *ws {
		if step, n = w.First+n, n-(w.Last-w.First); n <= 0 {
			break
		}
	}
	return step
}

// forget keeps only the windows that are judged and the latest few, if there are many.
func (ws *HeapWindows) forget() {
	if n := len(*ws); n > keptHeapWindows {
		judged, recent := ws.Judged(math.MaxInt), (*ws)[n-keptHeapWindows/2].First
		*ws = slices.DeleteFunc(*ws, func(w HeapWindow) bool { return w.First < recent && !slices.Contains(judged, w) })
	}
}
