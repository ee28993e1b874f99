package growth

import (
	"math"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// heapSurvivors finds steady growth of the heap in a job that calls malloc so often that a burst of
// samples sees only part of a step. The counters give the amount, and the blocks that outlived their bursts give the line.
func heapSurvivors(p *observed.Process, sites []*Site, steps int, known []diagnose.Finding) []diagnose.Finding {
	bytes := UnblamedHeapGrowth(p, known)
	if bytes == 0 {
		return nil
	}
	onset := 1
	if floor := heapFloor(p); !floor.GrowsThroughout(1, steps) {
		onset = floor.Onset(steps)
	}
	rate := float64(bytes) / float64(max(steps-onset, 1))
	if lately := heapRate(p, max(onset, steps-max((steps-onset)/4, 2*minHeapSteps)), steps); lately < rate/3 {
		return nil
	}
	var findings []diagnose.Finding
	for _, s := range leadingSurvivors(sites, onset, steps) {
		const clearShare = 0.8
		f := s.Finding
		f.Pool, f.Bytes, f.BytesPerStep = record.Heap.OnHost(), int64(s.share*float64(bytes)), int64(math.Ceil(s.share*rate))
		f.FirstStep = onset + int(oneIf(onset > 1))
		f.Evidence = []diagnose.Fact{diagnose.HeapSurvived{Bytes: bytes, Share: s.share, Samples: s.samples}}
		f.Confidence, f.Advice = Confidence(p, true, s.samples < 4*minSamples && s.share < clearShare), Advice(&f, true)
		findings = append(findings, f)
	}
	return findings
}

// heapFloor returns the growth of the level below which the heap's blocks have not fallen since.
func heapFloor(p *observed.Process) *Site {
	floor, level := new(Site), int64(math.MaxInt64)
	var step int
	for _, scan := range slices.Backward(heapScans(p).Between(p.Steady())) {
		if blocks := scan.SmallBlocks(); blocks < level {
			if step > 0 {
				floor.Changes = series.MergeGrowth([]series.Growth{{Step: step, Bytes: level - blocks}}, floor.Changes)
			}
			level, step = blocks, p.Timeline.StepAt(scan.Time)
		}
	}
	return floor
}

// A survivingSite has a share of the bytes that outlived their bursts.
type survivingSite struct {
	*Site
	share   float64
	samples int64
}

// leadingSurvivors returns the sites that have much of what was found to survive after one step, up to another.
func leadingSurvivors(sites []*Site, from, to int) (leading []survivingSite) {
	var total int64
	for _, s := range sites {
		total += max(0, s.Growth(from, to).Bytes)
	}
	for _, s := range sites {
		var found int64
		var times int
		for _, c := range s.Changes {
			if from < c.Step && c.Step <= to && c.Bytes > 0 {
				found, times = found+c.Bytes, times+1
			}
		}
		// A buffer of the last few steps has survivors too, but they are freed soon after.
		kept := s.Growth(from, to)
		if s.Stack != nil && 4*kept.Bytes >= total && 3*kept.Bytes >= 2*found && (kept.Blocks >= minSamples || times >= MinRises) {
			leading = append(leading, survivingSite{s, float64(kept.Bytes) / float64(total), kept.Blocks})
		}
	}
	return leading
}
