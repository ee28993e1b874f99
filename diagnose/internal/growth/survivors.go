package growth

import (
	"math"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// heapSurvivors finds steady growth of the heap in a job that calls malloc so often that bursts of samples see too
// few whole steps for [heapLeaks]. The blocks that outlived their bursts give the line.
func heapSurvivors(p *observed.Process, all Sites, host hostCourses, steps int, known []diagnose.Finding) (findings []diagnose.Finding) {
	sites := all.Views[record.HeapSurvivors]
	if sites == nil || steps < 2*minHeapSteps {
		return nil
	}
	heap, onset := host.heap, 1
	if heap.Shape == Steady && heap.After > steps/parts {
		onset = heap.After
	}
	counted, pages, scans := heapRates(p, onset, steps)
	late, most := lateHeapGrowth(p, host.resident, onset, steps), counted
	// A few scans may all have met the heap's swings, so its pages then have a say too.
	if scans < 3*parts {
		most, late.rate = max(counted, pages), max(late.rate, HeapPageRate(p, steps-late.steps, steps))
	}
	if scans < 2 {
		counted = pages
	}
	if heap.Shape == Steady {
		counted, most, late = heap.PerStep, max(most, heap.PerStep), measuredGrowth{}
	}
	// The counters show a stop only if what is missing stands clear of their own swings.
	noise := 3 * float64(heapSwing(heapScans(p).Between(p.Steady())))
	if heapIsBlamed(p, known, int64(counted)*int64(steps-onset)) {
		return nil
	}
	var surviving []survivingSite
	var total float64
	for _, site := range sites {
		// A block that each step makes anew, with the same bytes at the same address, can pass for a survivor. The counters then disagree.
		if s, ok := survivorsOf(p, site, all.Views[record.HeapSample], onset, steps); ok && s.rate <= 3*most {
			surviving, total = append(surviving, s), total+s.rate
		}
	}
	for _, s := range surviving {
		share, rate := s.rate/total, s.rate
		// The bursts have seen only part of what a step keeps, or too few of the frees.
		if !s.whole && total < counted/2 || heap.Shape == Steady && total > counted {
			rate = share * counted
		}
		f := s.Finding
		f.Pool, f.BytesPerStep, f.FirstStep = record.Heap.OnHost(), int64(math.Ceil(rate)), onset+int(oneIf(onset > 1))
		f.Bytes = f.BytesPerStep * int64(steps-f.FirstStep+1)
		stopped := late.rulesOut(rate) && rate*float64(late.steps) > noise
		// A line is blamed for a quarter of what survives, or more. A leaked block that the job keeps writing to is missed.
		if s.Stack == nil || share < 0.25 || s.samples < minSamples && s.times < MinRises || f.Bytes < muchHeapGrowth || stopped {
			continue
		}
		const clearShare = 0.8
		f.Evidence = []diagnose.Fact{diagnose.HeapSurvived{Share: share, Samples: s.samples}}
		f.Confidence, f.Advice = Confidence(p, true, s.samples < 4*minSamples && share < clearShare), Advice(&f, true)
		findings = append(findings, f)
	}
	return findings
}

// heapSwing returns the most by which the heap's blocks have fallen from an earlier high.
func heapSwing(scans observed.Series) (swing int64) {
	var high int64
	for _, scan := range scans {
		high = max(high, scan.SmallBlocks())
		swing = max(swing, high-scan.SmallBlocks())
	}
	return swing
}

// A survivingSite has blocks that outlived their bursts.
type survivingSite struct {
	*Site
	// samples survived, and were found to in so many steps.
	samples int64
	times   int
	// rate is the bytes a step that the bursts saw it keep. That is a lower bound unless they saw a whole step.
	rate  float64
	whole bool
}

// survivorsOf measures a site of the survivors after one step and up to another, by its own among the sampled sites.
// It returns false if the site's blocks do not stay.
func survivorsOf(p *observed.Process, site *Site, sampled []*Site, from, to int) (s survivingSite, ok bool) {
	kept, found := site.Growth(from, to), site.gains(from, to)
	i := slices.IndexFunc(sampled, func(other *Site) bool { return other.Phase == site.Phase && diagnose.SamePlace(other.Site, site.Site) })
	// A buffer of the last few steps has survivors too, but they are freed soon after.
	if i < 0 || kept.Bytes <= 0 || float64(kept.Bytes) < sum(found)*2/3 {
		return s, false
	}
	s = survivingSite{Site: site, samples: kept.Blocks, times: len(found)}
	// Only some of the samples were followed, so the survivors' bytes are a loose bound.
	bound := 2 * kept.Bytes
	var bytes int64
	var steps int
	for _, w := range p.Timeline.HeapWindows {
		// The first step of a burst may replace blocks from before it, so it counts only if it is alone.
		if mark := min(w.First, w.Last-1); mark >= from {
			bytes, steps = bytes+sampled[i].Growth(mark, w.Last).Bytes, steps+w.Last-mark
		}
	}
	if s.whole = steps > 0; s.whole {
		s.rate = float64(min(bytes, bound)) / float64(steps)
	} else if gains := sampled[i].gains(from, to); gains != nil {
		// The step with most is the likeliest to have had all of the site's calls in a burst.
		s.rate = min(slices.Max(gains), float64(bound))
	}
	return s, s.rate > 0
}

// gains returns the bytes by which a site grew in each step in which it did, after one step and up to another.
func (s *Site) gains(from, to int) (gains []float64) {
	for _, c := range s.Changes {
		if from < c.Step && c.Step <= to && c.Bytes > 0 {
			gains = append(gains, float64(c.Bytes))
		}
	}
	return gains
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}
