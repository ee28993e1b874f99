package growth

import (
	"math"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// The lines that extend the heap are always known. They are a poor guide to a leak, which can fill the holes
// that healthy code leaves, and so serve only where malloc cannot be sampled.

// heapJumps finds growth of the heap that is too rare for a window on malloc: a line
// extends the heap at regular gaps, and its blocks in use grow by more than other leaks explain.
func heapJumps(p *observed.Process, all Sites, steps int, known []diagnose.Finding) (findings []diagnose.Finding) {
	inUse := DriftOf(p, heapScans(p), (*observed.Reading).SmallBlocks)
	unclaimed := inUse.Grown
	for _, f := range known {
		// Blocks with mappings of their own are not among the small ones.
		mapped := slices.ContainsFunc(all.Layers[record.Heap], func(s *Site) bool { return s.Key() == f.Key() && s.Growth(1, steps).Bytes > f.Bytes/2 })
		if f.Pool.Layer == record.Heap && !mapped || f.SwellsHeapLine(&p.Process) {
			unclaimed -= f.Bytes
		}
	}
	for _, s := range all.Views[record.HeapExtent] {
		if s.Stack == nil || !findGrowth(p, s, steps) || s.trend.period() < minHeapSteps {
			continue
		}
		f, t := s.Finding, s.trend
		f.Pool, f.Bytes = record.Heap.OnHost(), t.end.Bytes-t.base.Bytes
		if f.Bytes < 4*minHeapGrowth || unclaimed < f.Bytes/2 || slices.ContainsFunc(known, func(other diagnose.Finding) bool {
			return other.Phase == f.Phase && diagnose.SamePlace(other.Site, f.Site)
		}) {
			continue
		}
		f.FirstStep, f.BytesPerStep, f.Period = t.base.step+1, int64(math.Ceil(t.rate())), t.period()
		f.Confidence, f.Advice = Confidence(p, true, len(t.rises) < 4), Advice(&f, true)
		f.Evidence = []diagnose.Fact{diagnose.HeapEndJumps{Trend: t.describe(p.Timeline)}}
		findings, unclaimed = append(findings, f), unclaimed-f.Bytes
	}
	return findings
}

// heapExtension finds steady growth of the heap in a job that calls malloc so often that no burst has seen two of its steps.
func heapExtension(p *observed.Process, all Sites, steps int, known []diagnose.Finding) []diagnose.Finding {
	t := p.Timeline
	tried := p.CoverageOf(record.Heap) == record.Windows && t.Totals.Boundary().Probing.HeapPeriod.Last == 0
	if !tried || t.HeapWindows.Judged(steps) != nil {
		return nil
	}
	bytes, extending := UnblamedHeapGrowth(p, known), Sum(all.Views[record.HeapExtent])
	top, share := Fastest(all.Views[record.HeapExtent], steps)
	if bytes == 0 || top == nil {
		return nil
	}
	onset := 1
	if !extending.GrowsThroughout(1, steps) {
		onset = extending.Onset(steps)
	}
	lately := heapRate(p, max(onset, steps-max((steps-onset)/4, 2*minHeapSteps)), steps)
	rate := float64(bytes) / float64(max(steps-onset, 1))
	if lately < rate/3 {
		return nil
	}
	const clearShare = 0.8
	f := top.Finding
	f.Pool, f.Bytes, f.BytesPerStep, f.FirstStep = record.Heap.OnHost(), bytes, int64(math.Ceil(rate)), onset+int(oneIf(onset > 1))
	f.Confidence, f.Advice = Confidence(p, true, share < clearShare), Advice(&f, true)
	f.Evidence = []diagnose.Fact{diagnose.HeapExtended{Bytes: bytes, Share: share}}
	return []diagnose.Finding{f}
}
