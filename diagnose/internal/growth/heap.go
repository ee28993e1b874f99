package growth

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// Counters say whether the heap grows, but blame the wrong phase: a leak fills
// the holes that healthy code leaves, and that then extends the heap. A window of
// sampled mallocs and frees says who, but not for how long. A verdict takes both.
const (
	// minHeapGrowth is worth the cost of a window.
	minHeapGrowth = 2 << 20
	// muchHeapGrowth is reported on less than a whole window of samples.
	muchHeapGrowth = 4 * minHeapGrowth
	minHeapSteps   = series.MinHeapSteps
	// minSamples is where a site's growth stands clear of chance.
	minSamples = 12
)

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

// heapIsBlamed reports whether any of the findings accounts for some growth of the heap's blocks.
func heapIsBlamed(p *observed.Process, findings []diagnose.Finding, grown int64) bool {
	return slices.ContainsFunc(findings, func(f diagnose.Finding) bool {
		// The list that holds a leak of small blocks swells too, by far less.
		sliver := f.Pool.Layer == record.Heap && f.Also == nil && 8*f.Bytes < grown
		return f.Grows() && f.Touches(record.Heap) && !sliver || f.SwellsHeapLine(&p.Process)
	})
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

// A sampledLeak is the growth of some sites in a window on malloc. The first is the fastest.
type sampledLeak struct {
	sites []*Site
	// sum has the changes of all.
	sum    *Site
	rate   float64
	period int
}

// leastPart divides the growth in a window, to give the least that is a leak by itself.
const leastPart = 8

// sampledLeaks groups the sites that grew in a window. A line with too little to stand alone joins the fastest line of its
// phase. The other small lines are one leak together, as a library that builds a structure has many.
func sampledLeaks(sites []*Site, bursts series.HeapWindows) (leaks []sampledLeak) {
	w := joinedWindow(bursts)
	grown := func(s *Site) int64 { return s.Growth(w.First, w.Last).Bytes }
	sites = slices.DeleteFunc(slices.Clone(sites), func(s *Site) bool { return grown(s) <= 0 })
	slices.SortStableFunc(sites, func(a, b *Site) int { return cmp.Compare(grown(b), grown(a)) })
	least := max(grown(Sum(sites))/leastPart, minSamples*w.Period)
	var groups [][]*Site
	var small []*Site
	for _, s := range sites {
		lasting := s.GrowsThroughout(w.First, w.Last)
		i := slices.IndexFunc(groups, func(group []*Site) bool { return group[0].Phase == s.Phase })
		switch {
		// A few samples cannot be spread over the whole window.
		case s.Stack == nil || !lasting && grown(s) >= minSamples*w.Period:
		case grown(s) >= least:
			groups = append(groups, []*Site{s})
		case i >= 0:
			groups[i] = append(groups[i], s)
		default:
			small = append(small, s)
		}
	}
	if all := Sum(small); grown(all) >= least && all.GrowsThroughout(w.First, w.Last) {
		groups = append(groups, small)
	}
	for _, group := range groups {
		l := sampledLeak{sites: group, sum: Sum(group)}
		l.rate, l.period = l.sum.rateIn(bursts)
		leaks = append(leaks, l)
	}
	return leaks
}

// netOfFrees fits the rates of some leaks into the heap's. A window sees no free of an older block, so a full buffer
// seems to grow, and a backlog to grow faster than it does. The counters say by how much.
func netOfFrees(leaks []sampledLeak, counted float64, heap Course) []sampledLeak {
	rateOf := func(leaks []sampledLeak) (rate float64) {
		for _, l := range leaks {
			rate += l.rate
		}
		return rate
	}
	// Lines that the counters bear out are the likelier cause, if they are enough.
	borneOut := slices.DeleteFunc(slices.Clone(leaks), func(l sampledLeak) bool { return counted < l.rate/2 })
	if heap.Shape != Steady || heap.Bytes < 2*muchHeapGrowth {
		return borneOut
	}
	if rateOf(borneOut) >= counted/2 {
		leaks = borneOut
	}
	// The samples' own error is about a twentieth.
	if excess := rateOf(leaks) / counted; counted > 0 && excess > 1.05 {
		for i := range leaks {
			leaks[i].rate /= excess
		}
	}
	return leaks
}

// heapLeaks judges the sampled sites by the latest window that was long enough, which may have come in bursts.
func heapLeaks(p *observed.Process, sites []*Site, host hostCourses, steps int, known []diagnose.Finding) (findings []diagnose.Finding) {
	bursts := p.Timeline.HeapWindows.Judged(steps)
	if bursts == nil {
		return nil
	}
	// w is from the first burst to the last.
	span := bursts.Steps()
	w := series.HeapWindow{First: bursts[0].First, Last: bursts[len(bursts)-1].Last, Period: bursts[0].Period}
	until := host.beforeLaterGrowth(w.Last+2*max(span, minHeapSteps), steps)
	heap, late := host.heap, lateHeapGrowth(p, host.resident, w.First, until)
	counted, steady := heap.PerStep, heap.Shape == Steady && heap.After <= w.Last
	if !steady {
		// A window can be too short for the counters to move, so they look further back too.
		heap, counted = Course{}, max(heapRate(p, w.First, until), heapRate(p, max(2, w.First-max(span, 2*minHeapSteps)), until))
	}
	for _, f := range known {
		if f.SwellsHeapLine(&p.Process) {
			counted, late.rate = counted-float64(f.BytesPerStep), late.rate-float64(f.BytesPerStep)
		}
	}

	sites, most := joinBursts(sites, bursts), mostHeapGrowth(p, w.First, until)
	for _, l := range netOfFrees(sampledLeaks(sites, bursts), counted, heap) {
		if counted <= 0 || !steady && (late.rulesOut(l.rate) || most.rulesOut(l.rate)) {
			continue
		}
		f, grown, own := l.sites[0].Finding, l.sum.Growth(0, span), l.sites[0].Growth(0, span)
		f.Pool, f.BytesPerStep = record.Heap.OnHost(), int64(math.Ceil(l.rate))
		f.FirstStep = heapOnset(p, host.resident, w.First, counted)
		f.Bytes = f.BytesPerStep * int64(steps-f.FirstStep+1)
		// Start-up can fill the counters, and a few buffers the samples. The heap of a job with many threads swings too.
		if f.Bytes < minHeapGrowth || p.Timeline.NoLoop && grown.Bytes < minHeapGrowth/4 {
			continue
		}
		f.Evidence = []diagnose.Fact{diagnose.HeapSampled{
			Steps: span + len(bursts), First: p.Timeline.NameOf(w.First), Blocks: own.Blocks, MeanBlockBytes: own.Bytes / max(own.Blocks, 1),
		}}
		if l.period > 0 {
			f.Period = l.period
			f.AddEvidence(diagnose.InJumps{Bytes: f.BytesPerStep * int64(l.period), Period: l.period})
		}
		net := l.rate*float64(span) < float64(grown.Bytes)/2
		if net {
			f.AddEvidence(diagnose.NetOfFrees{Sampled: grown.Bytes / int64(span)})
		}
		// The window showed every turn of the loop. If other steps are much longer, they are several.
		if all := heapGrown(p); stepsMergedOutside(p, bursts[0]) && all > 2*f.Bytes {
			f.Bytes = int64(float64(all) * float64(grown.Bytes) / float64(max(Sum(sites).Growth(0, span).Bytes, grown.Bytes)))
			if !p.Timeline.NoLoop {
				f.AddEvidence(diagnose.StepsMerged{})
			}
		}
		for _, s := range l.sites[1:] {
			share := float64(s.Growth(0, span).Bytes) / float64(grown.Bytes)
			part := s.Part()
			part.Pool, part.Bytes, part.BytesPerStep = f.Pool, int64(share*float64(f.Bytes)), int64(math.Ceil(share*l.rate))
			f.Also, f.Summed = append(f.Also, part), true
		}
		f.Confidence = Confidence(p, span < 5, span < 8, grown.Bytes < 8*minSamples*w.Period || net)
		f.Advice = Advice(&f, true)
		findings = append(findings, f)
	}
	return findings
}

// beforeLaterGrowth returns the last step before any steady growth that began after some step, or else the last of all.
// Such growth has a cause of its own, and bears out nothing that a window showed earlier.
func (c hostCourses) beforeLaterGrowth(step, last int) int {
	for _, later := range []Course{c.heap, c.resident} {
		if later.Shape == Steady && later.After > step {
			last = min(last, later.After)
		}
	}
	return last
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

// joinedWindow returns one window of all the steps of some bursts, which count from 1.
func joinedWindow(bursts series.HeapWindows) series.HeapWindow {
	return series.HeapWindow{Last: bursts.Steps(), Period: bursts[0].Period}
}

// joinBursts returns the sites with only the growth that some bursts show, in steps that count from 1.
func joinBursts(sites []*Site, bursts series.HeapWindows) []*Site {
	joined := make([]*Site, len(sites))
	for i, s := range sites {
		joined[i] = &Site{Finding: s.Finding}
		before := 0
		for _, w := range bursts {
			for _, c := range s.Changes {
				if w.First < c.Step && c.Step <= w.Last {
					c.Step += before - w.First
					joined[i].Changes = append(joined[i].Changes, c)
				}
			}
			before += w.Last - w.First
		}
	}
	return joined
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

// rateIn returns the growth a step of a site that has been through [joinBursts]. For one that jumps, that
// is measured from jump to jump, and period is the steps between its jumps if they are regular.
func (s *Site) rateIn(bursts series.HeapWindows) (rate float64, period int) {
	w := joinedWindow(bursts)
	total := s.Growth(0, w.Last).Bytes
	jumps := slices.DeleteFunc(slices.Clone(s.Changes), func(c series.Growth) bool { return c.Bytes*int64(w.Last) < 3*total })
	n := len(jumps)
	if n < MinRises {
		return float64(total) / float64(w.Last), 0
	}
	from, to := jumps[0].Step, jumps[n-1].Step
	grown := float64(s.Growth(from, to).Bytes)
	// A sample that chance has made large is no jump.
	if jumps[0].Bytes >= minSamples*w.Period {
		period = periodAcross(bursts, jumps)
	}
	if period > 0 && len(bursts) > 1 {
		return grown / float64((n-1)*period), period
	}
	return grown / float64(to-from), period
}

// periodAcross returns the steps between some jumps in joined bursts, or zero unless they are regular. Between two bursts, some may be missed.
func periodAcross(bursts series.HeapWindows, jumps []series.Growth) int {
	// within has the gaps inside the bursts end to end.
	within := trend{rises: []Level{{}}}
	var across []int
	for i := 1; i < len(jumps); i++ {
		gap := bursts.Nth(jumps[i].Step) - bursts.Nth(jumps[i-1].Step)
		if gap == jumps[i].Step-jumps[i-1].Step {
			within.rises = append(within.rises, Level{step: within.last().step + gap})
		} else {
			across = append(across, gap)
		}
	}
	if len(within.rises) < 2 {
		return 0
	}
	period := within.period()
	if period == 0 || slices.ContainsFunc(across, func(gap int) bool { return min(gap%period, period-gap%period) > period/5 }) {
		return 0
	}
	return period
}

func stepsMergedOutside(p *observed.Process, w series.HeapWindow) bool {
	t := p.Timeline
	inside := t.EndOf(w.Last).Sub(t.EndOf(w.First))
	outside, steps := t.Duration-inside, t.Count-(w.Last-w.First)
	return outside/time.Duration(steps) > inside/time.Duration(w.Last-w.First)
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
