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

// Where the live tensors are listed in pauses, a site's level is known throughout, though late and roughly: a block
// counts from its second list, if a line can be inferred for it, and until a list lacks it. So there are two ways to a leak.
// The watched steps see a site grow, and the lists show that the blocks live on. Or the lists alone show an inferred line grow.

// A listedLeak is a finding whose total is yet to be settled.
type listedLeak struct {
	diagnose.Finding
	site *Site
	// before is the last step that is known to precede the growth.
	before int
}

// leaksByLists judges the sites of a layer up to a step. early are the leaks from before the first gap.
func leaksByLists(p *observed.Process, sites []*Site, early []diagnose.Finding, last int) (findings []diagnose.Finding) {
	watched := stretchesUntil(p.Timeline, last)
	var claims []claim
	var inferred []*Site
	for _, s := range sites {
		if s.Stack == nil {
			continue
		}
		var grows bool
		if s.trend, grows = findTrend(s.Changes, last, rule{windows: p.Timeline.NoLoop, listed: true}); grows && s.trend.addsBlocks() {
			inferred = append(inferred, s)
		}
		if c, ok := claimOf(p, s, watched, early); ok {
			c.diesOff = !c.livesOn(watched, last)
			c.addUnseenJumps(p, last)
			claims = append(claims, c)
		}
	}
	var seen []listedLeak
	for _, c := range withoutReplacements(claims, sites, watched) {
		if !c.diesOff && !c.jumpsHaveStopped(sites, last) {
			seen = append(seen, c.asLeak(p, watched, last))
		}
	}
	inferred = slices.DeleteFunc(inferred, func(s *Site) bool {
		isSeen := slices.ContainsFunc(seen, func(l listedLeak) bool { return l.site == s })
		mostlySeen := 2*netGrowth(s.seen, s.trend.base.step, last).Blocks > s.trend.end.Blocks-s.trend.base.Blocks
		return isSeen || mostlySeen || slices.ContainsFunc(sites, func(other *Site) bool { return other != s && s.replaces(other) })
	})

	inferred = settleTotals(p, seen, sites, inferred, last)
	for _, l := range seen {
		findings = append(findings, l.Finding)
	}
	for _, s := range inferred {
		// The lists come by the clock, so their rhythm is not the job's.
		s.trend.slope = s.trend.rate()
		s.Bytes = s.trend.end.Bytes - s.trend.base.Bytes
		f := finding(p, s)
		f.Period, f.Confidence = 0, Confidence(p, true, len(s.trend.rises) < minUnevenRises)
		findings = append(findings, f)
	}
	for i := range findings {
		markEstimated(p, &findings[i])
	}
	return findings
}

// livesOn reports whether the site has kept what the watched steps have seen it gain, and more than it swings by.
func (c *claim) livesOn(watched stretches, last int) bool {
	amount := func(l Level) int64 { return l.Blocks }
	if c.Swells {
		amount = func(l Level) int64 { return l.Bytes }
	}
	since := c.since
	if c.proven {
		since = c.FirstStep - 1
	}
	lastWatched := c.site.gap - 1
	if len(watched) > 0 {
		lastWatched = watched.last()
	}
	kept := amount(netGrowth(c.site.seen, since, lastWatched))
	var falls []int64
	level := kept
	for _, change := range c.site.seen {
		if change.Step > last {
			break
		}
		moved := amount(Level{Bytes: change.Bytes, Blocks: change.Blocks})
		falls = append(falls, max(0, -moved))
		// A list that is cleared in the last gap counts too.
		if change.Step > lastWatched {
			level += moved
			kept = min(kept, level)
		}
	}
	// As in findTrend, one fall proves nothing.
	var swing int64
	if slices.Sort(falls); len(falls) > 1 {
		swing = falls[len(falls)-2]
	}
	return 4*kept >= 3*amount(c.site.watchedGrowth(since, last)) && kept > 2*swing
}

