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

// leaksByCounters is for tensors that are not listed in pauses. What the steps before the first gap have shown stands for a while, unless it is refuted.
func leaksByCounters(p *observed.Process, sites []*Site, early, others []diagnose.Finding, last int) (findings []diagnose.Finding) {
	watched := stretchesUntil(p.Timeline, last)
	var claims []claim
	for _, s := range sites {
		if c, ok := claimOf(p, s, watched, early); ok {
			claims = append(claims, c)
		}
	}
	if claims == nil {
		return nil
	}
	dying := make(map[record.Pool]bool)
	for _, s := range sites {
		dying[s.Pool] = dying[s.Pool] || s.Stack == nil && watched.usualDeaths(s) > 0
	}
	for i := range claims {
		claims[i].mayReplace = dying[claims[i].Pool] && claims[i].Period == 0 && !claims[i].Swells
	}

	total := counterOf(p.Timeline, sites[0].Pool, watched, last)
	for _, f := range others {
		if slices.Contains([]record.Layer{record.Heap, record.Python, record.Mmap}, f.Pool.Layer) {
			total = total.without(&claim{Finding: f, since: f.FirstStep - 1})
		}
	}
	confirmed, open := total.settle(claims)
	for _, c := range open {
		if !c.proven || c.mayReplace {
			continue
		}
		// Growth from before the first pause may have been freed in one, so it becomes a note after a while.
		const patience = 3
		if watched.count(last) >= 2*MinRises && last > (1+patience)*p.Timeline.Gaps.First {
			c.Severity, c.Confidence = diagnose.Note, diagnose.Low
			c.AddEvidence(diagnose.TooSlowToConfirm{})
		}
		confirmed = append(confirmed, c)
	}
	for _, c := range confirmed {
		findings = append(findings, estimate(p, &c, last))
	}
	for _, c := range claims {
		// What it has come to is not known, so it is no bounded growth either.
		c.site.trend = trend{}
	}
	return findings
}

func estimate(p *observed.Process, c *claim, last int) diagnose.Finding {
	f := c.Finding
	if f.Period == 0 {
		f.Bytes = max(f.Bytes, f.BytesPerStep*int64(last-f.FirstStep+1))
	}
	if !c.proven {
		f.Evidence = append(slices.Clone(f.Evidence), diagnose.CountersGrowToo{})
	}
	markEstimated(p, &f)
	return f
}

// A counter has the levels that take in a pool, at the ends of steps. The GPUs' is all their
// tensors, which is exact but known only in watched steps. The host's is all anonymous memory.
type counter struct {
	levels []point
	// noise is the least change that means anything.
	noise int64
}

func counterOf(t *series.Timeline, pool record.Pool, watched stretches, last int) (c counter) {
	var ends []series.StepEnd
	if t.Gaps.First > 1 {
		ends = append(ends, t.Ends.Of(t.Gaps.First-1))
	}
	for _, s := range watched {
		ends = append(ends, s.Ends...)
	}
	if !pool.Layer.IsOnDevice() {
		ends = append(ends, slices.DeleteFunc(t.Ends.Sample(), func(m series.StepEnd) bool { return m.Step > last })...)
		slices.SortFunc(ends, func(a, b series.StepEnd) int { return a.Step - b.Step })
	}
	for _, m := range slices.Compact(ends) {
		if pool.Layer.IsOnDevice() {
			c.levels = append(c.levels, point{m.Step, m.Tensors})
		} else {
			c.levels, c.noise = append(c.levels, point{m.Step, m.Resident}), minHeapGrowth
		}
	}
	return c
}

// without returns what is left if a claim is true.
func (c counter) without(claimed *claim) counter {
	c.levels = slices.Clone(c.levels)
	for i := range c.levels {
		c.levels[i].Bytes -= claimed.by(c.levels[i].step)
	}
	return c
}

// A fit is a counter's growth a step, give or take.
type fit struct{ slope, doubt float64 }

