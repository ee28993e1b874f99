package growth

import (
	"math"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// The lines that extend the heap are always known. They are a poor guide to a leak, which can fill the holes
// that healthy code leaves, and so serve only for growth that a window on malloc would miss.

// leastJump is well above the 128 KiB by which glibc extends a heap that fills steadily.
const leastJump = 1 << 20

// heapJumps finds growth of the heap that is too rare for a window on malloc: a line
// extends the heap at regular gaps, and its blocks in use grow by more than other leaks explain.
func heapJumps(p *observed.Process, all Sites, steps int, known []diagnose.Finding) (findings []diagnose.Finding) {
	scans := heapScans(p).Between(p.Steady())
	if len(scans) < 2 {
		return nil
	}
	// On a busy machine scans are rare, and bear out only what came before them. The lower of two close ones has less short-lived memory in it.
	last, before := &scans[len(scans)-1], &scans[len(scans)-2]
	if p.Timeline.StepAt(last.Time)-p.Timeline.StepAt(before.Time) < 4*minHeapSteps && before.SmallBlocks() < last.SmallBlocks() {
		last = before
	}
	scannedTo := p.Timeline.StepAt(last.Time)
	// unclaimedAfter returns how much of the blocks' growth since a step no finding explains. What came before says nothing about the jumps.
	unclaimedAfter := func(step int) int64 {
		first := &scans[max(0, scans.After(p.Timeline.EndOf(max(step, 1)))-1)]
		unclaimed, span := last.SmallBlocks()-first.SmallBlocks(), int64(scannedTo-p.Timeline.StepAt(first.Time))
		for _, f := range slices.Concat(known, findings) {
			// Blocks with mappings of their own are not among the small ones.
			mapped := slices.ContainsFunc(all.Layers[record.Heap], func(s *Site) bool { return s.Key() == f.Key() && s.Growth(1, steps).Bytes > f.Bytes/2 })
			if f.Pool.Layer == record.Heap && !mapped || f.SwellsHeapLine(&p.Process) {
				unclaimed -= min(f.Bytes, f.BytesPerStep*span)
			}
		}
		return unclaimed
	}
	for _, site := range all.Views[record.HeapExtent] {
		s := withoutSmallRises(site)
		if s.Stack == nil || !findGrowth(p, s, steps) || s.trend.period() < minHeapSteps || s.trend.rate()*float64(s.trend.period()) < leastJump {
			continue
		}
		f, t := s.Finding, s.trend
		f.Pool, f.Bytes = record.Heap.OnHost(), t.end.Bytes-t.base.Bytes
		scanned := max(s.Growth(t.base.step, scannedTo).Bytes, muchHeapGrowth)
		if f.Bytes < muchHeapGrowth || unclaimedAfter(t.base.step) < scanned/2 || slices.ContainsFunc(known, func(other diagnose.Finding) bool {
			return other.Phase == f.Phase && diagnose.SamePlace(other.Site, f.Site)
		}) {
			continue
		}
		f.FirstStep, f.BytesPerStep, f.Period = t.base.step+1, int64(math.Ceil(t.rate())), t.period()
		f.Confidence, f.Advice = Confidence(p, true, len(t.rises) < 4), Advice(&f, true)
		f.Evidence = []diagnose.Fact{diagnose.HeapEndJumps{Trend: t.describe(p.Timeline)}}
		findings = append(findings, f)
	}
	return findings
}

// withoutSmallRises returns a copy of a site without the steps in which it only happened to find the heap full, which would hide the rhythm of its jumps.
func withoutSmallRises(s *Site) *Site {
	var largest int64
	for _, c := range s.Changes {
		if c.Step > 1 {
			largest = max(largest, c.Bytes/int64(1+c.Folded))
		}
	}
	return &Site{Finding: s.Finding, Changes: slices.DeleteFunc(slices.Clone(s.Changes), func(c series.Growth) bool { return c.Bytes < largest/16 })}
}
