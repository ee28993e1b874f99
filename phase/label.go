package phase

import (
	"hash/maphash"
	"slices"

	"github.com/memphase/memphase/record"
)

var labelSeed = maphash.MakeSeed()

// Label gives one label to the stacks between which neither step nor phase can change,
// so that the kernel need open no interval between them. slack is how many of a
// stack's innermost frames do not matter to its label. It is safe for concurrent use.
func (p Plan) Label(stack *record.Stack) (label uint32, slack int) {
	pl := p.place(stack)
	var hash maphash.Hash
	hash.SetSeed(labelSeed)
	maphash.WriteComparable(&hash, pl.phase)
	maphash.WriteComparable(&hash, [...]bool{pl.InOptimizer(), pl.works, pl.awaiting, pl.outside, pl.RunsCell()})

	// innermost is the index of the last frame that matters.
	innermost, call := 0, p.countedCall(pl)
	for i, f := range p.significantFrames(pl) {
		if f.owner == library && i != pl.stepFrame && (i == 0 || !pl.frames[i-1].isWorkerLoop) {
			continue
		}
		if pl.region == inside && i > pl.loopFrame || call >= 0 && i > call {
			// How often a phase goes round its own loops is of no interest.
			if j := slices.IndexFunc(f.Function.Loops, func(l record.Loop) bool { return l.Contains(f.Position) }); j >= 0 {
				f.Position = f.Function.Loops[j].First
			}
		}
		maphash.WriteComparable(&hash, f.Function)
		maphash.WriteComparable(&hash, f.Position)
		innermost = i
	}
	// A phase may also end with the call or the statement that a rule names it by.
	for i, f := range pl.frames[:pl.control] {
		if f.phaseRule != nil || f.statementRules != nil {
			innermost = max(innermost, i)
		}
	}
	return uint32(hash.Sum64()), max(0, len(pl.frames)-1-innermost)
}

// Label is [Plan.Label] for a process whose loop is not known yet.
func (r *Rules) Label(stack *record.Stack) (label uint32, slack int) {
	return Plan{rules: r}.Label(stack)
}

// significantFrames returns the outer frames of a place whose moves can begin a step or a
// phase. Until the loop is known, and outside it, any of the job's control flow can.
func (p Plan) significantFrames(pl *Place) []frame {
	n := pl.control
	switch call := p.countedCall(pl); {
	case pl.region == inside:
		n = min(n, max(pl.loopFrame+p.lookDepth, pl.nameFrame, call)+1)
	case call >= 0:
		n = min(n, max(call+callLookDepth, pl.nameFrame)+1)
	}
	return pl.frames[:max(n, pl.stepFrame+1)]
}

// countedCall returns the index of the frame whose calls are counted, or -1. It is
// the step function, or else any method of an actor.
func (p Plan) countedCall(pl *Place) int {
	if pl.stepFrame < 0 && (p.source == fromCalls || p.source == fromRule && p.loop == nil) {
		return pl.entry
	}
	return pl.stepFrame
}
