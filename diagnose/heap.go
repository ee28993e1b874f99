package diagnose

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// Counters say whether the heap grows, but blame the wrong phase: a leak fills
// the holes that healthy code leaves, and that then extends the heap. A window of
// sampled mallocs and frees says who, but not for how long. A verdict takes both.
const (
	// minHeapGrowth is worth the cost of a window.
	minHeapGrowth = 2 << 20
	minHeapSteps  = phase.MinHeapSteps
	// minSamples is where a site's growth stands clear of chance.
	minSamples = 12
)

// heapRates returns by how much the heap grew in each step after first, up to
// last, in two ways. The blocks in use are counted by a census, at odd times. The
// heap's pages are counted after each step, but a leak can fill holes for long.
func (p *Process) heapRates(first, last int) (inUse, pages float64, censuses int) {
	t := p.Timeline
	var used, loose []point
	for _, r := range p.heapCensuses().between(t.EndOf(first), t.EndOf(last)) {
		used = append(used, point{t.StepAt(r.Time), smallBlocks(r)})
	}
	// The tensors that a pause leaves unknown join the pages at one go.
	if gap := t.Watch.FirstGap; first <= gap && gap <= last {
		first = gap + 1
	}
	const most = 256
	for step := first; step <= last; step += 1 + (last-first)/most {
		loose = append(loose, point{step, t.Loose(step)})
	}
	return floorRate(used), floorRate(loose), len(used)
}

// smallBlocks returns the size of the heap's blocks in use. Large ones have
// mappings, whose growth is judged like any other's.
func smallBlocks(census record.Reading) int64 {
	return census.Lines[string(record.Heap)] + census.Figures[record.Untouched] - census.Figures[record.MappedBlocks]
}

// heapGrown returns by how much the blocks in use grew over all steps but the
// first, and over the later half of that time.
func (p *Process) heapGrown() (all, lately int64) {
	s := p.heapCensuses().between(p.steady())
	if len(s) < 3 {
		return 0, 0
	}
	// The lower of two neighbours has less short-lived memory in it.
	floor := func(i int) int64 { return min(smallBlocks(s[i]), smallBlocks(s[i+1])) }
	last := floor(len(s) - 2)
	return last - floor(0), last - floor((len(s)-2)/2)
}

// heapRemarks say what was done to the process's heap, and whether that left a doubt.
// findings are the process's own.
func (p *Process) heapRemarks(findings []Finding) (notes, doubts []string) {
	if p.CoverageOf(record.Heap) == record.Windows {
		notes = append(notes, "the heap grew, so malloc was probed for a while, which slowed the steps of that time")
	}
	const much = 4 * minHeapGrowth
	all, lately := p.heapGrown()
	if all >= much && lately >= all/4 && !slices.ContainsFunc(findings, func(f Finding) bool { return f.Grows() && f.Touches(record.Heap) || SwellsHeapLine(f) }) {
		doubts = append(doubts, fmt.Sprintf("the heap's blocks grew by %s and were still growing, though no line could be blamed: "+
			"the growth may be too rare for a window on malloc, or the steps too costly to sample", size(all)))
	}
	return notes, doubts
}

func (p *Process) heapRate(first, last int) float64 {
	inUse, pages, _ := p.heapRates(first, last)
	return max(inUse, pages)
}

// HeapGrowth returns the bytes a step by which the heap has grown since some
// step, or zero unless that is enough to ask who allocates them.
func (p *Process) HeapGrowth(since int) int64 {
	first, last := max(since, 2), p.Timeline.Count
	if last-first < minHeapSteps-1 {
		return 0
	}
	inUse, pages, censuses := p.heapRates(first, last)
	// Pages alone also grow as glibc settles in. They serve if a census takes too long.
	const patience = 8 * minHeapGrowth
	rate, steps := max(inUse, pages), float64(last-first)
	agreed := inUse*steps >= minHeapGrowth/4 || censuses < 2 && pages*steps >= patience && p.Timeline.EndOf(last).Sub(p.Timeline.EndOf(first)).Seconds() > 3
	if !agreed || rate*steps < minHeapGrowth || p.heapRate((first+last)/2, last) < rate/4 && last-first >= 2*minHeapSteps {
		return 0
	}
	return int64(math.Ceil(rate))
}

