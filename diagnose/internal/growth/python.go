package growth

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// pythonLeaks first sets apart the lines that take many arenas at a time, at regular
// gaps. What only finds the arenas full takes one.
func pythonLeaks(p *observed.Process, sites []*Site, steps int, others []diagnose.Finding) (findings []diagnose.Finding) {
	const manyArenas = 3 * arena
	rest := slices.DeleteFunc(slices.Clone(sites), func(s *Site) bool {
		if s.Stack == nil || !findGrowth(p, s, steps) || s.trend.period() == 0 || s.trend.rate()*float64(s.trend.period()) < manyArenas {
			return false
		}
		s.Bytes = s.trend.end.Bytes - s.trend.base.Bytes
		f := finding(p, s)
		f.Confidence = f.Confidence.AtMost(diagnose.Medium)
		f.Evidence = []diagnose.Fact{diagnose.ArenaJumps{Trend: s.trend.describe(p.Timeline)}}
		findings = append(findings, f)
		return true
	})
	return append(findings, pythonLeak(p, rest, steps, others)...)
}

// pythonLeak judges the interpreter's arenas as a whole, and blames the line
// that asked for most of the arenas that stayed.
//
// That line may only have found the arenas full. It is the leaking one if no
// other code makes many short-lived objects, which shows as arenas that are given
// back. So confidence is medium if hardly any are, the leak is hiddenChurn a step or more,
// and one line asked for 80% of it. Otherwise it is low. In TestArenaBlame, on whose jobs
// these thresholds were set, the line was right in 18 of 18 jobs at medium, and 29 of 57 at low.
func pythonLeak(p *observed.Process, sites []*Site, steps int, others []diagnose.Finding) []diagnose.Finding {
	all := Sum(sites)
	if !findGrowth(p, all, steps) {
		return nil
	}
	t := all.trend
	sites = slices.DeleteFunc(slices.Clone(sites), func(s *Site) bool { return s.Stack == nil })
	if len(sites) == 0 {
		return nil
	}
	grown := func(s *Site) int64 { return s.Growth(t.base.step, t.end.step).Bytes }
	top := slices.MaxFunc(sites, func(a, b *Site) int { return int(grown(a) - grown(b)) })
	all.Finding, all.Bytes = top.Finding, t.end.Bytes-t.base.Bytes

	f := finding(p, all)
	share := min(100*grown(top)/max(f.Bytes, 1), 100)
	returned := (p.Timeline.Totals.Boundary().Freed(record.Python) - p.Timeline.Totals.Settled().Freed(record.Python)) / arena
	churn, slow := 4*returned > int64(steps), share < 80 || f.BytesPerStep < hiddenChurn
	f.Evidence = []diagnose.Fact{diagnose.ArenaRise{Trend: t.describe(p.Timeline), Percent: share, Churn: churn, Slow: slow}}
	if !churn && !slow {
		f.Confidence = f.Confidence.AtMost(diagnose.Medium)
		return []diagnose.Finding{f}
	}
	f.Confidence = diagnose.Low
	// Whatever keeps the objects usually takes other memory too, which is seen exactly.
	if len(others) > 0 {
		other := slices.MaxFunc(others, func(a, b diagnose.Finding) int { return int(a.Bytes - b.Bytes) })
		if other.Period == 0 && !diagnose.SamePlace(other.Site, f.Site) {
			f.AddEvidence(diagnose.LikelierSite{Place: diagnose.PlaceOf(other.Site), Layer: other.Pool.Layer})
		}
	}
	return []diagnose.Finding{f}
}

const (
	arena = 1 << 20
	// hiddenChurn is how much can come and go in a step with no arena being given back.
	hiddenChurn = 3 * arena
)
