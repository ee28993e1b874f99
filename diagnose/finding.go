// Package diagnose turns records into findings.
package diagnose

import (
	"fmt"

	"github.com/memphase/memphase/record"
)

// A Kind is a way in which memory goes wrong.
type Kind string

// Leak is memory that grows step after step, and shows no sign of stopping.
const Leak Kind = "leak"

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
	// Stack is the one that leaked most, of those that share the site.
	Stack *record.Stack
	// Bytes have piled up since FirstStep, the first step that grew.
	Bytes        int64
	BytesPerStep int64
	FirstStep    int
	// Blurred is set if some steps may be several, so that BytesPerStep is an upper bound.
	Blurred bool
	// Swells is set if the blocks are no more in number, but ever larger.
	Swells   bool
	Evidence string
	Advice   string
	// Holder can follow "held by", and is empty if the process was never searched.
	// Hold is its kind, and HolderStep the job's name for the step in which it was found.
	Holder     string
	Hold       record.Hold
	HolderStep int64
}

// Key identifies a finding while its figures change.
func (f *Finding) Key() string {
	return fmt.Sprintf("%s %d %s %d %s %s %s",
		f.Kind, f.Process, f.Pool.Layer, f.Pool.Device, f.Phase, place(f.Site), place(f.Caller))
}

// dwarfs reports whether the finding is of tensors, and faster than another on the same line.
func (f *Finding) dwarfs(other *Finding) bool {
	return f.Pool.Layer.IsTensors() && f.BytesPerStep > other.BytesPerStep &&
		f.Phase == other.Phase && place(f.Site) == place(other.Site)
}

func place(f record.Frame) string {
	if f.Function == nil {
		return "-"
	}
	return f.Place()
}
