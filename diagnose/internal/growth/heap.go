package growth

import (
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
	return floorRate(used), floorRate(loose), len(used)
}

// heapGrown returns by how much the blocks in use grew over all steps but the
// first, and over the later half of that time.
func heapGrown(p *observed.Process) (all, lately int64) {
	s := heapScans(p).Between(p.Steady())
	if len(s) < 3 {
		return 0, 0
	}
	// The lower of two neighbours has less short-lived memory in it.
	floor := func(i int) int64 { return min(s[i].SmallBlocks(), s[i+1].SmallBlocks()) }
	last := floor(len(s) - 2)
	return last - floor(0), last - floor((len(s)-2)/2)
}

// UnblamedHeapGrowth returns by how much the heap's blocks have grown, if that is much, they
// are still growing, and none of the process's findings accounts for it. Otherwise it returns zero.
func UnblamedHeapGrowth(p *observed.Process, findings []diagnose.Finding) int64 {
	all, lately := heapGrown(p)
	if all < muchHeapGrowth || lately < all/4 || heapIsBlamed(p, findings, all) {
		return 0
	}
	return all
}

// heapIsBlamed reports whether any of the findings accounts for some growth of the heap's blocks.
func heapIsBlamed(p *observed.Process, findings []diagnose.Finding, grown int64) bool {
	return slices.ContainsFunc(findings, func(f diagnose.Finding) bool {
		// The list that holds a leak of small blocks swells too, by far less.
		sliver := f.Pool.Layer == record.Heap && f.Also == nil && 8*f.Bytes < grown
		return f.Grows() && f.Touches(record.Heap) && !sliver || f.SwellsHeapLine(&p.Process)
	})
}

// HeapPlateau returns by how much the heap's blocks grew after the first step, if they have since stopped. Otherwise it returns zero.
func HeapPlateau(p *observed.Process) int64 {
	if all, lately := heapGrown(p); all > 0 && lately < all/10 {
		return all
	}
	return 0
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
	return int64(math.Ceil(rate))
}