func (c counter) fit(levels []point) fit {
	const most = 48
	if len(levels) < 2*MinRises {
		return fit{doubt: math.Inf(1)}
	}
	var sample []point
	for i := len(levels) - 1; i >= 0; i -= 1 + len(levels)/most {
		sample = append(sample, levels[i])
	}
	slices.Reverse(sample)
	slope := medianSlope(sample)
	var off []float64
	for _, l := range sample {
		off = append(off, float64(l.Bytes)-slope*float64(l.step))
	}
	slices.Sort(off)
	spread := off[len(off)-1-len(off)/10] - off[len(off)/10]
	return fit{slope, max(spread, float64(c.noise)) / float64(sample[len(sample)-1].step-sample[0].step)}
}

// An audit is what a counter says of a claim.
type audit struct {
	// left is the growth that remains if the claim is true.
	left               fit
	confirmed, refuted bool
}

// audit takes the rate of the claims that the counter is without, which are never quite right.
func (c counter) audit(claimed *claim, accepted float64) (a audit) {
	c = c.without(claimed)
	levels := slices.DeleteFunc(c.levels, func(l point) bool { return l.step < claimed.since })
	rate := float64(claimed.BytesPerStep)
	a.left = c.fit(levels)
	a.confirmed = a.left.slope-a.left.doubt-accepted/50 >= -rate/4
	// A buffer may have filled meanwhile, or another leak have begun.
	for _, f := range []fit{a.left, c.fit(levels[:len(levels)/2]), c.fit(levels[len(levels)/2:])} {
		a.refuted = a.refuted || f.slope+f.doubt+accepted/50 < -rate/2
	}
	// Where nothing grows, the slope is that of the claim taken away.
	a.confirmed = a.confirmed && !a.refuted && a.left.doubt+accepted/50 < rate/2
	return a
}

// settle sorts claims into the ones that the counter confirms, and the ones on which it is silent.
func (c counter) settle(claims []claim) (confirmed, open []claim) {
	slices.SortStableFunc(claims, func(a, b claim) int { return cmp.Compare(b.BytesPerStep, a.BytesPerStep) })
	var accepted float64
	for i := range claims {
		next := &claims[i]
		// The lines of one forward pass stand or fall together.
		if !slices.ContainsFunc(confirmed, func(other claim) bool { return SameCause(&other.Finding, &next.Finding) }) {
			a := c.audit(next, accepted)
			if !a.confirmed {
				if !a.refuted {
					open = append(open, *next)
				}
				continue
			}
			c.preferRival(next, a, claims[i+1:], accepted)
		}
		c, accepted, confirmed = c.without(next), accepted+float64(next.BytesPerStep), append(confirmed, *next)
	}

	// Growth that is mostly something else's would confirm any claim.
	left := c.fit(c.levels[len(c.levels)/2:])
	// Between two rare jumps, nothing seems to be left.
	left.slope = max(left.slope, c.since(confirmed).slope)
	kept := slices.DeleteFunc(slices.Clone(confirmed), func(k claim) bool {
		// A leak can split up the heap, and so cost more than its size.
		doubtful := left.slope > accepted*float64(1+oneIf(k.proven)) || k.mayReplace && left.slope > accepted/4
		if doubtful {
			open = append(open, k)
		}
		return doubtful
	})
	return kept, open
}

// since fits the levels from the start of the latest of some claims.
func (c counter) since(claims []claim) fit {
	var from int
	for _, k := range claims {
		from = max(from, k.since)
	}
	return c.fit(slices.DeleteFunc(slices.Clone(c.levels), func(l point) bool { return l.step < from }))
}

// preferRival swaps a confirmed claim for a slightly slower one, if that fits better and the counter has no room for both.
func (c counter) preferRival(best *claim, a audit, slower []claim, accepted float64) {
	for i := range slower {
		rival := &slower[i]
		if 4*rival.BytesPerStep < 3*best.BytesPerStep {
			break
		}
		if SameCause(&best.Finding, &rival.Finding) {
			continue
		}
		b := c.audit(rival, accepted)
		if !b.confirmed || c.without(best).audit(rival, accepted+float64(best.BytesPerStep)).confirmed {
			continue
		}
		lead := math.Abs(a.left.slope) - math.Abs(b.left.slope)
		if lead > 0 {
			*best, *rival, a = *rival, *best, b
		}
		if math.Abs(lead) <= a.left.doubt {
			best.Confidence = diagnose.Low
			best.AddEvidence(diagnose.RivalSite{Place: diagnose.PlaceOf(rival.Site)})
		}
	}
}