// heapLeaks judges the sampled sites by the latest window that was long enough.
func (p *Process) heapLeaks(sites []*site, steps int, known []Finding) (findings []Finding) {
	var w phase.HeapWindow
	for _, candidate := range p.Timeline.HeapWindows {
		if candidate.Last = min(candidate.Last, steps); candidate.Last-candidate.First+1 >= minHeapSteps {
			w = candidate
		}
	}
	if w.Period == 0 {
		return nil
	}
	span := w.Last - w.First
	// A window can be too short for the counters to move, so they look further back too.
	counted := max(p.heapRate(w.First, steps), p.heapRate(max(2, w.First-max(span, 2*minHeapSteps)), steps))
	if later := (w.Last + steps) / 2; steps-later >= span && p.heapRate(later, steps) < counted/4 {
		return nil
	}

	lateRate, lateSteps := p.lateHeapRate(w.First, steps)
	for _, f := range known {
		if SwellsHeapLine(f) {
			counted, lateRate = counted-float64(f.BytesPerStep), lateRate-float64(f.BytesPerStep)
		}
	}
	stopped := func(rate float64) bool { return rate*float64(lateSteps) >= minHeapGrowth/2 && lateRate < rate/3 }

	var total int64
	for _, s := range sites {
		total += max(0, s.growth(w.First, w.Last).bytes)
	}
	for _, s := range sites {
		grown := s.growth(w.First, w.Last)
		rate := s.rateIn(w)
		// What the counters do not bear out only replaces blocks from before the window.
		if s.Stack == nil || grown.bytes < minSamples*w.Period || grown.bytes < total/8 || !s.growsThroughout(w) || counted < rate/2 || stopped(rate) {
			continue
		}
		f := s.Finding
		f.Pool.Layer, f.BytesPerStep = record.Heap, int64(math.Ceil(rate))
		f.FirstStep = p.heapOnset(w.First, counted)
		f.Bytes = f.BytesPerStep * int64(steps-f.FirstStep+1)
		f.Evidence = fmt.Sprintf("malloc was sampled for %d %ss from %[2]s %d, in which this line kept about %s more blocks, of %s on average; "+
			"the heap's counters grow too", span+1, unitOf(p.Timeline), p.Timeline.NameOf(w.First), humanize.Comma(grown.blocks), size(grown.bytes/max(grown.blocks, 1)))
		// Start-up can fill the counters, and a few buffers the samples.
		if max(f.Bytes, grown.bytes) < minHeapGrowth/4 || p.Timeline.Windows && grown.bytes < minHeapGrowth/4 {
			continue
		}
		// The window showed every turn of the loop. If other steps are much longer, they are several.
		if all, _ := p.heapGrown(); p.stepsMergedOutside(w) && all > f.Bytes {
			f.Bytes = int64(float64(all) * float64(grown.bytes) / float64(total))
			if !p.Timeline.Windows {
				f.Evidence += "; outside that time the steps were too short to count"
			}
		}
		// The heap of a job with many threads swings by more than that.
		if f.Bytes < minHeapGrowth {
			continue
		}
		f.Confidence = p.confidence(span < 5, span < 8, grown.bytes < 8*minSamples*w.Period)
		f.Advice = advice(&f, true)
		findings = append(findings, f)
	}
	return findings
}

// lateHeapRate returns the growth a step in the later part of some steps, and over how many
// that was measured. A cache that has filled within a window only replaces its older entries.
func (p *Process) lateHeapRate(first, last int) (rate float64, steps int) {
	const enough = 3
	t, from := p.Timeline, last-max(last/3, 2*minHeapSteps)
	if from <= first {
		return 0, 0
	}
	// On a busy machine censuses are rare.
	if s := p.heapCensuses().between(t.EndOf(first), t.EndOf(last)); len(s) > enough {
		from = max(first, min(from, t.StepAt(s[len(s)-enough].Time)-1))
	}
	inUse, pages, censuses := p.heapRates(from, last)
	switch {
	case censuses >= enough:
		return inUse, last - from
	case censuses >= 2 || last-from >= 4*minHeapSteps:
		return max(inUse, pages), last - from
	}
	return 0, 0
}

