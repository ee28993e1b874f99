package growth

import (
	"cmp"
	"math"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

func leaks(p *observed.Process, all Sites, host hostCourses) []diagnose.Finding {
	if TooYoung(p) {
		return nil
	}
	steps := JudgedSteps(p)
	exact := all.Exact()
	if p.Timeline.Gaps.First > 0 {
		exact = slices.DeleteFunc(exact, func(s *Site) bool { return s.Pool.Layer.IsTensors() })
	}
	findings := exactLeaks(p, exact, steps)
	if p.Timeline.Gaps.First > 0 {
		others := slices.Concat(findings, heapLeaks(p, all.Views[record.HeapSample], host, steps, nil), pythonLeaks(p, all.Layers[record.Python], steps, findings))
		findings = slices.Concat(leaksAcrossGaps(p, all.Layers[record.CUDATensor], steps, nil), leaksAcrossGaps(p, all.Layers[record.CPUTensor], steps, others), findings)
	}
	for _, f := range heapLeaks(p, all.Views[record.HeapSample], host, steps, findings) {
		// glibc gives some of a line's blocks mappings of their own, and not others.
		if i := slices.IndexFunc(findings, func(other diagnose.Finding) bool { return other.Key() == f.Key() }); i >= 0 {
			if f.BytesPerStep > findings[i].BytesPerStep {
				f, findings[i] = findings[i], f
			}
			findings[i].Bytes += f.Bytes
			findings[i].BytesPerStep += f.BytesPerStep
			findings[i].Also, findings[i].Summed = slices.Concat(findings[i].Also, f.Also), findings[i].Summed || f.Summed
			continue
		}
		// Each tensor has some small blocks of its own.
		if !slices.ContainsFunc(findings, func(other diagnose.Finding) bool { return dwarfs(&other, &f) }) {
			findings = append(findings, f)
		}
	}
	findings = append(findings, heapJumps(p, all, steps, findings)...)
	findings = append(findings, heapSurvivors(p, all, host, steps, findings)...)
	findings = append(findings, pythonLeaks(p, all.Layers[record.Python], steps, findings)...)
	return findings
}

// exactLeaks judges sites whose every allocation was seen.
func exactLeaks(p *observed.Process, sites []*Site, steps int) (findings []diagnose.Finding) {
	var growing, others []*Site
	for _, s := range sites {
		if s.Stack != nil && findGrowth(p, s, steps) && !mayBeLostFrees(p, s) {
			s.Bytes = s.trend.end.Bytes - s.trend.base.Bytes
			growing = append(growing, s)
		} else {
			others = append(others, s)
		}
	}
	slices.SortStableFunc(growing, func(a, b *Site) int { return cmp.Compare(b.Bytes, a.Bytes) })

	for _, s := range growing {
		if i := slices.IndexFunc(others, s.replaces); i >= 0 {
			others[i].Changes = series.MergeGrowth(others[i].Changes, s.Changes)
			s.trend = trend{}
			continue
		}
		findings = append(findings, finding(p, s))
	}
	return findings
}

// mayBeLostFrees reports whether a site may seem to grow only because its frees were
// lost: there were enough losses for that, and no counter bears the growth out.
func mayBeLostFrees(p *observed.Process, s *Site) bool {
	from, to := s.trend.base, s.trend.end
	if lost := p.Lost[record.LostEvent] + p.Lost[record.LostChange]; lost == 0 || to.Blocks-from.Blocks > 2*lost {
		return false
	}
	first, last := p.Timeline.Ends.Of(max(from.step, 1)), p.Timeline.Ends.Of(max(to.step, 1))
	counted := last.Resident - first.Resident
	if s.Pool.Layer == record.CUDATensor {
		counted = last.Tensors - first.Tensors
	} else if s.Pool.Layer.IsOnDevice() {
		return true
	}
	return 2*counted < s.Growth(first.Step, last.Step).Bytes
}

// findGrowth sets a site's trend, and reports whether that is a leak.
func findGrowth(p *observed.Process, s *Site, steps int) bool {
	rule := rule{windows: p.Timeline.NoLoop, runsAhead: s.Stack != nil && !p.Timeline.Stacks.OnLoopThread(s.Stack)}
	var grows bool
	s.trend, grows = findTrend(s.Changes, steps, rule)
	whole := s.trend
	// Under noise, a few rises give a poor rate, and can pass for jumps.
	const plenty = 32
	if !grows || whole.count() < plenty {
		if t, drowned := findDrownedTrend(s.Changes, steps, rule); drowned && (!grows || t.count() > 2*whole.count()) {
			s.trend, grows = t, true
		}
	}
	if grows {
		return true
	}
	// A job may clear up inside its last step.
	if !p.Running() && s.Growth(steps-1, steps).Bytes < 0 {
		if s.trend, grows = findTrend(s.Changes, steps-1, rule); grows {
			return true
		}
	}
	// Growth that stops because the GPU is full has not levelled off.
	const latest = 8
	failures := p.Timeline.Failures
	for _, failure := range slices.Backward(failures[max(0, len(failures)-latest):]) {
		if s.Pool.Device == record.NoDevice && s.Pool.Layer != record.CUDADriver {
			break
		}
		s.trend, grows = findTrend(s.Changes, failure-1, rule)
		if grows && s.Growth(failure-1, steps).Bytes <= 2*int64(s.trend.rate()) {
			s.trend.failedIn = failure
			return true
		}
	}
	s.trend = whole
	return false
}

func finding(p *observed.Process, s *Site) diagnose.Finding {
	f, t := s.Finding, s.trend
	f.FirstStep, f.BytesPerStep = t.base.step+1, int64(math.Ceil(t.rate()))
	// With no other doubt, confidence is medium from 5 rises and high from 8.
	f.Confidence = Confidence(p, len(t.rises) < 5, len(t.rises) < 8, !t.addsBlocks())
	f.Swells, f.Period = !t.addsBlocks(), t.period()
	// Batches that are sorted by length look the same for a while.
	if f.Swells && f.Confidence == diagnose.Low {
		f.Severity = diagnose.Note
	}
	f.Evidence, f.Advice = t.evidence(p.Timeline), Advice(&f, t.addsBlocks())
	return f
}

// replaces reports whether the site grows only as fast as another shrinks, as
// when a full buffer's entries are replaced one by one. The old entries are
// often from before the attach, and then their sizes may be unknown.
func (s *Site) replaces(other *Site) bool {
	// Of an old mapping or driver block, not even the kind or the GPU is known.
	old := other.Stack == nil
	alike := other.Pool.Name() == s.Pool.Name() && other.Pool.Device == record.NoDevice || other.Pool.Layer == record.Mmap && s.Pool.Layer == record.Heap
	if other.Pool != s.Pool && (!old || !alike) || !s.trend.addsBlocks() {
		return false
	}
	covers := func(from, to Level) bool {
		freed := other.Growth(from.step, to.step)
		blocks, bytes := float64(-freed.Blocks)/float64(to.Blocks-from.Blocks), float64(-freed.Bytes)/float64(to.Bytes-from.Bytes)
		if old {
			// One buffer's entries can differ much in size.
			return blocks >= 0.8 && (bytes >= 0.25 || s.Pool.Layer != record.CUDATensor)
		}
		return blocks >= 0.8 && 0.9 <= bytes && bytes <= 1.25
	}
	// The later half is clear of whatever else died early on.
	t := s.trend
	middle := t.median()
	if middle.Blocks >= t.last().Blocks {
		middle = t.first()
	}
	// A sawtooth can lose as much by chance, but has gained meanwhile.
	var gained, mostAtOnce int64
	for _, c := range other.Changes {
		if c.Step <= middle.step || c.Step > t.last().step {
			continue
		}
		if !old {
			gained += max(0, c.Blocks)
		}
		if c.Folded == 0 {
			mostAtOnce = max(mostAtOnce, -c.Blocks)
		}
	}
	// What dies in a single step, as when a job clears up, is not replaced one by one.
	atOnce := len(t.rises) >= 2*MinRises && mostAtOnce == -other.Growth(middle.step, t.last().step).Blocks
	return covers(middle, t.last()) && 2*gained <= t.last().Blocks-middle.Blocks && !atOnce
}

// dwarfs reports whether a finding is of tensors, and faster than another on the same line.
func dwarfs(f, other *diagnose.Finding) bool {
	return f.Pool.Layer.IsTensors() && f.BytesPerStep > other.BytesPerStep && f.Phase == other.Phase && diagnose.SamePlace(f.Site, other.Site)
}
