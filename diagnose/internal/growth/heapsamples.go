package growth

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/diagnose/series"
)

// What a window of sampled mallocs says of each site's growth.

// A sampledLeak is the growth of some sites in a window on malloc. The first is the fastest.
type sampledLeak struct {
	sites []*Site
	// sum has the changes of all.
	sum    *Site
	rate   float64
	period int
}

// leastPart divides the growth in a window, to give the least that is a leak by itself.
const leastPart = 8

// sampledLeaks groups the sites that grew in a window. A line with too little to stand alone joins the fastest line of its
// phase. The other small lines are one leak together, as a library that builds a structure has many.
func sampledLeaks(sites []*Site, bursts series.HeapWindows) (leaks []sampledLeak) {
	w := joinedWindow(bursts)
	grown := func(s *Site) int64 { return s.Growth(w.First, w.Last).Bytes }
	sites = slices.DeleteFunc(slices.Clone(sites), func(s *Site) bool { return grown(s) <= 0 })
	slices.SortStableFunc(sites, func(a, b *Site) int { return cmp.Compare(grown(b), grown(a)) })
	least := max(grown(Sum(sites))/leastPart, minSamples*w.Period)
	var groups [][]*Site
	var small []*Site
	for _, s := range sites {
		lasting := s.GrowsThroughout(w.First, w.Last)
		i := slices.IndexFunc(groups, func(group []*Site) bool { return group[0].Phase == s.Phase })
		switch {
		// A few samples cannot be spread over the whole window.
		case s.Stack == nil || !lasting && grown(s) >= minSamples*w.Period:
		case grown(s) >= least:
			groups = append(groups, []*Site{s})
		case i >= 0:
			groups[i] = append(groups[i], s)
		default:
			small = append(small, s)
		}
	}
	if all := Sum(small); grown(all) >= least && all.GrowsThroughout(w.First, w.Last) {
		groups = append(groups, small)
	}
	for _, group := range groups {
		l := sampledLeak{sites: group, sum: Sum(group)}
		l.rate, l.period = l.sum.rateIn(bursts)
		leaks = append(leaks, l)
	}
	return leaks
}

// joinedWindow returns one window of all the steps of some bursts, which count from 1.
func joinedWindow(bursts series.HeapWindows) series.HeapWindow {
	return series.HeapWindow{Last: bursts.Steps(), Period: bursts[0].Period}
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

// rateIn returns the growth a step of a site that has been through [joinBursts]. For one that jumps, that
// is measured from jump to jump, and period is the steps between its jumps if they are regular.
func (s *Site) rateIn(bursts series.HeapWindows) (rate float64, period int) {
	w := joinedWindow(bursts)
	total := s.Growth(0, w.Last).Bytes
	jumps := slices.DeleteFunc(slices.Clone(s.Changes), func(c series.Growth) bool { return c.Bytes*int64(w.Last) < 3*total })
	n := len(jumps)
	if n < MinRises {
		return float64(total) / float64(w.Last), 0
	}
	from, to := jumps[0].Step, jumps[n-1].Step
	grown := float64(s.Growth(from, to).Bytes)
	// A sample that chance has made large is no jump.
	if jumps[0].Bytes >= minSamples*w.Period {
		period = periodAcross(bursts, jumps)
	}
	if period > 0 && len(bursts) > 1 {
		return grown / float64((n-1)*period), period
	}
	return grown / float64(to-from), period
}

// periodAcross returns the steps between some jumps in joined bursts, or zero unless they are regular. Between two bursts, some may be missed.
func periodAcross(bursts series.HeapWindows, jumps []series.Growth) int {
	// within has the gaps inside the bursts end to end.
	within := trend{rises: []Level{{}}}
	var across []int
	for i := 1; i < len(jumps); i++ {
		gap := bursts.Nth(jumps[i].Step) - bursts.Nth(jumps[i-1].Step)
		if gap == jumps[i].Step-jumps[i-1].Step {
			within.rises = append(within.rises, Level{step: within.last().step + gap})
		} else {
			across = append(across, gap)
		}
	}
	if len(within.rises) < 2 {
		return 0
	}
	period := within.period()
	if period == 0 || slices.ContainsFunc(across, func(gap int) bool { return min(gap%period, period-gap%period) > period/5 }) {
		return 0
	}
	return period
}
