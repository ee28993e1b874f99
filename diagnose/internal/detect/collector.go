package detect

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cause"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// collectorSince returns what Python's collector did from the end of a step to the end of the last.
func collectorSince(p *observed.Process, step int) diagnose.Collector {
	from, to := p.Steady()
	if last := p.LastWorkingStep(); step < last {
		from, to = p.Timeline.EndOf(max(step, 1)), p.Timeline.EndOf(last)
	}
	scans := slices.DeleteFunc(slices.Clone(p.Readings.Scans()), func(r observed.Reading) bool { return !r.Collector.Found })
	if len(scans) == 0 {
		return diagnose.Collector{}
	}
	// A later reading may be of the interpreter's shutdown.
	first, last := scans[:max(scans.After(to), 1)].Ends(from, to)
	was, is := first.Collector, last.Collector
	// Python turns the collector off for moments, as timeit and the finalizers at exit do. So it takes two scans in a row to show that it is off.
	before := scans.After(last.Time) - 2
	if !is.Enabled && before < 0 {
		return diagnose.Collector{}
	}
	on := is.Enabled || scans[before].Collector.Enabled
	return diagnose.Collector{Known: true, On: on, Runs: is.Runs - was.Runs, FullRuns: is.FullRuns - was.FullRuns}
}

func garbageAdvice(c diagnose.Collector) diagnose.Advice {
	if c.Known && !c.On {
		return diagnose.Advice{Remedy: diagnose.CollectByHand}
	}
	return diagnose.Advice{Remedy: diagnose.BreakCycle}
}

// collected returns what the collector has freed of a site, and in how many steps.
func collected(in *Input, site diagnose.Part) (bytes int64, steps int) {
	site.Pool = site.Pool.Collected()
	for _, s := range in.Growth.Sites.Views[site.Pool.View] {
		if s.Part().Key() == site.Key() {
			last := in.Process.LastWorkingStep()
			return s.Growth(0, last).Bytes, s.StepsWithin(0, last)
		}
	}
	return 0, 0
}

// objectLayers hold the memory that Python's objects usually own.
var objectLayers = []record.Layer{record.CUDATensor, record.CPUTensor, record.Python, record.Heap, record.Mmap}

// asGarbage returns a leak as garbage if there is proof of that or reason to think so, and otherwise as it is.
func asGarbage(in *Input, f diagnose.Finding) diagnose.Finding {
	p, inCycle := in.Process, f.Hold() == record.ByCycle
	if p.Python == "" || f.Blockless || f.Swells || !slices.Contains(objectLayers, f.Pool.Layer) && !inCycle {
		return f
	}
	c := collectorSince(p, f.FirstStep+1)
	freed, _ := collected(in, f.Part())
	// A few blocks in a cycle say nothing of the rest: it takes two steps' growth, and a quarter of all.
	mostlyCollected := freed >= max(2*f.BytesPerStep, f.Bytes/4)
	switch {
	case inCycle:
		f.AddEvidence(c)
	case f.HolderNamed():
		return f
	case c.FullRuns > 0:
		f.AddEvidence(diagnose.OutlivedCollections{Count: c.FullRuns})
		return f
	case mostlyCollected && c.FullRuns == 0:
		f.AddEvidence(diagnose.DiedInCollector{Bytes: freed}, c)
	case c.Known && !c.On && c.FullRuns == 0 && !searchedInVain(p, &f):
		f.Confidence = f.Confidence.AtMost(diagnose.Medium)
		f.AddEvidence(diagnose.ProbablyGarbage{Collector: c})
	case c.Known && c.FullRuns == 0 && mayAwaitFullCollection(&f):
		f.Severity = diagnose.Note
		f.AddEvidence(c)
		return f
	default:
		return f
	}
	f.Kind, f.Advice = diagnose.WaitingForGC, garbageAdvice(c)
	return f
}

// mayAwaitFullCollection reports whether a little growth of Python's objects has no container and no known cause. CPython leaves old garbage
// until it is a quarter of all objects, and a call such as torch.cuda.memory_allocated makes some.
func mayAwaitFullCollection(f *diagnose.Finding) bool {
	inNoContainer := len(f.Holders) > 0 && f.Holders[0].Reason == diagnose.NoContainerGrew
	_, known := cause.Named(string(f.Advice.Remedy))
	return !known && f.Pool.Layer == record.Python && f.Confidence == diagnose.Low && inNoContainer && f.Bytes < noteworthy
}

// searchedInVain reports whether a search that would have found a cycle did not.
func searchedInVain(p *observed.Process, f *diagnose.Finding) bool {
	return slices.ContainsFunc(p.Searches, func(s record.Search) bool {
		complete := s.Thorough && s.Failure == "" && s.Note == ""
		timely := p.Timeline.StepAt(s.Time) > f.FirstStep+growth.MinRises && !p.RanIntoExit(&s)
		return complete && timely && !slices.ContainsFunc(s.Holdings, func(h record.Holding) bool { return h.Kind == record.ByCycle && h.Pool == f.Pool })
	})
}

// A pile is the memory of one site that builds up between collections.
type pile struct {
	site *growth.Site
	// height is the most that waited at the end of a step. The collector freed so much in so many steps.
	height, freed int64
	steps         int
}

// garbage proposes the memory that the collector does free, but late, with one finding for each pool.
func garbage(in *Input) []candidate {
	var piles []pile
	for _, s := range in.Growth.Sites.Exact() {
		freed, steps := collected(in, s.Part())
		if s.Stack == nil || freed == 0 {
			continue
		}
		// If the memory never outlasts a step, the collector comes soon enough.
		if height := min(s.HighestAfter(0), freed); height > 0 {
			piles = append(piles, pile{s, height, freed, steps})
		}
	}
	return []candidate{{garbagePriority, func(known *explained) (findings []diagnose.Finding) {
		left := slices.DeleteFunc(slices.Clone(piles), func(p pile) bool { return known.has(&p.site.Finding) })
		for _, inOnePool := range groupBy(left, func(p pile) record.Pool { return p.site.Pool }) {
			findings = append(findings, ifNoteworthy(sawtooth(in, inOnePool))...)
		}
		return findings
	}}}
}

func sawtooth(in *Input, piles []pile) diagnose.Finding {
	slices.SortStableFunc(piles, func(a, b pile) int { return cmp.Compare(b.height, a.height) })
	p, top := in.Process, piles[0]
	f, freed := newNote(p, diagnose.WaitingForGC, top.site.Pool, top.site.Stack), top.freed
	f.Bytes = top.height
	for _, other := range piles[1:] {
		part := other.site.Part()
		part.Bytes = other.height
		f.Bytes, freed, f.Also = f.Bytes+other.height, freed+other.freed, append(f.Also, part)
	}
	c := collectorSince(p, 1)
	f.AddEvidence(diagnose.Sawtooth{Height: f.Bytes, Steps: p.Timeline.Count, Freed: freed, StepsWithFrees: top.steps}, c)
	f.Advice = garbageAdvice(c)
	in.weigh(&f)
	holder.OfSteady(p, &f).Apply(&f)
	return f
}

// groupBy returns the items that share each key, in the order in which the keys first appear.
func groupBy[T any, K comparable](items []T, key func(T) K) (groups [][]T) {
	index := make(map[K]int)
	for _, item := range items {
		i, seen := index[key(item)]
		if !seen {
			i, groups = len(groups), append(groups, nil)
			index[key(item)] = i
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}
