// Package diagnose turns records into findings.
package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// A Kind is a way in which memory goes wrong.
type Kind string

// The kinds.
const (
	// Leak grows step after step, or in regular jumps, and shows no sign of stopping.
	Leak Kind = "leak"
	// WaitingForGC is garbage that only Python's collector frees.
	WaitingForGC Kind = "waiting-for-gc"
	// Bounded is growth that has levelled off, and UnexplainedGrowth is in no layer.
	Bounded           Kind = "bounded"
	UnexplainedGrowth Kind = "unexplained"
	// HeldAcrossPhase is constant, but outlives the phase that it serves.
	HeldAcrossPhase Kind = "held-across-phase"
	// Spike is a short peak that sets the limit.
	Spike Kind = "spike"
	// CachedNotReturned is free memory that an allocator could give back, and Fragmented what live blocks pin.
	CachedNotReturned Kind = "cached-not-returned"
	Fragmented        Kind = "fragmented"
	// CostlyRelease is time lost in giving memory back and taking it again.
	CostlyRelease Kind = "costly-release"
	// RemovedByOther and Orphaned are shared memory that was unlinked from outside the job, or left behind by it.
	RemovedByOther Kind = "removed-by-other"
	Orphaned       Kind = "orphaned"
	// OutOfMemory is a failed allocation or a kill.
	OutOfMemory Kind = "oom"
)

// Severity says whether a finding needs action.
type Severity string

// The severities.
const (
	Problem Severity = "problem"
	Note    Severity = "note"
)

// Confidence says how good the evidence for a finding is.
type Confidence string

// The degrees of confidence.
const (
	High   Confidence = "high"
	Medium Confidence = "medium"
	Low    Confidence = "low"
)

// A Finding is a verdict on the memory born at one site in one phase.
type Finding struct {
	Kind       Kind
	Severity   Severity
	Confidence Confidence
	Process    record.ProcessID
	PID        int
	Pool       record.Pool
	// Phase is where the memory was born.
	Phase string
	// Site is the innermost frame outside the standard library and torch. It is native
	// only if the stack has no Python, and its Function is nil if that has no frames.
	Site record.Frame
	// Caller is the nearest frame of the user's own code if Site lies in an
	// installed package. Otherwise its Function is nil.
	Caller record.Frame
	// Native is the innermost native frame under Python's that is no runtime's, or has a nil Function.
	Native record.Frame
	// Stack is the one that has most, of those that share the site. It has no frames if there is no site.
	Stack *record.Stack
	// Bytes have piled up since FirstStep, the first step that grew. If BytesPerStep is
	// zero nothing grows, and they are what was at stake in that step.
	Bytes        int64
	BytesPerStep int64
	FirstStep    int
	// Period is the number of steps between jumps, or zero if there are none or they are irregular.
	Period int
	// Also lists the other lines and layers that have the same cause. The figures above take in those of the same pool.
	Also []Part
	// Forecast is nil unless the growth is heading for a known limit.
	Forecast *Forecast
	// Sketch is nil unless the finding is about growth.
	Sketch *Sketch
	// Blurred is set if some steps may be several, so that BytesPerStep is an upper bound.
	Blurred bool
	// Estimated is set if Bytes rest on only some of the steps.
	Estimated bool
	// Swells is set if the blocks are no more in number, but ever larger.
	Swells bool
	// Blockless is set if counters show the growth, and no blocks that could have a holder.
	Blockless bool
	Evidence  string
	Advice    string
	// Holder can follow "held by", and is empty if the process was never searched.
	// Hold is its kind, and HolderStep the job's name for the step in which it was found.
	Holder     string
	Hold       record.Hold
	HolderStep int64
	// Failure is the time of the failure that the finding is, or had a part in. If the job
	// turns out to have recovered from it, the severity falls back to Otherwise.
	Failure   time.Time
	Otherwise Severity
	// Postmortem is set for OutOfMemory, and Release for CostlyRelease.
	Postmortem *Postmortem
	Release    *Release
}

// A Part is what has been merged into a finding.
type Part struct {
	Pool                record.Pool
	Phase               string
	Site, Caller        record.Frame
	Bytes, BytesPerStep int64
}

func (f *Finding) part() Part {
	return Part{f.Pool, f.Phase, f.Site, f.Caller, f.Bytes, f.BytesPerStep}
}

func (p Part) subject() string {
	return fmt.Sprintf("%s %d %s %s %s", p.Pool.Layer, p.Pool.Device, p.Phase, place(p.Site), place(p.Caller))
}

// Subjects name the memory that a finding is about, whichever kind it is taken for. Its own comes first.
func (f *Finding) Subjects() []string {
	class := "memory"
	if slices.Contains([]Kind{OutOfMemory, CostlyRelease, RemovedByOther, Orphaned}, f.Kind) {
		class = string(f.Kind)
	}
	var subjects []string
	for _, part := range append([]Part{f.part()}, f.Also...) {
		subjects = append(subjects, fmt.Sprint(class, " ", f.Process, " ", part.subject()))
	}
	return subjects
}

// OwnFrame returns the nearest frame of the user's own code, or else the site.
func (f *Finding) OwnFrame() record.Frame {
	return cmp.Or(f.Caller, f.Site)
}

// Grows reports whether the finding is of growth that goes on.
func (f *Finding) Grows() bool { return f.BytesPerStep > 0 }

// Touches reports whether the finding, or a part of it, is in a layer.
func (f *Finding) Touches(layer record.Layer) bool {
	return f.Pool.Layer == layer || slices.ContainsFunc(f.Also, func(p Part) bool { return p.Pool.Layer == layer })
}

// WantsHolder reports whether a search of the process's objects would add to the finding.
func (f *Finding) WantsHolder() bool {
	return f.Severity == Problem && (f.Kind == Leak || f.Kind == WaitingForGC || f.Kind == HeldAcrossPhase) && !f.Blockless
}

// compareFindings puts the worst first: a failure, what explains it, the fastest growth, and then the largest.
func compareFindings(a, b Finding) int {
	rank := func(f *Finding) []int64 {
		if f.Kind == OutOfMemory {
			// One failure brings on others.
			return []int64{flag(f.Severity == Problem), 1, -f.Failure.UnixNano()}
		}
		var explains, need int64
		if !f.Failure.IsZero() {
			explains = f.Bytes
		}
		if f.Release != nil {
			need = f.Release.Together - f.Release.Limit
		}
		return []int64{flag(f.Severity == Problem), 0, explains, f.BytesPerStep, flag(f.Release != nil), need, f.Bytes}
	}
	return slices.Compare(rank(&b), rank(&a))
}

// Key identifies a finding while its figures change.
func (f *Finding) Key() string {
	return fmt.Sprint(f.Kind, " ", f.Process, " ", f.part().subject())
}

// dwarfs reports whether the finding is of tensors, and faster than another on the same line.
func (f *Finding) dwarfs(other *Finding) bool {
	return f.Pool.Layer.IsTensors() && f.BytesPerStep > other.BytesPerStep &&
		f.Phase == other.Phase && place(f.Site) == place(other.Site)
}

func flag(set bool) int64 {
	if set {
		return 1
	}
	return 0
}

func place(f record.Frame) string {
	if f.Function == nil {
		return "-"
	}
	return f.Place()
}
