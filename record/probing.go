package record

import (
	"cmp"
	"time"
)

// Probing says how closely a process was watched over some time, and at what cost.
type Probing struct {
	// Detail is how its tensors were watched. The Peak is the least detail that there was.
	Detail Gauge[Detail]
	// HeapPeriod is the bytes that one sample of malloc stands for, or zero while malloc is not sampled.
	HeapPeriod Gauge[int64]
	// Time is what probes have taken from all threads so far, by estimate. It only rises.
	Time Gauge[time.Duration]
}

// Extend adds what came later.
func (p *Probing) Extend(later Probing) {
	p.Detail.Extend(later.Detail)
	p.HeapPeriod.Extend(later.HeapPeriod)
	p.Time.Extend(later.Time)
}

// Steady returns the probing of a later time in which nothing moves.
func (p Probing) Steady() Probing {
	return Probing{Steady(p.Detail.Last), Steady(p.HeapPeriod.Last), Steady(p.Time.Last)}
}

// After fills in the gauges that did not move, with the values at which an earlier time ended.
func (p Probing) After(earlier Probing) Probing {
	steady := earlier.Steady()
	return Probing{cmp.Or(p.Detail, steady.Detail), cmp.Or(p.HeapPeriod, steady.HeapPeriod), cmp.Or(p.Time, steady.Time)}
}

// A Gauge is how a value that is never negative moved over some time. A zero Gauge says only
// that the value did not move: it is what it was before, and at first zero.
type Gauge[T ~int | ~int64] struct {
	// Rise and Fall sum up the moves in each direction.
	Rise, Fall T
	// Peak is the highest value, and Last the value at the end.
	Peak, Last T
}

// Steady returns the gauge of a value that does not move.
func Steady[T ~int | ~int64](value T) Gauge[T] {
	return Gauge[T]{Peak: value, Last: value}
}

// Move returns the gauge of one move.
func Move[T ~int | ~int64](from, to T) Gauge[T] {
	if from == to {
		return Gauge[T]{}
	}
	return Gauge[T]{Rise: max(to-from, 0), Fall: max(from-to, 0), Peak: max(from, to), Last: to}
}

// Moved reports whether the value rose or fell.
func (g Gauge[T]) Moved() bool { return g.Rise != 0 || g.Fall != 0 }

// Extend adds what came later.
func (g *Gauge[T]) Extend(later Gauge[T]) {
	if later != (Gauge[T]{}) {
		*g = Gauge[T]{g.Rise + later.Rise, g.Fall + later.Fall, max(g.Peak, later.Peak), later.Last}
	}
}

// A Detail says how closely a process's tensors are watched.
type Detail int

// The degrees of detail. They are stored as numbers.
const (
	// Full is every tensor, with its stack.
	Full Detail = iota
	// Thinned is every tensor, but only the stacks of tensors of 1 MiB or more.
	Thinned
	// Paused is none. CPU tensors that are live as a pause begins have no stack from then on.
	Paused
)

func (d Detail) String() string {
	switch d {
	case Full:
		return "full"
	case Thinned:
		return "thinned"
	default:
		return "paused"
	}
}

// A Slowdown is what tracing has cost a process and its helpers, such as the workers of its loader.
type Slowdown struct {
	// Lost is the time by which the probes have delayed the process. Measured is set if its own steps have shown that, and else it is an estimate.
	Lost     time.Duration
	Measured bool
	// Helpers counts them all, and HelperLosses sums their [Process.TotalLost].
	Helpers      int
	HelperLosses int64
	// Leader is set instead of the rest in a helper. It is the PID of the process whose slowdown takes in this one's.
	Leader int
}
