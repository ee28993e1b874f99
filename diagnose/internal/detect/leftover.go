package detect

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// leftovers proposes the tensors that a phase outside training has left on a GPU, and that the earlier steps had done without
// when it ran out of memory: a copy of the best model, or the results of an evaluation.
func leftovers(in *Input) (candidates []candidate) {
	p := in.Process
	for _, x := range in.pressures {
		pool := record.CUDATensor.On(x.Pool.Device)
		if !x.failed() || x.Pressure.Scope != record.DeviceScope || x.Stack == nil || p.Timeline.NoLoop || lacksOrigins(p, x.Snapshot, pool) {
			continue
		}
		candidates = append(candidates, candidate{leftoverPriority, func(known *explained) []diagnose.Finding {
			findings := leftoversIn(p, x.Snapshot, pool, known)
			for _, byHolder := range leftInNewHolder(p, x.Snapshot, pool) {
				// The line has more than the holder's inferred blocks if some of its own were seen.
				switch i := slices.IndexFunc(findings, func(f diagnose.Finding) bool { return diagnose.SamePlace(f.Site, byHolder.Site) }); {
				case i < 0:
					findings = append(findings, byHolder)
				case 9*findings[i].OwnPart().Bytes <= 10*byHolder.Bytes:
					findings[i] = byHolder
				}
			}
			return x.blameInvolved(findings)
		}})
	}
	return candidates
}

// leftoversIn returns one finding for each outer phase of birth.
func leftoversIn(p *observed.Process, s *record.Snapshot, pool record.Pool, known *explained) (findings []diagnose.Finding) {
	t := p.Timeline
	// A batch's indexes and its loss are in the loop's variables too.
	const trifle = 1 << 20
	now, step := t.Stacks.PhaseOf(s.Stack), t.StepAt(s.Time)
	sites := slices.DeleteFunc(sitesIn(p, s, inPool(pool)), func(u *siteUsage) bool {
		isLate := u.Stack.Frames != nil && t.StepAt(u.since) > warmUpSteps
		return !isLate || u.Bytes < trifle || phase.Within(now, phase.Outer(u.Phase)) || trains(t, phase.Outer(u.Phase)) || known.has(&u.Finding)
	})
	for _, alike := range groupBy(sites, func(u *siteUsage) string { return phase.Outer(u.Phase) }) {
		f, blocks := joined(diagnose.HeldAcrossPhase, alike)
		born := t.StepAt(slices.MinFunc(alike, func(a, b *siteUsage) int { return a.since.Compare(b.since) }).since)
		if !isUnusual(p, phase.Outer(f.Phase), f.Bytes, born, step) {
			continue
		}
		f.FirstStep, f.Advice.Remedy = born, remedyForLeftover(f.Stack)
		f.AddEvidence(diagnose.LeftOver{Tensors: blocks, BornIn: p.StepNumber(born), StepsBefore: born - 1, Phase: now, Step: p.StepNumber(step)})
		if holder.OfSteady(p, &f).Apply(&f); f.Holders == nil {
			holder.IfTooLate(p).Apply(&f)
		}
		findings = append(findings, f)
	}
	return findings
}

// leftInNewHolder returns the tensors that a new variable has come to hold in a pause, if they came all at once and only the variable tells their line.
func leftInNewHolder(p *observed.Process, s *record.Snapshot, pool record.Pool) []diagnose.Finding {
	gain := holder.OfNewHolder(p, s, pool)
	if gain.Holders == nil {
		return nil
	}
	born, atOnce := p.ArrivalOf(gain.Bytes, s)
	if !atOnce {
		return nil
	}
	t, step := p.Timeline, p.Timeline.StepAt(s.Time)
	f := newNote(p, diagnose.HeldAcrossPhase, pool, gain.Stack)
	f.Bytes, f.FirstStep, f.Confidence, f.Advice.Remedy = gain.Bytes, born, confidence(p, true), remedyForLeftover(f.Stack)
	f.AddEvidence(diagnose.LeftOver{
		Tensors: gain.Blocks, BornIn: p.StepNumber(born), StepsBefore: born - 1, Phase: t.Stacks.PhaseOf(s.Stack), Step: p.StepNumber(step),
	})
	gain.Apply(&f)
	return []diagnose.Finding{f}
}

func remedyForLeftover(stack *record.Stack) diagnose.Remedy {
	if copierOf(stack) == loaded {
		return diagnose.DropLoadedCopy
	}
	return diagnose.KeepOnHost
}

// trains reports whether an outer phase is a part of training, or has a backward pass or an update in it.
func trains(t *series.Timeline, outer string) bool {
	return phase.Ends(outer, "forward", "data") || slices.ContainsFunc(t.Phases(), func(ph series.Phase) bool {
		return phase.Within(ph.Path, outer) && phase.Ends(ph.Path, "backward", "optimizer")
	})
}

// isUnusual reports whether earlier steps lacked so many bytes from an outer phase, which were born in one step and still live in another.
// The level between steps shows that exactly. Within one step, the phase has to be one that few steps have.
func isUnusual(p *observed.Process, outer string, bytes int64, born, step int) bool {
	// In a pause a block can be dated a little late.
	if ends := &p.Timeline.Ends; ends.Of(step-1).Tensors-ends.Of(max(born-warmUpSteps, 1)).Tensors >= bytes*3/4 {
		return true
	}
	if born != step {
		return false
	}
	var all, with int
	for _, watched := range p.WatchedSteps() {
		if watched.Number >= born {
			break
		}
		if all++; slices.ContainsFunc(watched.Phases, func(ph series.Phase) bool { return phase.Within(ph.Path, outer) }) {
			with++
		}
	}
	return all >= warmUpSteps && 4*with < all
}