// addUnseenJumps shortens a period if the lists have like jumps between those that were seen. Windows
// that come at a steady pace meet only every so many of a leak's jumps, and those are regular too.
func (c *claim) addUnseenJumps(p *observed.Process, last int) {
	seen, ok := diagnose.FactIn[diagnose.JumpsBetweenGaps](c.Evidence)
	if !ok {
		return
	}
	listed, watched := c.site.Growth(c.since, last), c.site.watchedGrowth(c.since, last)
	perSeen := int(math.Round(float64(listed.Bytes) * float64(c.Period) / float64(seen.Bytes*int64(last-c.since))))
	// Another line's blocks may have been taken for this one's.
	sizes := float64(listed.Bytes) * float64(watched.Blocks) / (float64(watched.Bytes) * float64(listed.Blocks))
	if alike := math.Abs(sizes-1) < 0.1; perSeen < 2 || perSeen > c.Period/2 || !alike {
		return
	}
	c.Period = int(math.Round(float64(c.Period) / float64(perSeen)))
	c.BytesPerStep = int64(math.Ceil(float64(seen.Bytes) / float64(c.Period)))
	earlier := int(c.site.Growth(0, c.since).Bytes / seen.Bytes)
	c.since -= min(max(earlier, 0), c.since/c.Period) * c.Period
	c.FirstStep = c.since + 1
	seen.Period, seen.First = c.Period, p.Timeline.NameOf(c.FirstStep)
	c.Evidence = []diagnose.Fact{seen}
}

// jumpsHaveStopped reports whether several jumps have been due in the gaps since the last was seen, and the pool has not had them.
func (c *claim) jumpsHaveStopped(sites []*Site, last int) bool {
	if c.Period == 0 {
		return false
	}
	var latest int
	for _, change := range slices.Concat(c.site.earlier, c.site.later) {
		if change.Bytes > 0 && change.Step <= last {
			latest = change.Step
		}
	}
	due := (last - latest) / c.Period
	return due >= MinRises && 2*c.poolGrowth(sites, latest, last) < c.BytesPerStep*int64(c.Period*(due-1))
}

// withoutReplacements drops the claims that gain in the watched steps only what the rest of their pool loses, as a full
// buffer does whose older entries have no line. The loss explains one claim at a time,
// first those whose blocks are known to die, and then the one whose bytes are nearest.
func withoutReplacements(claims []claim, sites []*Site, watched stretches) []claim {
	if len(watched) == 0 {
		return claims
	}
	rests := make(map[record.Pool]*Site)
	addToRest := func(s *Site) {
		rest := cmp.Or(rests[s.Pool], &Site{Finding: diagnose.Finding{Pool: s.Pool}})
		rest.Changes, rests[s.Pool] = series.MergeGrowth(rest.Changes, watched.closeUp(s.later)), rest
	}
	for _, s := range sites {
		if !slices.ContainsFunc(claims, func(c claim) bool { return c.site == s }) {
			addToRest(s)
		}
	}
	distance := func(c claim) int64 {
		left := c.site.watchedGrowth(c.site.gap-1, watched.last()).Bytes + cmp.Or(rests[c.Pool], new(Site)).Growth(0, math.MaxInt).Bytes
		return max(left, -left)
	}
	slices.SortStableFunc(claims, func(a, b claim) int {
		return cmp.Or(cmp.Compare(oneIf(b.diesOff), oneIf(a.diesOff)), cmp.Compare(distance(a), distance(b)))
	})
	var kept []claim
	for i, c := range claims {
		own := &Site{Finding: c.site.Finding, trend: c.trend}
		// A line that loses blocks of the same size is proof. The rest of the pool may lose as many by chance.
		proven := c.trend.rises != nil && slices.ContainsFunc(sites, func(other *Site) bool {
			return other != c.site && other.Stack != nil && own.replaces(&Site{Finding: other.Finding, Changes: watched.closeUp(other.later)})
		})
		covered := c.trend.rises != nil && rests[c.Pool] != nil && own.replaces(rests[c.Pool])
		if proven || covered && (c.diesOff || !c.fitsIn(sites, slices.Concat(kept, claims[i+1:]), watched.last())) {
			addToRest(c.site)
		} else {
			kept = append(kept, c)
		}
	}
	return kept
}

// fitsIn reports whether the claim's pool has grown by half of the claim, beyond what some others explain.
func (c *claim) fitsIn(sites []*Site, others []claim, last int) bool {
	room := c.poolGrowth(sites, c.since, last)
	for _, other := range others {
		if other.Pool == c.Pool && !other.diesOff {
			room -= other.by(last) - other.by(c.since)
		}
	}
	return 2*room >= c.by(last)
}

func (c *claim) poolGrowth(sites []*Site, from, to int) (bytes int64) {
	for _, s := range sites {
		if s.Pool == c.Pool {
			bytes += s.Growth(from, to).Bytes
		}
	}
	return bytes
}

