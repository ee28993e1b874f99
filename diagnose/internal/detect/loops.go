package detect

import (
	"slices"
	"strings"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cause"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A Verdict is what the detectors make of a process, in all its loops.
type Verdict struct {
	// Findings have the worst first. Doubts are about totals that rise, and have no finding for it.
	Findings []diagnose.Finding
	Doubts   []diagnose.Fact
	// WantsTouches is set while a sample of the process's page faults could name a line.
	WantsTouches bool
}

// growthDetectors judge the loops outside the steps. The others go by events, which the steps' timeline has too.
var growthDetectors = []detector{leaks, remainders, threads}

// Judge runs all detectors on a process.
func Judge(p *observed.Process) (v Verdict) {
	main := p.Timeline
	for _, loop := range slices.Concat([]*series.Timeline{main}, main.OtherLoops) {
		in := NewInput(p.In(loop))
		var findings []diagnose.Finding
		if loop == main {
			findings = rank(in, detectors)
		} else {
			findings = rank(in, growthDetectors)
		}
		if loop == main.Latest() {
			v.Doubts, v.WantsTouches = in.rising(findings), in.wantsTouches()
		}
		for _, f := range findings {
			if use, ok := useOf(p, &f, loop); ok {
				f.Kind, f.Severity, f.Advice = diagnose.Bounded, diagnose.Note, diagnose.Advice{Remedy: diagnose.CheckResults}
				f.BytesPerStep, f.BytesPerSecond, f.Period = 0, 0, 0
				f.AddEvidence(use)
				if f.Bytes < noteworthy {
					continue
				}
			}
			if loop != main {
				f.FirstStep = main.StepAt(loop.EndOf(f.FirstStep))
				f.Evidence = slices.Concat([]diagnose.Fact{diagnose.InOtherLoop{Loop: loop.Source, Later: loop.Follows(main)}}, f.Evidence)
			}
			v.add(f)
		}
	}
	diagnose.SortFindings(v.Findings)
	return v
}

// add keeps the worse of two findings that are about the same memory, as when two loops call one function.
func (v *Verdict) add(f diagnose.Finding) {
	i := slices.IndexFunc(v.Findings, func(other diagnose.Finding) bool { return other.Subjects()[0] == f.Subjects()[0] })
	switch {
	case i < 0:
		v.Findings = append(v.Findings, f)
	case f.Grows() && f.Severity == diagnose.Problem:
		v.Findings[i] = f
	}
}

// useOf reports whether a leak is only the results of a loop that has ended, with which the job has gone on.
// What a training loop keeps is no result, and nor is a graph, garbage or a thread.
func useOf(p *observed.Process, f *diagnose.Finding, loop *series.Timeline) (use diagnose.Collected, ok bool) {
	trains := !loop.Guessed || slices.ContainsFunc(loop.Phases(), func(ph series.Phase) bool { return phase.Ends(ph.Path, "backward") })
	_, nearLimit := diagnose.FactIn[diagnose.NearLimit](f.Evidence)
	_, ofThreads := diagnose.FactIn[diagnose.ThreadsRunning](f.Evidence)
	isData := (f.Kind == diagnose.Leak || f.Kind == diagnose.UnexplainedGrowth) && slices.Contains(objectLayers, f.Pool.Layer) &&
		f.Hold() != record.ByGraph && !f.Blockless && !ofThreads
	if trains || !isData || nearLimit || !f.Failure.IsZero() {
		return use, false
	}
	if last := p.Timeline.Latest(); last != loop {
		return diagnose.Collected{Loop: last.Source}, true
	}
	// An evaluation ends with its data set, and its own variables with it.
	inVariable := f.HolderNamed() && f.Holders[0].Scope != ""
	if !p.Running() && inVariable && strings.HasPrefix(f.Phase, "eval") && f.Bytes < leastRemainder {
		return use, true
	}
	// A library may work on what it has kept too, as a profiler does when it stops.
	_, knownCause := cause.Named(string(f.Advice.Remedy))
	if knownCause || isInNoVariable(p, f) {
		return use, false
	}
	if isReturned(f, loop) {
		return diagnose.Collected{Returned: true}, true
	}
	// To join results takes as much memory again.
	joinedIn := []record.Pool{f.Pool}
	if !f.Pool.Layer.IsTensors() {
		joinedIn = []record.Pool{record.Heap.OnHost(), record.CPUTensor.OnHost()}
	}
	return use, slices.ContainsFunc(joinedIn, func(pool record.Pool) bool { return 2*loop.AllocatedAfterLoop(pool) >= f.Bytes })
}

// isInNoVariable reports whether searches have found no holder. They begin at the job's own variables, so one that was cut short has met those.
func isInNoVariable(p *observed.Process, f *diagnose.Finding) bool {
	if len(f.Holders) == 0 {
		return false
	}
	h := &f.Holders[0]
	return h.Reason == diagnose.NoObjectHoldsAll || h.Reason == diagnose.SearchFailed && slices.ContainsFunc(p.Searches, func(s record.Search) bool {
		return s.Failure == "" && s.Note != ""
	})
}

// isReturned reports whether the holder is a container in a variable of the loop's function, and has outlived the call.
func isReturned(f *diagnose.Finding, loop *series.Timeline) bool {
	function := loop.Stacks.Plan().LoopFunction()
	if function == nil || !f.HolderNamed() {
		return false
	}
	h := &f.Holders[0]
	return h.Container == 0 && h.Scope == record.LocalOf(function.Name) && 2*loop.GrowthAtReturn(f.Pool) >= f.Bytes
}