// heapLeaks judges the sampled sites by the latest window that was long enough, which may have come in bursts.
func heapLeaks(p *observed.Process, sites []*Site, steps int, known []diagnose.Finding) (findings []diagnose.Finding) {
	bursts := p.Timeline.HeapWindows.Judged(steps)
	if bursts == nil {
		return nil
	}
	// w is from the first burst to the last, and joined is the same without the steps between them.
	span := bursts.Steps()
	w := series.HeapWindow{First: bursts[0].First, Last: bursts[len(bursts)-1].Last, Period: bursts[0].Period}
	joined := series.HeapWindow{First: 0, Last: span, Period: w.Period}
	sites = joinBursts(sites, bursts)
	// A window can be too short for the counters to move, so they look further back too.
	counted := max(heapRate(p, w.First, steps), heapRate(p, max(2, w.First-max(span, 2*minHeapSteps)), steps))
	afterwards := math.Inf(1)
	if later := (w.Last + steps) / 2; steps-later >= span {
		afterwards = heapRate(p, later, steps)
	}
	late := lateHeapGrowth(p, w.First, steps)
	for _, f := range known {
		if f.SwellsHeapLine(&p.Process) {
			counted, late.rate, afterwards = counted-float64(f.BytesPerStep), late.rate-float64(f.BytesPerStep), afterwards-float64(f.BytesPerStep)
		}
	}
	stopped := func(rate float64) bool { return afterwards < min(counted, rate)/4 || late.rulesOut(rate) }

	var total int64
	for _, s := range sites {
		total += max(0, s.Growth(0, span).Bytes)
	}
	for _, s := range sites {
		grown := s.Growth(0, span)
		rate, period := s.rateIn(joined)
		if len(bursts) > 1 {
			period = 0
		}
		// What the counters do not bear out only replaces blocks from before the window.
		if s.Stack == nil || grown.Bytes < minSamples*w.Period || grown.Bytes < total/8 || !s.GrowsThroughout(0, span) || counted < rate/2 || stopped(rate) {
			continue
		}
		f := s.Finding
		f.Pool, f.BytesPerStep, f.Period = record.Heap.OnHost(), int64(math.Ceil(rate)), period
		f.FirstStep = heapOnset(p, w.First, counted)
		f.Bytes = f.BytesPerStep * int64(steps-f.FirstStep+1)
		f.Evidence = []diagnose.Fact{diagnose.HeapSampled{
			Steps: span + len(bursts), First: p.Timeline.NameOf(w.First), Blocks: grown.Blocks, MeanBlockBytes: grown.Bytes / max(grown.Blocks, 1),
		}}
		if period > 0 {
			f.AddEvidence(diagnose.InJumps{Bytes: f.BytesPerStep * int64(period), Period: period})
		}
		// Start-up can fill the counters, and a few buffers the samples.
		if max(f.Bytes, grown.Bytes) < minHeapGrowth/4 || p.Timeline.NoLoop && grown.Bytes < minHeapGrowth/4 {
			continue
		}
		// The window showed every turn of the loop. If other steps are much longer, they are several.
		if all, _ := heapGrown(p); stepsMergedOutside(p, bursts[0]) && all > f.Bytes {
			f.Bytes = int64(float64(all) * float64(grown.Bytes) / float64(total))
			if !p.Timeline.NoLoop {
				f.AddEvidence(diagnose.StepsMerged{})
			}
		}
		// The heap of a job with many threads swings by more than that.
		if f.Bytes < minHeapGrowth {
			continue
		}
		f.Confidence = Confidence(p, span < 5, span < 8, grown.Bytes < 8*minSamples*w.Period)
		f.Advice = Advice(&f, true)
		findings = append(findings, f)
	}
	return findings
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

// A lateGrowth is the heap's growth a step in the later part of some steps, and over how many that was measured.
type lateGrowth struct {
	rate  float64
	steps int
}

// rulesOut reports whether growth at a rate would have shown, and did not.
func (g lateGrowth) rulesOut(rate float64) bool {
	return rate*float64(g.steps) >= minHeapGrowth/2 && g.rate < rate/3
}

// lateHeapGrowth tells a leak from a cache that has filled, which only replaces its older entries.
func lateHeapGrowth(p *observed.Process, first, last int) lateGrowth {
	const enough = 3
	t, from := p.Timeline, last-max(last/3, 2*minHeapSteps)
	if from <= first {
		return lateGrowth{}
	}
	// On a busy machine scans are rare.
	if s := heapScans(p).Between(t.EndOf(first), t.EndOf(last)); len(s) > enough {
		from = max(first, min(from, t.StepAt(s[len(s)-enough].Time)-1))
	}
	inUse, pages, scans := heapRates(p, from, last)
	switch {
	case scans >= enough:
		return lateGrowth{inUse, last - from}
	case scans >= 2 || last-from >= 4*minHeapSteps:
		return lateGrowth{max(inUse, pages), last - from}
	}
	return lateGrowth{}
}

// rateIn returns a site's growth a step in a window. For one that jumps, that is
// measured from jump to jump, and period is the steps between its jumps if they are regular.
func (s *Site) rateIn(w series.HeapWindow) (rate float64, period int) {
	span, total := w.Last-w.First, s.Growth(w.First, w.Last).Bytes
	jumps := slices.DeleteFunc(slices.Clone(s.Changes), func(c series.Growth) bool {
		return c.Step <= w.First || c.Step > w.Last || c.Bytes*int64(span) < 3*total
	})
	n := len(jumps)
	if n < MinRises {
		return float64(total) / float64(span), 0
	}
	var t trend
	for _, jump := range jumps {
		t.rises = append(t.rises, Level{step: jump.Step})
	}
	// A sample that chance has made large is no jump.
	if jumps[0].Bytes >= minSamples*w.Period {
		period = t.period()
	}
	from, to := jumps[0].Step, jumps[n-1].Step
	return float64(s.Growth(from, to).Bytes) / float64(to-from), period
}

func stepsMergedOutside(p *observed.Process, w series.HeapWindow) bool {
	t := p.Timeline
	inside := t.EndOf(w.Last).Sub(t.EndOf(w.First))
	outside, steps := t.Duration-inside, t.Count-(w.Last-w.First)
	return outside/time.Duration(steps) > inside/time.Duration(w.Last-w.First)
}

// heapOnset estimates the step in which growth began that went on at some rate from a later step.
func heapOnset(p *observed.Process, seen int, rate float64) int {
	if seen < 4 {
		return 1
	}
	share := heapRate(p, 2, seen) / rate
	if share > 0.5 {
		return 1
	}
	return seen - int(max(share, 0)*float64(seen))
}
