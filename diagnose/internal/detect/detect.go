// Package detect finds what is wrong with the memory of a process.
//
// Each detector is a pure function of an [Input], and knows nothing of the others. It proposes
// candidates, and [Findings] ranks and merges the candidates of all detectors.
package detect

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// An Input is what detectors go by. They only read it.
type Input struct {
	Process *observed.Process
	Growth  growth.Result
	// pressures are the times at which a limit over the process was reached, or nearly.
	pressures []pressure
}

// NewInput works out what several detectors need.
func NewInput(p *observed.Process) *Input {
	return &Input{Process: p, Growth: growth.Measure(p), pressures: pressuresOf(p)}
}

// A detector looks for one way in which memory goes wrong.
type detector func(*Input) []candidate

// detectors may be in any order.
var detectors = []detector{
	boundedHeap, boundedSites, copiedPages, costlyRelease, earlyLeaks, failures, garbage, heldTensors,
	idleCache, keptHeap, leaks, leftovers, pinnedSpikes, remainders, retries, setUpCopies, spikes, strayTensors, threads,
}

// A candidate is a detector's proposal.
type candidate struct {
	priority priority
	// findings returns what the candidate amounts to, given the memory that candidates of higher
	// priority explain. A finding that sums up several sites leaves the explained sites out.
	findings func(*explained) []diagnose.Finding
}

// A priority says which candidate gets memory that several would explain. The more specific explanation comes first.
type priority int

const (
	// Growth comes before all else: a leak also looks like memory that is held, or like a spike.
	leakPriority priority = iota
	copiedPagesPriority
	earlyLeakPriority
	threadsPriority
	remainderPriority

	failurePriority
	garbagePriority
	boundedSitePriority
	boundedHeapPriority
	strayPriority
	retryPriority
	setUpCopyPriority
	heldPriority
	leftoverPriority
	pinnedSpikePriority
	spikePriority
	idleCachePriority
	keptHeapPriority
	releasePriority
)

// isGrowth reports whether the candidates of a priority are merged by cause.
func (p priority) isGrowth() bool { return p <= remainderPriority }

// propose returns a candidate whose findings do not depend on what else is explained.
func propose(p priority, findings ...diagnose.Finding) []candidate {
	if len(findings) == 0 {
		return nil
	}
	return []candidate{{p, func(*explained) []diagnose.Finding { return findings }}}
}

// noteworthy is the least that a note is about. Every job has smaller things to remark on.
const noteworthy = 64 << 20

// ifNoteworthy returns a finding if it is a problem, or large enough for a note.
func ifNoteworthy(f diagnose.Finding) []diagnose.Finding {
	if f.Severity == diagnose.Problem || f.Bytes >= noteworthy {
		return []diagnose.Finding{f}
	}
	return nil
}

// newNote starts a finding about the memory born at a stack, which may be nil.
func newNote(p *observed.Process, kind diagnose.Kind, pool record.Pool, stack *record.Stack) diagnose.Finding {
	f := diagnose.Finding{Kind: kind, Severity: diagnose.Note, Confidence: confidence(p), Process: p.ID, PID: p.PID, Pool: pool, Stack: stack, FirstStep: 1}
	if stack == nil {
		f.Stack = new(record.Stack)
		return f
	}
	f.Phase, f.Native = p.Timeline.Stacks.PhaseOf(stack), phase.NativeSite(stack)
	f.Site, f.Caller = p.Timeline.Stacks.Site(stack)
	f.Confidence = confidence(p, stack.Inferred())
	return f
}

// confidence is [growth.Confidence] for a finding that does not rest on steps.
func confidence(p *observed.Process, doubts ...bool) diagnose.Confidence {
	return diagnose.ConfidenceDespite(append(doubts, p.TotalLost() > 0)...)
}

// pythonCalls returns the Python frames of a stack, which may be nil.
func pythonCalls(stack *record.Stack) []record.Frame {
	if stack == nil {
		return nil
	}
	return slices.DeleteFunc(stack.Calls(), func(f record.Frame) bool { return f.Function.Kind != record.PythonCode })
}

// clearShare is the share of some growth that a site must have for it to be blamed with confidence.
const clearShare = 0.5

// fastestStack returns the stack of the site of a view that has grown most, or nil, and its share of all growth.
func fastestStack(in *Input, view record.View, steps int) (*record.Stack, float64) {
	site, share := growth.Fastest(in.Growth.Sites.Views[view], steps)
	if site == nil {
		return nil, share
	}
	return site.Stack, share
}
