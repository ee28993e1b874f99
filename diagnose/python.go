package diagnose

import (
	"fmt"
	"slices"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// pythonLeaks first sets apart the lines that take many arenas at a time, at regular
// gaps. What only finds the arenas full takes one.
func (p *Process) pythonLeaks(sites []*site, steps int, others []Finding) (findings []Finding) {
	const manyArenas = 3 * arena
	rest := slices.DeleteFunc(slices.Clone(sites), func(s *site) bool {
		if s.Stack == nil || !p.findGrowth(s, steps) || s.trend.period() == 0 || s.trend.rate()*float64(s.trend.period()) < manyArenas {
			return false
		}
		s.Bytes = s.trend.end.bytes - s.trend.base.bytes
		f := p.finding(s)
		f.Confidence, f.Evidence = atMost(f.Confidence, Medium), "this line's share of Python's arenas of small objects "+s.trend.describe(p.Timeline)
		findings = append(findings, f)
		return true
	})
	return append(findings, p.pythonLeak(rest, steps, others)...)
}

// pythonLeak judges the interpreter's arenas as a whole, and blames the line
// that asked for most of those which stayed.
//
// That line may only have found the arenas full. It is the leaking one if no
// other code makes many short-lived objects, which shows as arenas that are given
// back. docs/layers.md has the measurements behind the confidence.
func (p *Process) pythonLeak(sites []*site, steps int, others []Finding) []Finding {
	all := &site{}
	for _, s := range sites {
		all.changes = phase.MergeGrowth(all.changes, s.changes)
	}
	if !p.findGrowth(all, steps) {
		return nil
	}
	t := all.trend
	sites = slices.DeleteFunc(slices.Clone(sites), func(s *site) bool { return s.Stack == nil })
	if len(sites) == 0 {
		return nil
	}
	grown := func(s *site) int64 { return s.growth(t.base.step, t.end.step).bytes }
	top := slices.MaxFunc(sites, func(a, b *site) int { return int(grown(a) - grown(b)) })
	all.Finding, all.Bytes = top.Finding, t.end.bytes-t.base.bytes

	f := p.finding(all)
	share := min(100*grown(top)/max(f.Bytes, 1), 100)
	f.Evidence = fmt.Sprintf("Python's arenas of small objects %s; this line asked for %d%% of them", t.describe(p.Timeline), share)
	returned := (p.Timeline.Boundary().Freed(record.Python) - p.Timeline.Settled().Freed(record.Python)) / arena
	switch {
	case 4*returned > int64(steps):
		f.Evidence += ", but short-lived objects fill and empty arenas too, so it may be innocent"
	case share < 80 || f.BytesPerStep < hiddenChurn:
		f.Evidence += ", but at this rate whichever line finds the arenas full is blamed"
	default:
		f.Confidence = atMost(f.Confidence, Medium)
		return []Finding{f}
	}
	f.Confidence = Low
	// Whatever keeps the objects usually takes other memory too, which is seen exactly.
	if len(others) > 0 {
		other := slices.MaxFunc(others, func(a, b Finding) int { return int(a.Bytes - b.Bytes) })
		if other.Period == 0 && place(other.Site) != place(f.Site) {
			f.Evidence += fmt.Sprintf("; look first at %s, which leaks %s", shortPlace(other.Site), other.Pool.Layer)
		}
	}
	return []Finding{f}
}

const (
	arena = 1 << 20
	// hiddenChurn is how much can come and go in a step with no arena being given back.
	hiddenChurn = 3 * arena
)
