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

// heapIsBlamed reports whether any of the findings accounts for some growth of the heap's blocks.
func heapIsBlamed(p *observed.Process, findings []diagnose.Finding, grown int64) bool {
	return slices.ContainsFunc(findings, func(f diagnose.Finding) bool {
		// The list that holds a leak of small blocks swells too, by far less.
		sliver := f.Pool.Layer == record.Heap && f.Also == nil && 8*f.Bytes < grown
		return f.Grows() && f.Touches(record.Heap) && !sliver || f.SwellsHeapLine(&p.Process)
	})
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

func stepsMergedOutside(p *observed.Process, w series.HeapWindow) bool {
	t := p.Timeline
	inside := t.EndOf(w.Last).Sub(t.EndOf(w.First))
	outside, steps := t.Duration-inside, t.Count-(w.Last-w.First)
	return outside/time.Duration(steps) > inside/time.Duration(w.Last-w.First)
}
