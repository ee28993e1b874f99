package detect

import (
	"slices"
	"strings"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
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
			candidates = append(candidates, candidate{heldPriority, func(known *explained) []diagnose.Finding {
				return x.blameInvolved(heldIn(p, s, known))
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
		if !k.Pool.Layer.IsTensors() || k.Stack == nil || lacksOrigins(p, s, k.Pool) {
			return false
		}
		born, bornIn := t.StepAt(k.Latest), t.Stacks.PhaseOf(k.Stack)
		if inPause(s) {
			born = max(born, step-1)
		}
		// An inferred block is dated by the first list that had it, which may be long after its birth.
		if k.Stack.Inferred() && !mayBeInUse(bornIn, now) {
			born = step - 1
		}
		updated := t.Optimizer.UpdatedBetween(k.Latest, s.Time)
		outlived := updated || !t.NoLoop && born < step
		// Dates can mislead. The ends of old steps are only estimated, and in a pause a block that is made anew in each step, at the same address, seems old.
		doubtful := !updated || inPause(s) && mayBeInUse(bornIn, now)
		if outlived && doubtful && !outlivesStep(p, k.Change, step-1, known) {
			return false
		}
		if phase.Ends(bornIn, "backward") {
			return outlived && !phase.Ends(now, "backward", "optimizer")
		}
		// What a forward pass made long ago is a cache or a workspace.
		return outlived && phase.Ends(bornIn, "forward") && !t.NoLoop && born >= step-1
	})
	sites = slices.DeleteFunc(sites, func(u *siteUsage) bool { return known.has(&u.Finding) })

	type birth struct {
		pool record.Pool
		path string
	}
	for _, alike := range groupBy(sites, func(u *siteUsage) birth { return birth{u.Pool, u.Phase} }) {
		f, blocks := joined(diagnose.HeldAcrossPhase, alike)
		born, pastUpdate := t.StepAt(alike[0].latest), t.Optimizer.UpdatedBetween(alike[0].latest, s.Time)
		// In a pause, a block that each step makes anew at the same address seems old.
		if inPause(s) {
			born = max(born, step-1)
		}
		if !pastUpdate {
			born = min(born, step-1)
		}
		f.AddEvidence(diagnose.HeldPastUse{
			Tensors: blocks, BornIn: p.StepNumber(born), PastUpdate: pastUpdate,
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

// mayBeInUse reports whether a tensor from one phase can belong to the work of another. Gradients can only
// if the process is in the same training's next pass, which accumulates into them.
func mayBeInUse(born, now string) bool {
	training, isGradient := strings.CutSuffix(born, "backward")
	return !isGradient || now == "" || now == training+"forward" || now == training+"data" || now+"/" == training
}

// outlivesStep reports whether the line of some tensors had any left as a step ended. If the step was not watched, either the
// last watched step before it shows that, or the GPU's total has risen since by as much as the tensors, and no known growth explains that.
func outlivesStep(p *observed.Process, tensors record.Change, step int, known *explained) bool {
	t, origin := p.Timeline, tensors.Origin
	if !t.Watched(step) {
		watched := slices.DeleteFunc(slices.Clone(p.WatchedSteps()), func(s *series.Step) bool { return s.Number > step })
		if len(watched) == 0 {
			return false
		}
		last := watched[len(watched)-1].Number
		rise := t.Ends.Of(step).Tensors - t.Ends.Of(last).Tensors
		if p.AllocatorRead && origin.Pool.Layer == record.CUDATensor && rise >= tensors.Bytes*3/4 && !known.hasGrowthIn(origin.Pool) {
			return true
		}
		step = last
	}
	if !origin.Stack.Inferred() {
		return t.Origins.LiveAfter(origin, step) > 0
	}
	calls := pythonCalls(origin.Stack)
	return t.Origins.HasLive(step, func(other record.Origin) bool {
		return other.Pool == origin.Pool && !other.Stack.Inferred() && slices.Equal(pythonCalls(other.Stack), calls)
	})
}
