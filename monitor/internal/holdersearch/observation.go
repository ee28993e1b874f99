package holdersearch

import (
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

const (
	// settledTime is how long a loop that was only guessed must last to get a search.
	settledTime = 2 * time.Second
	// After a pause of the probes on tensors, it takes so many steps until a leak has blocks again.
	stepsAfterPause = 3
)

// A Target is a finding that a search would add to.
type Target struct {
	// Subject names the memory that it is about.
	Subject string
	Layer   record.Layer
	Grows   bool
	// Named is set once its holder is known.
	Named bool
	// Listed is set if its blocks are known in a pause too.
	Listed bool
}

// needsProbes reports whether a search can tie it to its blocks only while tensors are watched.
func (t Target) needsProbes() bool { return t.Layer.IsTensors() && t.Grows && !t.Listed }

// Targets picks them from the findings of a process.
func Targets(p *record.Process, findings []diagnose.Finding) (targets []Target) {
	for _, f := range findings {
		if f.WantsHolder() {
			targets = append(targets, Target{
				Subject: f.Subjects()[0], Layer: f.Pool.Layer, Grows: f.Grows(), Named: f.HolderNamed(), Listed: p.Lists(f.Pool.Layer),
			})
		}
	}
	return targets
}

// LacksHolder reports whether the holder of any target is unknown.
func LacksHolder(targets []Target) bool {
	return slices.ContainsFunc(targets, func(t Target) bool { return !t.Named })
}

// An Observation is what a Scheduler knows of its process after one drain.
type Observation struct {
	Targets []Target
	// HasLoop is set if the process has a settled loop, which Loop names, and is no worker of another.
	HasLoop bool
	Loop    string
	// AwaitsCell is set for a notebook that is idle, after CellRuns runs of cells.
	AwaitsCell bool
	CellRuns   int
	// KeptOnGPUs is the bytes of CUDA tensors at the end of the last step or of the one before, whichever is less.
	KeptOnGPUs int64
	// TensorsKnown is set if a search could tie a leak of tensors to its blocks.
	TensorsKnown bool
	// HeapSampledSince is zero unless the heap is being sampled. Observe leaves it unset.
	HeapSampledSince time.Time
}

// Observe describes a process whose tensors are watched in some detail.
func Observe(p *observed.Process, targets []Target, detail record.Detail) Observation {
	t := p.Timeline
	settled := !t.NoLoop && t.Count > 0 && (!t.Guessed || t.Duration >= settledTime)
	return Observation{
		Targets: targets, HasLoop: settled && !p.Identity.Worker, Loop: t.Source,
		AwaitsCell: t.Stacks.Plan().Notebook() && !t.InCell, CellRuns: t.CellRuns,
		KeptOnGPUs:   min(t.Ends.Of(t.Count).Tensors, t.Ends.Of(t.Count-1).Tensors),
		TensorsKnown: detail == record.Full && (t.Gaps.First == 0 || t.WatchedLately() >= stepsAfterPause),
	}
}
