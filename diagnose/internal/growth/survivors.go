package growth

import (
	"math"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// heapSurvivors finds steady growth of the heap in a job that calls malloc so often that bursts of samples see too
// few whole steps for [heapLeaks]. The blocks that outlived their bursts give the line.
func heapSurvivors(p *observed.Process, all Sites, steps int, known []diagnose.Finding) (findings []diagnose.Finding) {
	sites := all.Views[record.HeapSurvivors]
	if sites == nil || steps < 2*minHeapSteps {
		return nil
	}
	steady := heapScans(p).Between(p.Steady())
	// The counters show a start or a stop of the growth only if what is missing stands clear of their own swings.
	onset, noise := 1, 3*float64(heapSwing(steady))
	// A few scans may all have missed the swings, so the heap's pages then have a say too.
	fewScans := len(steady) < 24
	if !fewScans {
		onset = clearOnset(heapFloor(p.Timeline, steady), steps, noise)
	}
	counted, pages, scans := heapRates(p, onset, steps)
	late, most := lateHeapGrowth(p, onset, steps), counted
	if fewScans || scans < 2 {
		most, late.rate = max(counted, pages), max(late.rate, HeapPageRate(p, steps-late.steps, steps))
	}
	if scans < 2 {
		counted = pages
	}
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
		// The bursts have seen only part of what a step keeps.
		if !s.whole && total < counted/2 {
			rate = share * counted
		}
		f := s.Finding
		f.Pool, f.BytesPerStep, f.FirstStep = record.Heap.OnHost(), int64(math.Ceil(rate)), onset+int(oneIf(onset > 1))
		f.Bytes = f.BytesPerStep * int64(steps-f.FirstStep+1)
		stopped := late.rulesOut(rate) && rate*float64(late.steps) > noise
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

// clearOnset returns the step after which a site began to grow, if the growth that is missing before it is above some noise. Otherwise it returns 1.
func clearOnset(s *Site, steps int, noise float64) int {
	if s.GrowsThroughout(1, steps) {
		return 1
	}
	onset := s.Onset(steps)
	if missing := float64(s.Growth(onset, steps).Bytes) * float64(onset) / float64(max(steps-onset, 1)); missing > noise {
		return onset
	}
	return 1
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

// heapFloor returns the growth of the level below which the heap's blocks have not fallen since.
func heapFloor(t *series.Timeline, scans observed.Series) *Site {
	floor, level := new(Site), int64(math.MaxInt64)
	var step int
	for _, scan := range slices.Backward(scans) {
		if blocks := scan.SmallBlocks(); blocks < level {
			if step > 0 {
				floor.Changes = series.MergeGrowth([]series.Growth{{Step: step, Bytes: level - blocks}}, floor.Changes)
			}
			level, step = blocks, t.StepAt(scan.Time)
		}
	}
	return floor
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
