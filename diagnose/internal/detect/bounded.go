package detect

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/record"
)

// boundedSites proposes the sites whose growth has levelled off.
func boundedSites(in *Input) []candidate {
	p := in.Process
	var findings []diagnose.Finding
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
		findings = append(findings, ifNoteworthy(f)...)
	}
	return propose(boundedSitePriority, findings...)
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
