package phase

import (
	"hash/maphash"
	"slices"

	"github.com/memphase/memphase/record"
)

// watched returns the outer frames of a place whose moves can begin a step or a
// phase. Until the loop is known, and outside it, any of the job's own can.
func (p plan) watched(pl *place) []frame {
	n := pl.own
	switch call := p.call(pl); {
	case pl.region == inside:
		n = min(n, max(pl.depth+p.reach, pl.named, call)+1)
	case call >= 0:
		n = min(n, max(call+callReach, pl.named)+1)
	}
	return pl.frames[:max(n, pl.step+1)]
}

// call returns the index of the frame whose calls are counted, or -1.
func (p plan) call(pl *place) int {
	if pl.step < 0 && (p.source == fromCalls || p.source == fromRule && p.loop == nil) {
		return pl.entry
	}
	return pl.step
}

var labelSeed = maphash.MakeSeed()

// label gives one label to the stacks between which neither step nor phase can change.
func (p plan) label(stack *record.Stack) (label uint32, slack int) {
	pl := p.place(stack)
	var hash maphash.Hash
	hash.SetSeed(labelSeed)
	maphash.WriteComparable(&hash, pl.phase)
	maphash.WriteComparable(&hash, [...]bool{pl.optimizer >= 0, pl.works, pl.awaiting, pl.outside})

	anchor := 0
	for i, f := range p.watched(pl) {
		if f.source == library && i != pl.step && (i == 0 || !pl.frames[i-1].serves) {
			continue
		}
		if call := p.call(pl); pl.region == inside && i > pl.depth || call >= 0 && i > call {
			// How often a phase goes round its own loops is of no interest.
			if j := slices.IndexFunc(f.Function.Loops, func(l record.Loop) bool { return l.Contains(f.Position) }); j >= 0 {
				f.Position = f.Function.Loops[j].First
			}
		}
		maphash.WriteComparable(&hash, f.Function)
		maphash.WriteComparable(&hash, f.Position)
		anchor = i
	}
	// A phase may also end with the call that a rule names it by.
	for i, f := range pl.frames[:pl.own] {
		if f.phase != nil {
			anchor = max(anchor, i)
		}
	}
	return uint32(hash.Sum64()), max(0, len(pl.frames)-1-anchor)
}

// Label labels the stacks of a process whose loop is not known yet. See [Tracker.Labeler].
func (r *Rules) Label(stack *record.Stack) (label uint32, slack int) {
	return plan{rules: r}.label(stack)
}