// rateIn returns a site's growth a step in a window. For one that jumps, that is
// measured from jump to jump.
func (s *site) rateIn(w phase.HeapWindow) float64 {
	span, total := w.Last-w.First, s.growth(w.First, w.Last).bytes
	jumps := slices.DeleteFunc(slices.Clone(s.changes), func(c phase.Growth) bool {
		return c.Step <= w.First || c.Step > w.Last || c.Bytes*int64(span) < 3*total
	})
	if n := len(jumps); n >= 3 {
		from, to := jumps[0].Step, jumps[n-1].Step
		return float64(s.growth(from, to).bytes) / float64(to-from)
	}
	return float64(total) / float64(span)
}

func (p *Process) stepsMergedOutside(w phase.HeapWindow) bool {
	t := p.Timeline
	inside := t.EndOf(w.Last).Sub(t.EndOf(w.First))
	outside, steps := t.Duration-inside, t.Count-(w.Last-w.First)
	return outside/time.Duration(steps) > inside/time.Duration(w.Last-w.First)
}

// growsThroughout reports whether a site grew in each third of a window, as a
// buffer that is resized once, or fills, does not.
func (s *site) growsThroughout(w phase.HeapWindow) bool {
	span, total := w.Last-w.First, s.growth(w.First, w.Last).bytes
	for third := range 3 {
		from, to := w.First+span*third/3, w.First+span*(third+1)/3
		if s.growth(from, to).bytes*int64(span) < total*int64(to-from)/3 {
			return false
		}
	}
	return true
}

// heapOnset estimates the step in which growth began that went on at some rate from a later step.
func (p *Process) heapOnset(seen int, rate float64) int {
	if seen < 4 {
		return 1
	}
	share := p.heapRate(2, seen) / rate
	if share > 0.5 {
		return 1
	}
	return seen - int(max(share, 0)*float64(seen))
}

// heapJumps finds growth of the heap that is too rare for a window on malloc: a line
// extends the heap at regular gaps, and its blocks in use grow by more than other leaks explain.
func (p *Process) heapJumps(all sites, steps int, known []Finding) (findings []Finding) {
	inUse := p.driftOf(p.heapCensuses(), func(r *record.Reading) int64 { return smallBlocks(*r) })
	unclaimed := inUse.grown
	for _, f := range known {
		// Blocks with mappings of their own are not among the small ones.
		mapped := slices.ContainsFunc(all[record.Heap], func(s *site) bool { return s.Key() == f.Key() && s.growth(1, steps).bytes > f.Bytes/2 })
		if f.Pool.Layer == record.Heap && !mapped || SwellsHeapLine(f) {
			unclaimed -= f.Bytes
		}
	}
	for _, s := range all[record.HeapExtent] {
		if s.Stack == nil || !p.findGrowth(s, steps) || s.trend.period() < minHeapSteps {
			continue
		}
		f, t := s.Finding, s.trend
		f.Pool.Layer, f.Bytes = record.Heap, t.end.bytes-t.base.bytes
		if f.Bytes < 4*minHeapGrowth || unclaimed < f.Bytes/2 || slices.ContainsFunc(known, func(other Finding) bool { return other.Phase == f.Phase && place(other.Site) == place(f.Site) }) {
			continue
		}
		f.FirstStep, f.BytesPerStep, f.Period = t.base.step+1, int64(math.Ceil(t.rate())), t.period()
		f.Confidence, f.Advice = p.confidence(true, len(t.rises) < 4), advice(&f, true)
		f.Evidence = fmt.Sprintf("the end of the heap, pushed by this line, %s; the blocks in use grow too", t.describe(p.Timeline))
		findings, unclaimed = append(findings, f), unclaimed-f.Bytes
	}
	return findings
}
