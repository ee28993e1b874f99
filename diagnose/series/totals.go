package series

import (
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// Totals sums up a process from the start of its history.
type Totals struct {
	// whole takes in all that was seen. settled is what it was after the first step, and boundary after the last.
	whole, settled, boundary Span
	steps                    int
	// unsettled is set from when a GPU's tensors are first found until the step ends. Their level was unknown before, and not zero.
	unsettled bool

	// segments sums up the changes to PyTorch's segments, and boundarySegments is what it
	// was after the last step. segmentsChanged is set if the two differ.
	segments         record.ChangeSet
	boundarySegments []record.Change
	segmentsChanged  bool
}

// Boundary sums up all that was seen until the end of the last complete step,
// or all there is if no step is. After the last step the interpreter frees everything.
func (t *Totals) Boundary() *Span {
	if t.boundary.End.IsZero() {
		return &t.whole
	}
	return &t.boundary
}

// Settled is Boundary for the first step, or for the one in which a slow attach has first read a GPU.
func (t *Totals) Settled() *Span {
	if t.steps < 2 {
		return t.Boundary()
	}
	return &t.settled
}

// Segments returns the origins of PyTorch's segments at the Boundary.
func (t *Totals) Segments() []record.Change {
	if t.boundary.End.IsZero() {
		return t.segments.List()
	}
	return t.boundarySegments
}

// Calls sums up all calls into CUDA.
func (t *Totals) Calls() []record.Call {
	return t.whole.Calls
}

// ProbeTime returns what probes are estimated to have taken.
func (t *Totals) ProbeTime() time.Duration {
	return t.whole.ProbeTime()
}

// Layers returns the usage of each pool over the whole history, except that Live
// is the level at the Boundary. So is the peak of PyTorch's cache, which all tensors join as a job ends.
func (t *Totals) Layers() []record.Usage {
	var layers []record.Usage
	for _, u := range t.whole.Usage {
		atBoundary := t.Boundary().find(u.Pool)
		if u.Live = atBoundary.Live; u.Pool.Layer == record.CUDACache {
			u.Peak = atBoundary.Peak
		}
		layers = append(layers, u.Usage)
	}
	return layers
}

// advance moves the end of the sums to a time.
func (t *Totals) advance(now time.Time) {
	t.whole.End = now
}

// add adds an interval to the sums. It returns the interval's usage of every pool
// so far, of which those that did not change stand at their levels. The result
// takes the place of buffer's contents.
func (t *Totals) add(interval *record.Interval, buffer []Usage) []Usage {
	usage := buffer[:0]
	for _, u := range interval.Usage {
		usage = append(usage, Usage{Usage: u})
		if u.Pool.Layer == record.CUDATensor && u.Live > u.Allocated-u.Freed && t.whole.find(u.Pool).Peak == 0 {
			t.unsettled = true
		}
	}
	t.whole.extend(usage, interval.Calls)
	t.whole.Probing.Extend(interval.Probing)
	for _, change := range interval.Changes {
		if change.Pool.View == record.Segments {
			t.segments.Add(change)
			t.segmentsChanged = true
		}
	}

	usage = usage[:0]
	for _, level := range t.whole.Usage {
		u := unchanged(level.Pool, level.Live)
		if i := slices.IndexFunc(interval.Usage, func(u record.Usage) bool { return u.Pool == level.Pool }); i >= 0 {
			u.Usage = interval.Usage[i]
		}
		usage = append(usage, u)
	}
	return usage
}

// setDetail says how closely tensors were watched before the first interval.
func (t *Totals) setDetail(detail record.Detail) {
	t.whole.Probing.Detail = record.Steady(detail)
}

// endStep notes that a step is complete.
func (t *Totals) endStep() {
	t.steps++
	t.moveBoundary()
	if t.steps == 1 || t.unsettled {
		t.settled, t.unsettled = t.whole.clone(), false
	}
}

// moveBoundary puts the Boundary after all that has been added.
func (t *Totals) moveBoundary() {
	t.boundary = Span{
		End: t.whole.End, Probing: t.whole.Probing,
		Usage: append(t.boundary.Usage[:0], t.whole.Usage...), Calls: append(t.boundary.Calls[:0], t.whole.Calls...),
	}
	if t.segmentsChanged {
		t.boundarySegments, t.segmentsChanged = t.segments.List(), false
	}
}

// restart begins the sums anew, from the present levels.
func (t *Totals) restart() {
	for i, u := range t.whole.Usage {
		t.whole.Usage[i] = unchanged(u.Pool, u.Live)
	}
	t.whole.Calls, t.whole.Probing, t.steps = nil, t.whole.Probing.Steady(), 0
}

// forgetSegments drops the origins that have no segments now.
func (t *Totals) forgetSegments() {
	live := t.segments.List()
	t.segments = record.ChangeSet{}
	t.segments.Add(live...)
}
