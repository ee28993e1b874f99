package diagnose

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A site is all the memory of one pool that is born on one line in one phase.
type site struct {
	// Finding has the fields that identify the site, and its worst stack.
	Finding
	changes []phase.Growth
	// worst is the growth of Finding.Stack.
	worst int64
	trend trend
}

// Leaks returns the leaks of a process.
func Leaks(process *record.Process, timeline *phase.Timeline) []Finding {
	if tooYoung(process, timeline) {
		return nil
	}
	steps := timeline.Count
	if timeline.Windows {
		// With no loop to leave, the last window may hold the job's clearing up.
		steps--
	}

	var growing, others []*site
	for _, s := range sitesOf(process, timeline) {
		var grows bool
		if s.trend, grows = findTrend(s.changes, steps, timeline.Windows); grows && s.Stack != nil {
			s.Bytes = s.trend.end.bytes - s.trend.base.bytes
			growing = append(growing, s)
		} else {
			others = append(others, s)
		}
	}
	slices.SortStableFunc(growing, func(a, b *site) int { return cmp.Compare(b.Bytes, a.Bytes) })

	var findings []Finding
	for _, s := range growing {
		if i := slices.IndexFunc(others, s.replaces); i >= 0 {
			others[i].changes = mergeByStep(others[i].changes, s.changes)
			continue
		}
		f := s.Finding
		f.FirstStep = s.trend.base.step + 1
		f.BytesPerStep = int64(math.Ceil(slope(s.trend.first(), s.trend.last())))
		f.Confidence = confidence(s.trend, process, timeline)
		f.Evidence, f.Advice = evidence(s.trend, process, timeline), advice(&f, s.trend)
		findings = append(findings, f)
	}
	return findings
}

// sitesOf returns the sites whose memory ever changed over a step, in a fixed order.
func sitesOf(process *record.Process, timeline *phase.Timeline) []*site {
	sites := make(map[string]*site)
	for origin, changes := range timeline.Growth {
		f := Finding{Kind: Leak, Severity: Problem, Process: process.ID, PID: process.PID, Pool: origin.Pool}
		if origin.Stack != nil {
			f.Phase = timeline.PhaseOf(origin.Stack)
			f.Site, f.Caller = phase.Site(origin.Stack)
		}
		s := sites[f.Key()]
		if s == nil {
			s = &site{Finding: f, worst: math.MinInt64}
			sites[f.Key()] = s
		}
		s.changes = mergeByStep(s.changes, changes)

		var grown int64
		for _, c := range changes {
			grown += c.Bytes
		}
		if grown > s.worst || grown == s.worst && compareStacks(origin.Stack, s.Stack) < 0 {
			s.worst, s.Stack = grown, origin.Stack
		}
	}

	var ordered []*site
	for _, key := range slices.Sorted(maps.Keys(sites)) {
		ordered = append(ordered, sites[key])
	}
	return ordered
}

// compareStacks breaks ties, so that a recording always gives the same report.
func compareStacks(a, b *record.Stack) int {
	return slices.CompareFunc(a.Frames, b.Frames, func(a, b record.Frame) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Function.Name, b.Function.Name))
	})
}

func mergeByStep(a, b []phase.Growth) []phase.Growth {
	merged := make([]phase.Growth, 0, max(len(a), len(b)))
	for len(a) > 0 && len(b) > 0 {
		switch {
		case a[0].Step < b[0].Step:
			merged, a = append(merged, a[0]), a[1:]
		case b[0].Step < a[0].Step:
			merged, b = append(merged, b[0]), b[1:]
		default:
			merged = append(merged, phase.Growth{Step: a[0].Step, Bytes: a[0].Bytes + b[0].Bytes, Blocks: a[0].Blocks + b[0].Blocks})
			a, b = a[1:], b[1:]
		}
	}
	return append(append(merged, a...), b...)
}

// replaces reports whether the site grows only as fast as another shrinks, as
// when a full buffer's entries are replaced one by one. The old entries are
// often from before the attach, and then their sizes may be unknown.
func (s *site) replaces(other *site) bool {
	if other.Pool != s.Pool {
		return false
	}
	// The later half is enough, and is clear of whatever else died early on.
	from, to := s.trend.rises[(len(s.trend.rises)-1)/2], s.trend.last()
	var bytes, blocks int64
	for _, c := range other.changes {
		if from.step < c.Step && c.Step <= to.step {
			bytes, blocks = bytes-c.Bytes, blocks-c.Blocks
		}
	}
	covers := func(freed, grown int64) bool { return freed > 0 && 5*freed >= 4*grown }
	sizesKnown := other.Stack != nil || s.Pool.Layer == record.CUDATensor
	return s.trend.addsBlocks() && covers(blocks, to.blocks-from.blocks) && (!sizesKnown || covers(bytes, to.bytes-from.bytes))
}
