package heapsampler

import (
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/monitor/internal/governor"
	"github.com/memphase/memphase/record"
)

// An Observation is what a Sampler knows of its process after one drain.
type Observation struct {
	ID  record.ProcessID
	PID int
	// Steps counts the complete steps, and WatchedSteps those of them with probes on tensors.
	Steps, WatchedSteps int
	// NoLoop is set if the steps are only windows of time.
	NoLoop bool
	// StepAt returns the step that was under way at a time.
	StepAt func(time.Time) int
	// EndOf returns when a complete step ended.
	EndOf func(step int) time.Time
	// GrowthSince returns the bytes a step by which the heap has grown since a step. It is slow.
	GrowthSince func(step int) int64
	// Sampled is the bytes that the live samples stand for.
	Sampled int64
	// Preparing is set while a process with no sure loop mostly imports modules, or one with no loop at all mostly compiles.
	Preparing bool
	// LeakFound is set once a finding blames growth on the heap.
	LeakFound bool

	// The rest comes from the other policies, and Observe leaves it unset.

	Allowance     governor.HeapAllowance
	TensorsPaused bool
	// SearchPending is set while a search for holders waits or runs.
	SearchPending bool
}

func (o *Observation) barsBurst() bool { return !o.Allowance.Rested || o.TensorsPaused }

// Observe describes a process, whose last update had the latest intervals.
func Observe(p *observed.Process, findings []diagnose.Finding, latest []record.Interval) Observation {
	t := p.Timeline
	return Observation{
		ID: p.ID, PID: p.PID,
		Steps: t.Count, WatchedSteps: t.Count - t.Gaps.Steps, NoLoop: t.NoLoop, StepAt: t.StepAt, EndOf: t.EndOf,
		GrowthSince: func(step int) int64 { return growthSince(p, findings, step) },
		Sampled:     t.Totals.Boundary().Level(record.HeapSample.OnHost()),
		Preparing:   t.Guessed && mostly(latest, t.Stacks.Imports) || t.NoLoop && mostly(latest, t.Stacks.Compiles),
		LeakFound:   slices.ContainsFunc(findings, func(f diagnose.Finding) bool { return f.Grows() && f.Touches(record.Heap) && !f.IsRemainder() }),
	}
}

func growthSince(p *observed.Process, findings []diagnose.Finding, step int) int64 {
	growth := analysis.HeapGrowth(p, step)
	var unseen int64
	for _, f := range findings {
		switch {
		// Tensors that leak in a pause count as heap.
		case f.SwellsHeapLine(&p.Process):
			growth -= 2 * f.BytesPerStep
		// Growth that began late in a long run is lost in a rate over all of it.
		case f.IsRemainder() && f.Touches(record.Heap) && f.Severity == diagnose.Problem:
			unseen += f.BytesPerStep
		}
	}
	return max(growth, unseen)
}

func mostly(intervals []record.Interval, test func(*record.Stack) bool) bool {
	balance := 0
	for _, interval := range intervals {
		switch {
		case interval.Stack == nil:
		case test(interval.Stack):
			balance++
		default:
			balance--
		}
	}
	return balance > 0
}
