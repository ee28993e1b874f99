package growth

import (
	"cmp"
	"maps"
	"slices"
	"sort"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A Site is all the memory of one pool that is born on one line in one phase.
type Site struct {
	// Finding has the fields that identify the site, and the stack that has grown most.
	diagnose.Finding
	// Changes end at the first gap, if the site is of tensors that are not listed in pauses.
	Changes []series.Growth
	// If the site is of tensors, earlier has the changes before step gap, and later those of the watched steps after it.
	gap            int
	earlier, later []series.Growth
	// seen is Changes less the blocks whose line was inferred, if the tensors have been listed in a gap.
	seen  []series.Growth
	trend trend
}

// Growth returns a site's net change after one step, up to another.
func (s *Site) Growth(from, to int) Level { return netGrowth(s.Changes, from, to) }

// HighestAfter returns the most by which a site has been above its level after some step.
func (s *Site) HighestAfter(step int) (highest int64) {
	var level int64
	for _, c := range s.Changes {
		if c.Step > step {
			level += c.Bytes
			highest = max(highest, level)
		}
	}
	return highest
}

func netGrowth(changes []series.Growth, from, to int) (l Level) {
	for _, c := range changes {
		if from < c.Step && c.Step <= to {
			l.Bytes, l.Blocks = l.Bytes+c.Bytes, l.Blocks+c.Blocks
		}
	}
	return l
}

// watchedGrowth is [Site.Growth] in the watched steps alone.
func (s *Site) watchedGrowth(from, to int) Level {
	return netGrowth(slices.Concat(s.earlier, s.later), from, to)
}

// IsMostlyInferred reports whether most of a site's growth after a step is blocks that only an inference has put on its line.
func (s *Site) IsMostlyInferred(from, to int) bool {
	return s.Stack.Inferred() || s.seen != nil && 2*netGrowth(s.seen, from, to).Bytes < s.Growth(from, to).Bytes
}

// StepsWithin counts the steps in which a site that only grows did so, after one step and up to another.
func (s *Site) StepsWithin(from, to int) (n int) {
	for _, c := range s.Changes {
		if from < c.Step && c.Step <= to {
			n += 1 + c.Folded
		}
	}
	return n
}

// GrowsThroughout reports whether a site grew in each third of some steps, as a
// buffer that is resized once, or fills, does not.
func (s *Site) GrowsThroughout(first, last int) bool {
	span, total := last-first, s.Growth(first, last).Bytes
	for third := range 3 {
		from, to := first+span*third/3, first+span*(third+1)/3
		if s.Growth(from, to).Bytes*int64(span) < total*int64(to-from)/3 {
			return false
		}
	}
	return true
}

// Sites holds the sites of a process by layer or view.
type Sites struct {
	Layers map[record.Layer][]*Site
	Views  map[record.View][]*Site
}

// Exact returns the sites whose every allocation was seen.
func (all Sites) Exact() (exact []*Site) {
	for _, layer := range record.Layers() {
		if layer != record.Python {
			exact = append(exact, all.Layers[layer]...)
		}
	}
	return exact
}

// A siteSum gathers the origins of a site.
type siteSum struct {
	Site
	inGaps []series.Growth
	// worst is the growth of the finding's stack.
	worst int64
}

// sitesOf returns the sites whose memory ever changed over a step, in a fixed order.
func sitesOf(p *observed.Process) (ordered []*Site) {
	t := p.Timeline
	sums := make(map[string]*siteSum)
	add := func(origin record.Origin) {
		f := diagnose.Finding{Kind: diagnose.Leak, Severity: diagnose.Problem, Process: p.ID, PID: p.PID, Pool: origin.Pool, Stack: origin.Stack}
		if origin.Stack != nil {
			if t.NoLoop && t.Stacks.Imports(origin.Stack) {
				return
			}
			f.Phase = t.Stacks.PhaseOf(origin.Stack)
			f.Site, f.Caller = t.Stacks.Site(origin.Stack)
		}
		key, watched := f.Key(), t.Origins.Growth[origin]
		sums[key] = sums[key].with(&f, watched)
		if t.Gaps.First > 0 && p.Lists(origin.Pool.Layer) {
			sums[key].addListed(origin.Stack, watched, t.Origins.InGaps[origin])
		}
	}
	for origin := range t.Origins.Growth {
		add(origin)
	}
	for origin := range t.Origins.InGaps {
		if _, added := t.Origins.Growth[origin]; !added && p.Lists(origin.Pool.Layer) {
			add(origin)
		}
	}

	for _, key := range slices.Sorted(maps.Keys(sums)) {
		s := &sums[key].Site
		if s.Stack != nil {
			s.Native = phase.NativeSite(s.Stack)
		}
		if t.Gaps.First > 0 && s.Pool.Layer.IsTensors() {
			n := sort.Search(len(s.Changes), func(i int) bool { return s.Changes[i].Step >= t.Gaps.First })
			s.gap, s.earlier, s.later = t.Gaps.First, s.Changes[:n], s.Changes[n:]
			if s.Changes = s.earlier; p.Lists(s.Pool.Layer) {
				s.Changes = series.MergeGrowth(slices.Concat(s.earlier, s.later), sums[key].inGaps)
			}
		}
		ordered = append(ordered, s)
	}
	return ordered
}

// with adds an origin, which f identifies, to a sum that may be nil.
func (s *siteSum) with(f *diagnose.Finding, watched []series.Growth) *siteSum {
	var grown int64
	for _, c := range watched {
		grown += c.Bytes
	}
	// A stack that was seen to grow is preferred to any that was inferred.
	if f.Stack.Inferred() {
		grown = 1
	}
	if s == nil {
		s = &siteSum{Site: Site{Finding: *f}, worst: grown}
	}
	// Frames at one line can differ in their offsets and callers, so these follow the stack.
	if grown > s.worst || grown == s.worst && compareStacks(f.Stack, s.Stack) < 0 {
		s.Finding, s.worst = *f, grown
	}
	s.Changes = series.MergeGrowth(s.Changes, watched)
	return s
}

// addListed adds what is needed of an origin's changes to judge the site by lists of its blocks.
func (s *siteSum) addListed(stack *record.Stack, watched, inGaps []series.Growth) {
	s.inGaps = series.MergeGrowth(s.inGaps, inGaps)
	if !stack.Inferred() {
		s.seen = series.MergeGrowth(s.seen, series.MergeGrowth(watched, inGaps))
	}
}

// compareStacks breaks ties, so that a recording always gives the same report.
func compareStacks(a, b *record.Stack) int {
	if a == nil || b == nil {
		return cmp.Compare(oneIf(a != nil), oneIf(b != nil))
	}
	return slices.CompareFunc(a.Frames, b.Frames, func(a, b record.Frame) int {
		return cmp.Or(cmp.Compare(a.Line, b.Line), cmp.Compare(a.Function.Name, b.Function.Name), cmp.Compare(a.Position, b.Position))
	})
}