// asLeak gives a claim the bytes that the lists have on its line.
func (c *claim) asLeak(p *observed.Process, watched stretches, last int) listedLeak {
	l := listedLeak{c.Finding, c.site, c.FirstStep - 1}
	if !c.proven {
		l.before = max(watched.before(c.FirstStep), p.Timeline.Gaps.First-1)
		l.Evidence = slices.Clone(l.Evidence)
		l.AddEvidence(diagnose.StillLive{})
	}
	l.Bytes = c.site.watchedGrowth(l.before, last).Bytes
	// The last level may take in the temporaries of a step, so it counts only as far as the rate bears it out.
	l.Bytes = max(l.Bytes, min(c.site.Growth(l.before, last).Bytes, l.most(last)))
	return l
}

// most returns what the leak would have come to, had it begun as early as it can have.
func (l *listedLeak) most(last int) int64 { return grownIn(&l.Finding, last-l.before) }

// settleTotals gives the leaks that were seen their blocks from the gaps. Those may have no line, or have been
// taken for the blocks of a line that the watched steps do not see grow. It returns the other inferred sites.
func settleTotals(p *observed.Process, leaks []listedLeak, sites, inferred []*Site, last int) []*Site {
	slices.SortStableFunc(leaks, func(a, b listedLeak) int { return cmp.Compare(b.BytesPerStep, a.BytesPerStep) })
	// A line that has had a leak's blocks only until a window saw the leak does not grow to the end.
	unlined := slices.DeleteFunc(slices.Clone(sites), func(s *Site) bool {
		isLeak := slices.Contains(inferred, s) || slices.ContainsFunc(leaks, func(l listedLeak) bool { return l.site == s })
		return s.Stack != nil && (isLeak || len(leaks) == 0 || !s.IsMostlyInferred(leaks[0].before, last))
	})
	sources, taken := slices.Concat(unlined, inferred), make(map[*Site]int64)
	fill := func(l *listedLeak, upTo int64) {
		for _, s := range sources {
			if s.Pool == l.Pool {
				bytes := max(0, min(upTo-l.Bytes, s.Growth(l.before, last).Bytes-taken[s]))
				l.Bytes, taken[s] = l.Bytes+bytes, taken[s]+bytes
			}
		}
	}
	for i, share := range fairShares(leaks, sources, last) {
		fill(&leaks[i], share)
	}
	for i := range leaks {
		l := &leaks[i]
		fill(l, l.most(last))
		// The latest CPU tensors are in no list yet, but they are resident.
		if ends := &p.Timeline.Ends; i == 0 && l.Pool.Layer == record.CPUTensor {
			l.Bytes = max(l.Bytes, min(l.most(last), ends.Of(last).Resident-ends.Of(max(l.before, 1)).Resident))
		}
		if onset := last + 1 - int(math.Round(float64(l.Bytes)/float64(max(l.BytesPerStep, 1)))); l.Period == 0 {
			l.FirstStep = min(l.FirstStep, max(onset, l.before+1))
		}
	}
	return slices.DeleteFunc(inferred, func(s *Site) bool {
		if 2*taken[s] < s.trend.end.Bytes-s.trend.base.Bytes {
			return false
		}
		s.trend = trend{}
		return true
	})
}

// fairShares returns what each leak would come to if all those of its pool, with the blocks of some sources, fell equally short of
// their most. Leaks that begin in one gap have most likely begun together.
func fairShares(leaks []listedLeak, sources []*Site, last int) []int64 {
	type sums struct {
		bytes, most int64
		before      int
	}
	pools := make(map[record.Pool]*sums)
	for _, l := range leaks {
		sum := cmp.Or(pools[l.Pool], &sums{before: l.before})
		pools[l.Pool] = &sums{sum.bytes + l.Bytes, sum.most + l.most(last), min(sum.before, l.before)}
	}
	for _, s := range sources {
		if sum := pools[s.Pool]; sum != nil {
			sum.bytes += max(0, s.Growth(sum.before, last).Bytes)
		}
	}
	shares := make([]int64, len(leaks))
	for i, l := range leaks {
		sum := pools[l.Pool]
		shares[i] = int64(float64(l.most(last)) * min(1, float64(sum.bytes)/float64(max(sum.most, 1))))
	}
	return shares
}
