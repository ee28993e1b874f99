package growth

import (
	"math"
	"slices"

	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// What scans and the count of pages say of the heap's growth.

// heapRates returns by how much the heap grew in each step after first, up to
// last, in two ways. The blocks in use are counted by an RSS scan, at odd times. The
// heap's pages are counted after each step, but a leak can fill holes for long.
func heapRates(p *observed.Process, first, last int) (inUse, pages float64, scans int) {
	t := p.Timeline
	var used, loose []point
	for _, r := range heapScans(p).Between(t.EndOf(first), t.EndOf(last)) {
		used = append(used, point{t.StepAt(r.Time), r.SmallBlocks()})
	}
	// The tensors that a pause leaves unknown join the pages at one go.
	if gap := t.Gaps.First; first <= gap && gap <= last && !p.StoragesListed {
		first = gap + 1
	}
	const most = 256
	for step := first; step <= last; step += 1 + (last-first)/most {
		loose = append(loose, point{step, t.Ends.Untraced(step)})
	}
	moved := movedRate(p, first, last)
	return lessMoved(floorRate(used), moved), lessMoved(floorRate(loose), moved), len(used)
}

// lessMoved takes a [movedRate] from a rate. A small difference between the two is only their error.
func lessMoved(rate, moved float64) float64 {
	if 2*moved > rate {
		return min(rate, 0)
	}
	return rate - moved
}

// movedRate returns by how much the blocks with mappings of their own have shrunk a step, if they kept shrinking.
// Once glibc has freed such a block it puts the like in the heap, so a full cache moves there as its entries are replaced.
func movedRate(p *observed.Process, first, last int) float64 {
	t := p.Timeline
	scans := heapScans(p).Between(t.EndOf(first), t.EndOf(last))
	if len(scans) < 4 {
		return 0
	}
	var thirds []int64
	for i := range 3 {
		from, to := &scans[i*(len(scans)-1)/3], &scans[(i+1)*(len(scans)-1)/3]
		steps := max(t.StepAt(to.Time)-t.StepAt(from.Time), 1)
		thirds = append(thirds, (from.Figures[record.MappedBlocks]-to.Figures[record.MappedBlocks])/int64(steps))
	}
	if slices.Min(thirds) <= 0 {
		return 0
	}
	return float64(Median(thirds))
}

// heapCourse judges the heap's small blocks, less those that have only moved there.
func heapCourse(p *observed.Process) Course {
	heap, last := inScans(p, heapScans(p), (*observed.Reading).SmallBlocks), JudgedSteps(p)
	if heap.Shape != Steady {
		return heap
	}
	net := lessMoved(heap.PerStep, movedRate(p, heap.After, last))
	if net == 0 {
		return inScans(p, heapScans(p), func(r *observed.Reading) int64 { return r.SmallBlocks() + r.Figures[record.MappedBlocks] })
	}
	// The heap's pages are counted more often than its blocks, and settle a close call.
	heap.PerStep = max(net, min(HeapPageRate(p, max(heap.After, 2), last), 1.06*net))
	return heap
}

// HeapPageRate returns the growth a step of the heap's pages, from one step to another.
func HeapPageRate(p *observed.Process, first, last int) float64 {
	_, pages, _ := heapRates(p, first, last)
	return pages
}

func heapRate(p *observed.Process, first, last int) float64 {
	inUse, pages, _ := heapRates(p, first, last)
	return max(inUse, pages)
}

// HeapGrowth returns the bytes a step by which the heap has grown since some
// step, or zero unless that is enough to ask who allocates them.
func HeapGrowth(p *observed.Process, since int) int64 {
	first, last := max(since, 2), p.Timeline.Count
	if last-first < minHeapSteps-1 {
		return 0
	}
	inUse, pages, scans := heapRates(p, first, last)
	// Pages alone also grow as glibc settles in. They serve if an RSS scan takes too long.
	const patience = 8 * minHeapGrowth
	rate, steps := max(inUse, pages), float64(last-first)
	agreed := inUse*steps >= minHeapGrowth/4 || scans < 2 && pages*steps >= patience && p.Timeline.EndOf(last).Sub(p.Timeline.EndOf(first)).Seconds() > 3
	if !agreed || rate*steps < minHeapGrowth || heapRate(p, (first+last)/2, last) < rate/4 && last-first >= 2*minHeapSteps {
		return 0
	}
	// Arrays come and go in the heap by tens of MiB, and take some steps to spread over the arenas of all threads.
	if t := p.Timeline; t.Dispatches && !climbs(heapScans(p).Between(t.EndOf(first), t.EndOf(last))) && heapCourse(p).Shape != Steady {
		return 0
	}
	return int64(math.Ceil(rate))
}

// climbs reports whether the least of the heap's blocks has risen much, and at one pace, from each quarter of some scans to the next.
// That takes fewer scans than a [Course].
func climbs(scans observed.Series) bool {
	const quarters, leastRise = 4, 2 * minHeapGrowth
	if len(scans) < quarters {
		return false
	}
	var rises []int64
	var before int64
	for i := range quarters {
		low := int64(math.MaxInt64)
		for _, scan := range scans[i*len(scans)/quarters : (i+1)*len(scans)/quarters] {
			low = min(low, scan.SmallBlocks())
		}
		rises, before = append(rises, low-before), low
	}
	return slices.Min(rises[1:]) >= max(leastRise, slices.Max(rises[1:])/4)
}

// heapGrown returns by how much the blocks in use grew over all steps but the first.
func heapGrown(p *observed.Process) int64 {
	s := heapScans(p).Between(p.Steady())
	if len(s) < 3 {
		return 0
	}
	// The lower of two neighbours has less short-lived memory in it.
	floor := func(i int) int64 { return min(s[i].SmallBlocks(), s[i+1].SmallBlocks()) }
	return floor(len(s)-2) - floor(0)
}

// A measuredGrowth is the heap's growth a step, and over how many steps that was measured.
type measuredGrowth struct {
	rate  float64
	steps int
}

// rulesOut reports whether growth at a rate would have shown, and did not.
func (g measuredGrowth) rulesOut(rate float64) bool {
	return rate*float64(g.steps) >= minHeapGrowth/2 && g.rate < rate/3
}

// lateHeapGrowth tells a leak from a cache that has filled, which only replaces its older entries.
func lateHeapGrowth(p *observed.Process, resident Course, first, last int) measuredGrowth {
	const enough = 3
	t, from := p.Timeline, last-max(last/3, 2*minHeapSteps)
	if from <= first {
		return measuredGrowth{}
	}
	// On a busy machine scans are rare.
	if s := heapScans(p).Between(t.EndOf(first), t.EndOf(last)); len(s) > enough {
		from = max(first, min(from, t.StepAt(s[len(s)-enough].Time)-1))
	}
	// Resident memory says more exactly when a buffer became full.
	from = max(from, resident.CalmAfter)
	inUse, pages, scans := heapRates(p, from, last)
	switch {
	case scans >= enough:
		return measuredGrowth{inUse, last - from}
	case scans >= 2 || last-from >= 4*minHeapSteps:
		return measuredGrowth{max(inUse, pages), last - from}
	}
	return measuredGrowth{}
}

// mostHeapGrowth returns the most that the blocks in use can have grown: from their lowest scan to their highest.
// One high scan at the end can make the later part of a flat heap seem to grow.
func mostHeapGrowth(p *observed.Process, first, last int) measuredGrowth {
	const enough = 4
	t := p.Timeline
	scans := heapScans(p).Between(t.EndOf(first), t.EndOf(last))
	if len(scans) < enough {
		return measuredGrowth{}
	}
	low, high := scans[0].SmallBlocks(), scans[0].SmallBlocks()
	for _, scan := range scans {
		low, high = min(low, scan.SmallBlocks()), max(high, scan.SmallBlocks())
	}
	steps := t.StepAt(scans.Last().Time) - t.StepAt(scans[0].Time)
	return measuredGrowth{float64(high-low) / float64(max(steps, 1)), steps}
}

// heapOnset estimates the step in which growth began that went on at some rate from a later step.
func heapOnset(p *observed.Process, resident Course, seen int, rate float64) int {
	if seen < 4 {
		return 1
	}
	share := heapRate(p, 2, seen) / rate
	if share > 0.5 {
		return 1
	}
	onset := seen - int(max(share, 0)*float64(seen))
	// Resident memory is known after every step, and tells best if this growth is most of its own.
	if resident.Shape == Steady && resident.PerStep < 2*rate {
		return min(onset, resident.After+1)
	}
	return onset
}
