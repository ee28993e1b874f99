package detect

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// notablePeakPart divides a peak, to give the least that is worth a note when no limit is near.
const notablePeakPart = 10

// heldTensors proposes the tensors of a forward or backward pass that were still there after
// the update, when their room was needed.
func heldTensors(in *Input) (candidates []candidate) {
	p := in.Process
	for _, x := range in.pressures {
		for _, s := range append([]*record.Snapshot{x.Snapshot}, x.peaksBehind(p)...) {
			candidates = append(candidates, candidate{heldPriority, func(known *explained) (findings []diagnose.Finding) {
				for _, f := range heldIn(p, s, known) {
					if x.involves(&f) {
						findings = append(findings, x.blame(f))
					}
				}
				return findings
			}})
		}
	}
	for _, s := range peakSnapshots(p) {
		peak := s.Level(s.Pool)
		candidates = append(candidates, candidate{heldPriority, func(known *explained) (findings []diagnose.Finding) {
			for _, f := range heldIn(p, s, known) {
				if peak > 0 && f.Bytes >= peak/notablePeakPart {
					f.AddEvidence(diagnose.ShareOfPeak{Percent: 100 * f.Bytes / peak})
					findings = append(findings, ifNoteworthy(f)...)
				}
			}
			return findings
		}})
	}
	return candidates
}

// heldIn returns one finding for each pool and phase of birth.
func heldIn(p *observed.Process, s *record.Snapshot, known *explained) (findings []diagnose.Finding) {
	t := p.Timeline
	var now string
	if s.Stack != nil {
		now = t.Stacks.PhaseOf(s.Stack)
	}
	step := t.StepAt(s.Time)
	sites := sitesIn(p, s, func(k *record.LiveMemory) bool {
		if !k.Pool.Layer.IsTensors() || k.Stack == nil || lacksOrigins(s, k.Pool) {
			return false
		}
		born := t.StepAt(k.Latest)
		if inPause(s) {
			// A block that is made anew in each step, at the same address, seems old. So the last window has to show that such blocks outlive a step.
			born = max(born, step-1)
			if !outlivesSteps(p, k.Origin) {
				return false
			}
		}
		outlived := t.Optimizer.UpdatedBetween(k.Latest, s.Time) || !t.NoLoop && born < step
		if phase.Ends(t.Stacks.PhaseOf(k.Stack), "backward") {
			return outlived && !phase.Ends(now, "backward", "optimizer")
		}
		// What a forward pass made long ago is a cache or a workspace.
		return outlived && phase.Ends(t.Stacks.PhaseOf(k.Stack), "forward") && !t.NoLoop && born >= step-1
	})
	sites = slices.DeleteFunc(sites, func(u *siteUsage) bool { return known.has(&u.Finding) })

	type birth struct {
		pool record.Pool
		path string
	}
	for _, alike := range groupBy(sites, func(u *siteUsage) birth { return birth{u.Pool, u.Phase} }) {
		f, blocks := joined(diagnose.HeldAcrossPhase, alike)
		born := alike[0].latest
		f.AddEvidence(diagnose.HeldPastUse{
			Tensors: blocks, BornIn: p.StepNumberAt(born), PastUpdate: t.Optimizer.UpdatedBetween(born, s.Time),
			PhaseKnown: s.Stack != nil, Phase: now, Step: p.StepNumber(step),
		})
		if phase.Ends(f.Phase, "backward") {
			f.Advice.Remedy = diagnose.ZeroGradEarly
		} else {
			f.Confidence, f.Advice.Remedy = confidence(p, true), diagnose.DeleteOutput
		}
		holder.OfSteady(p, &f).Apply(&f)
		findings = append(findings, f)
	}
	return findings
}

// outlivesSteps reports whether the phase in which an origin lies had tensors left as the last watched step ended.
func outlivesSteps(p *observed.Process, origin record.Origin) bool {
	t, steps := p.Timeline, p.WatchedSteps()
	if len(steps) == 0 {
		return false
	}
	path := t.Stacks.PhaseOf(origin.Stack)
	return t.Origins.HasLive(steps[len(steps)-1].Number, func(other record.Origin) bool {
		return other.Pool == origin.Pool && other.Stack != nil && !other.Stack.Inferred() && t.Stacks.PhaseOf(other.Stack) == path
	})
}
