package phase

import (
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/record"
)

// A Span is a stretch of time, and what happened to memory in it.
type Span struct {
	Start, End time.Time
	// Usage is ordered by pool.
	Usage []Usage
	// Calls are those into CUDA.
	Calls []record.Call
}

// Freed returns the bytes of a host layer that were freed in the span.
func (s *Span) Freed(layer record.Layer) int64 {
	return s.find(layer, record.NoDevice).Freed
}

// Usage is what happened to one pool in a span, in bytes.
type Usage struct {
	record.Usage
	// Retained is by how much the live memory born in the span's phase grew
	// over the whole step. In a healthy loop it is zero; in a leaking phase it
	// is the leak.
	Retained int64
}

// A Step is one turn of the job's loop.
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

// Ends reports whether the innermost part of a phase's path is one of some names.
func Ends(path string, names ...string) bool {
	return slices.Contains(names, path[strings.LastIndexByte(path, '/')+1:])
}

// Within reports whether a phase is another, or is nested in it.
func Within(inner, outer string) bool {
	return strings.HasPrefix(inner+"/", outer+"/")
}
