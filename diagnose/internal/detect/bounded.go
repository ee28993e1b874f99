package detect

import (
	"math"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// boundedSites proposes the sites whose growth has levelled off.
func boundedSites(in *Input) (candidates []candidate) {
	p := in.Process
	for _, s := range in.Growth.Sites.Exact() {
		rise, ok := growth.LevelledOff(p, s)
		if !ok {
			continue
		}
		f := newNote(p, diagnose.Bounded, s.Pool, s.Stack)
		f.Bytes, f.FirstStep, f.Confidence, f.Advice.Remedy = rise.Bytes, rise.After+1, rise.Confidence, diagnose.CheckCap
		f.AddEvidence(diagnose.LevelledOff{Trend: rise.Trend, Bytes: rise.Level})
		in.weigh(&f)
		holder.OfSteady(p, &f).Apply(&f)
		candidates = append(candidates, candidate{boundedSitePriority, func(known *explained) []diagnose.Finding {
			// Until a window has seen a leak, its blocks can be taken for another line's, which then seems to level off.
			if known.hasGrowthIn(s.Pool) && s.IsMostlyInferred(rise.After, p.Timeline.Count) {
				return nil
			}
			return ifNoteworthy(f)
		}})
	}
	return candidates
}

// capByHolders makes a leak bounded if all its holders are containers with a limit on their length.
// The forecast makes it a problem again if there is no room for them to fill.
func capByHolders(p *observed.Process, f *diagnose.Finding) {
	if !f.Grows() || !f.HolderNamed() || !f.Failure.IsZero() {
		return
	}
	var stepsLeft float64
	for _, h := range f.Holders {
		if h.Container < 0 || h.Path[h.Container].Limit == 0 {
			return
		}
		container, pace := h.Path[h.Container], h.EntriesPerStep
		// One search gives no pace, unless most entries have come since the growth began.
		if steps := f.HolderStep - p.Timeline.NameOf(f.FirstStep); pace <= 0 && steps > 0 && 2*h.Blocks > container.Length {
			pace = float64(min(h.Blocks, container.Length)) / float64(steps)
		}
		if pace <= 0 {
			return
		}
		stepsLeft = max(stepsLeft, float64(container.Limit-container.Length)/pace)
	}
	stepsLeft -= float64(p.Timeline.NameOf(p.Timeline.Count) - f.HolderStep)
	f.Kind, f.Severity, f.Advice = diagnose.Bounded, diagnose.Note, diagnose.Advice{Remedy: diagnose.CheckCap}
	f.AddEvidence(diagnose.Filling{Capped: true, Left: int64(min(max(stepsLeft, 0)*float64(f.BytesPerStep), math.MaxInt64/2))})
}

// boundedHeap proposes growth of the heap as a whole that has levelled off, for want of any other finding on the heap.
func boundedHeap(in *Input) []candidate {
	p := in.Process
	bytes := in.Growth.Heap.Bytes
	if in.Growth.Heap.Shape != growth.Plateau {
		return nil
	}
	stack, share := fastestStack(in, record.HeapExtent, p.Timeline.Count)
	f := newNote(p, diagnose.Bounded, record.Heap.OnHost(), stack)
	f.Bytes, f.Confidence, f.Advice.Remedy = bytes, growth.Confidence(p, true, share < clearShare), diagnose.CheckCap
	f.AddEvidence(diagnose.HeapLevelledOff{Bytes: bytes})
	in.weigh(&f)
	return []candidate{{boundedHeapPriority, func(known *explained) []diagnose.Finding {
		if slices.ContainsFunc(known.findings, func(other diagnose.Finding) bool {
			return other.Kind != diagnose.OutOfMemory && other.Touches(record.Heap) || other.SwellsHeapLine(&p.Process)
		}) {
			return nil
		}
		return ifNoteworthy(f)
	}}}
}
