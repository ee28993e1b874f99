package series

import (
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// A Step is one iteration of the job's loop.
type Step struct {
	// Number counts the steps that were seen, from 1.
	Number int
	// Name is the number that the job itself gave the step, or else Number.
	Name int64
	Span
	// Phases are ordered by start, each after its parent.
	Phases []Phase
}

// A Phase sums up all the time that one step spent in one phase, the phases
// nested in it included. Its span runs from the first entry to the last exit.
type Phase struct {
	// Path is the phase's name, outermost first, as in "train/backward".
	Path string
	Span
	// Entries counts the visits, and Active is their total length. A phase of
	// another thread has memory but no visits, and spans the whole step.
	Entries int
	Active  time.Duration
}

// A Span is a period of time, and what happened to memory in it.
type Span struct {
	Start, End time.Time
	// Usage is ordered by pool.
	Usage []Usage
	// Calls sums up the calls into CUDA.
	Calls []record.Call
	// Probing says how the process was watched. A phase leaves it zero.
	Probing record.Probing
}

// Usage is what happened to one pool in a span, in bytes.
type Usage struct {
	record.Usage
	// Retained is by how much the live memory born in the span's phase grew
	// over the whole step. In a healthy loop it is zero; in a leaking phase it
	// is the leak.
	Retained int64
	// PeakSampled is set, in the sums of a phase, if Peak is from a pause and so only a lower bound.
	PeakSampled bool
}

// Level returns the bytes in a pool at the end of the span.
func (s *Span) Level(pool record.Pool) int64 {
	return s.find(pool).Live
}

// Freed returns the bytes of a host layer that were freed in the span.
func (s *Span) Freed(layer record.Layer) int64 {
	return s.find(layer.OnHost()).Freed
}

// Detail returns the least detail with which tensors were watched in the span.
func (s *Span) Detail() record.Detail {
	return s.Probing.Detail.Peak
}

// EndsPaused reports whether tensors were not watched at the end of the span.
func (s *Span) EndsPaused() bool {
	return s.Probing.Detail.Last == record.Paused
}

// ProbeTime returns what probes are estimated to have taken in the span, to a millisecond.
func (s *Span) ProbeTime() time.Duration {
	return s.Probing.Time.Rise
}

// find returns the usage of a pool, which is zero if the span has none.
func (s *Span) find(pool record.Pool) Usage {
	for i := range s.Usage {
		if s.Usage[i].Pool == pool {
			return s.Usage[i]
		}
	}
	return Usage{}
}

// usageOf returns the entry for a pool, which it adds in order if need be.
func (s *Span) usageOf(pool record.Pool) *Usage {
	i, found := slices.BinarySearchFunc(s.Usage, pool, func(u Usage, pool record.Pool) int { return u.Pool.Compare(pool) })
	if !found {
		s.Usage = slices.Insert(s.Usage, i, Usage{Usage: record.Usage{Pool: pool}})
	}
	return &s.Usage[i]
}

// add extends the usage of a pool by what came later. Every sum over time goes through
// it: traffic adds up, the peak is the highest, and the level is the last.
func (s *Span) add(later Usage) {
	u := s.usageOf(later.Pool)
	u.Allocated += later.Allocated
	u.Freed += later.Freed
	u.Retained += later.Retained
	u.Peak, u.Live = max(u.Peak, later.Peak), later.Live
}

// extend adds the usage and the calls of an interval to the span.
func (s *Span) extend(usage []Usage, calls []record.Call) {
	for _, u := range usage {
		s.add(u)
	}
	s.Calls = record.AddCalls(s.Calls, calls...)
}

// clone returns a copy that shares no memory with the span.
func (s *Span) clone() Span {
	return Span{Start: s.Start, End: s.End, Usage: slices.Clone(s.Usage), Calls: slices.Clone(s.Calls), Probing: s.Probing}
}

// unchanged returns the usage of a pool that stays at a level.
func unchanged(pool record.Pool, level int64) Usage {
	return Usage{Usage: record.Usage{Pool: pool, Peak: level, Live: level}}
}
