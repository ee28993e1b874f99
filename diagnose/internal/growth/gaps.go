package growth

import (
	"math"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// Between gaps, births are seen and many of their deaths are not: a list that is cleared in a gap looks just like a
// leak. So growth that is seen there is only a claim. Lists of the live blocks prove it, or else counters must bear it out.

// A claim is a site's growth, as far as the watched steps show it.
type claim struct {
	diagnose.Finding
	site *Site
	// proven is set if it was a finding before the first gap.
	proven bool
	// trend is that of the watched steps after the first gap, numbered without the gaps. It may be zero.
	trend trend
	// since is the step after which the stretches have seen it grow.
	since int
	// mayReplace is set if blocks without a stack die in most steps, as in a full buffer.
	mayReplace bool
	// diesOff is set if lists of the live blocks lack what it has gained.
	diesOff bool
}

// by returns what the claim says had piled up by a step.
func (c *claim) by(step int) int64 { return grownIn(&c.Finding, max(0, step-c.since)) }

// grownIn returns what a leak comes to in some steps. If it jumps, the first of them has a jump.
func grownIn(f *diagnose.Finding, steps int) int64 {
	if f.Period > 0 {
		steps = (steps + f.Period - 1) / f.Period * f.Period
	}
	return f.BytesPerStep * int64(steps)
}

// stretches are the runs of watched steps that can be judged, oldest first.
type stretches []series.Stretch

func stretchesUntil(t *series.Timeline, last int) (kept stretches) {
	for _, s := range t.Gaps.Stretches {
		if ends := slices.DeleteFunc(slices.Clone(s.Ends), func(m series.StepEnd) bool { return m.Step > last }); len(ends) > 0 {
			if s.Last() > last && ends[len(ends)-1].Step < last {
				ends = append(ends, t.Ends.Of(last))
			}
			kept = append(kept, series.Stretch{Ends: ends})
		}
	}
	return kept
}

// count returns the number of watched steps up to a step.
func (all stretches) count(until int) (n int) {
	for _, s := range all {
		n += max(0, min(s.Last(), until)-s.First()+1)
	}
	return n
}

// nth returns the last step up to which so many were watched.
func (all stretches) nth(n int) int {
	for _, s := range all {
		if length := s.Last() - s.First() + 1; n > length {
			n -= length
			continue
		}
		return s.First() + n - 1
	}
	return all.last()
}

// before returns the last watched step before a step, or zero.
func (all stretches) before(step int) (last int) {
	for _, s := range all {
		if s.First() < step {
			last = min(s.Last(), step-1)
		}
	}
	return last
}

func (all stretches) last() int { return all[len(all)-1].Last() }

// leaksAcrossGaps judges the sites of a layer of tensors, for a process that has had gaps.
// others are the leaks of other layers that its counter takes in.
func leaksAcrossGaps(p *observed.Process, sites []*Site, steps int, others []diagnose.Finding) []diagnose.Finding {
	if len(sites) == 0 {
		return nil
	}
	t, layer, last := p.Timeline, sites[0].Pool.Layer, min(steps, p.LastWorkingStep())
	early := earlyLeaks(p, sites, min(steps, t.Gaps.First-1))
	until := func(last int) []diagnose.Finding {
		if p.Lists(layer) {
			return leaksByLists(p, sites, early, last)
		}
		return leaksByCounters(p, sites, early, others, last)
	}
	findings := until(last)
	// Growth that stops because the GPU is full has not levelled off.
	if n := len(t.Failures); findings == nil && n > 0 && layer.IsOnDevice() {
		if full := t.Failures[n-1] - 1; 0 < full && full < last && 10*t.Ends.Of(last).Tensors >= 9*t.Ends.Of(full).Tensors {
			return until(full)
		}
	}
	return findings
}

// earlyLeaks judges the steps before the first gap, as if there had been no more.
func earlyLeaks(p *observed.Process, sites []*Site, steps int) []diagnose.Finding {
	before := make([]*Site, len(sites))
	for i, s := range sites {
		before[i] = &Site{Finding: s.Finding, Changes: s.earlier}
	}
	findings := exactLeaks(p, before, steps)
	for i, s := range sites {
		s.trend = before[i].trend
	}
	return findings
}

func markEstimated(p *observed.Process, f *diagnose.Finding) {
	t := p.Timeline
	f.Estimated = true
	f.Evidence = append(slices.Clone(f.Evidence), diagnose.PartlyWatched{Watched: t.Count - t.Gaps.Steps, Steps: t.Count})
}

func claimOf(p *observed.Process, s *Site, watched stretches, early []diagnose.Finding) (c claim, ok bool) {
	c = claim{site: s, since: p.Timeline.Gaps.First - 1}
	if i := slices.IndexFunc(early, func(f diagnose.Finding) bool { return f.Key() == s.Key() }); i >= 0 {
		c.Finding, c.proven = early[i], true
	}
	if s.Stack == nil || len(watched) == 0 {
		return c, c.proven
	}

	rule := rule{runsAhead: !p.Timeline.Stacks.OnLoopThread(s.Stack)}
	if jumps, period := regularJumps(slices.Concat(s.earlier, s.later), watched); period > 0 {
		var sizes []int64
		for _, j := range jumps {
			sizes = append(sizes, j.Bytes)
		}
		c.Finding, c.since = s.Finding, jumps[0].Step-1
		c.FirstStep, c.Period, c.BytesPerStep = jumps[0].Step, period, int64(math.Ceil(float64(Median(sizes))/float64(period)))
		c.Bytes, c.Confidence, c.Advice = c.by(jumps[len(jumps)-1].Step), Confidence(p, true, len(jumps) < 5), Advice(&s.Finding, true)
		c.Evidence = []diagnose.Fact{diagnose.JumpsBetweenGaps{Bytes: Median(sizes), Period: period, First: p.Timeline.NameOf(c.FirstStep), Seen: len(jumps)}}
		return c, true
	}
	n := watched.count(watched.last())
	t, grows := findTrend(watched.closeUp(s.later), n+1, rule)
	if !grows {
		// Rarer rises may have been missed, and too few steps make no trend.
		steady := c.Period == 0 && n >= MinRises
		return c, c.proven && (!steady || n < 2*minUnevenRises && 4*s.watchedGrowth(s.gap-1, watched.last()).Bytes >= c.BytesPerStep*int64(n))
	}
	if !c.proven {
		c.Finding, c.since = s.Finding, watched.nth(t.base.step)-1
		c.FirstStep, c.Swells, c.Advice = c.since+1, !t.addsBlocks(), Advice(&s.Finding, t.addsBlocks())
		c.Confidence = Confidence(p, true, len(t.rises) < 8)
		c.Evidence = []diagnose.Fact{diagnose.RiseBetweenGaps{
			Rises: t.count(), Watched: n + 1 - t.base.step, First: p.Timeline.NameOf(c.FirstStep), Bytes: t.end.Bytes - t.base.Bytes,
		}}
	}
	c.trend, c.BytesPerStep = t, int64(math.Ceil(t.rate()))
	return c, true
}

// regularJumps finds the jumps that windows were timed to meet, and their period, which is zero
// if they have none or have stopped. Some may have been missed.
func regularJumps(changes []series.Growth, watched stretches) (jumps []series.Growth, period int) {
	last := watched.last()
	var gaps []int
	for _, rise := range series.Rises(changes) {
		if c := changes[rise.At]; c.Step <= last && c.Blocks > 0 && c.Bytes > 0 && c.Folded == 0 {
			if jumps = append(jumps, c); len(jumps) > 1 {
				gaps = append(gaps, c.Step-jumps[len(jumps)-2].Step)
			}
		}
	}
	if len(jumps) < MinRises {
		return nil, 0
	}
	period = slices.Min(gaps)
	irregular := func(gap int) bool { return min(gap%period, period-gap%period) > period/10 }
	if period <= 2*MinRises || slices.ContainsFunc(gaps, irregular) || watched.sawEnd(jumps[len(jumps)-1].Step, period) {
		return nil, 0
	}
	return jumps, period
}

// sawEnd reports whether jumps are long overdue, and one was watched for in vain.
// Whether they went on in gaps is for the counters to say.
func (all stretches) sawEnd(latest, period int) bool {
	const missed = 3
	return all.last()-latest > (1+missed)*period && slices.ContainsFunc(all, func(s series.Stretch) bool {
		leeway := 1 + period/50
		due := latest + max(1, (s.Last()-leeway-latest)/period)*period
		return s.First() <= due-leeway && due+leeway <= s.Last()
	})
}

// closeUp numbers changes as if there were no gaps, from 2, since step 1 only sets the mark.
func (all stretches) closeUp(changes []series.Growth) (closed []series.Growth) {
	for _, c := range changes {
		if all[0].First() <= c.Step && c.Step <= all.last() {
			c.Step = all.count(c.Step) + 1
			closed = append(closed, c)
		}
	}
	return closed
}

// usualDeaths returns how many blocks a site loses in a usual step of the latest stretches.
func (all stretches) usualDeaths(s *Site) int64 {
	if len(all) == 0 {
		return 0
	}
	const latest = 64
	n := all.count(all.last())
	deaths := make([]int64, min(n, latest))
	for _, c := range all.closeUp(s.later) {
		if age := n + 1 - c.Step; age < len(deaths) {
			deaths[age] = -c.Blocks
		}
	}
	return Median(deaths)
}

// heapScans returns the RSS scans whose heap lines can be compared. Unless the scans list tensors, the
// line takes in the older ones from the first pause on, and in a pause the passing ones too.
func heapScans(p *observed.Process) observed.Series {
	all := p.WorkingScans()
	if p.StoragesListed || len(all) == 0 || all[len(all)-1].Pause == record.NeverPaused {
		return all
	}
	later := slices.DeleteFunc(slices.Clone(all), func(r observed.Reading) bool { return r.Pause != record.AfterPause })
	if len(later) >= MinRises {
		return later
	}
	return slices.DeleteFunc(slices.Clone(all), func(r observed.Reading) bool { return r.Pause != record.NeverPaused })
}
