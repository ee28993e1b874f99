package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/record"
)

// A collector is what Python's did over some time.
type collector struct {
	known, on      bool
	runs, fullRuns int64
}

// collectorSince looks from the end of a step to that of the last.
func (p *Process) collectorSince(step int) collector {
	from, to := p.steady()
	if last := p.lastWorkingStep(); step < last {
		from, to = p.Timeline.EndOf(max(step, 1)), p.Timeline.EndOf(last)
	}
	s := slices.DeleteFunc(slices.Clone(p.Readings.host()), func(r record.Reading) bool {
		_, has := r.Figures[record.CollectorOn]
		return !has
	})
	if len(s) == 0 {
		return collector{}
	}
	// A later reading may be of the interpreter's shutdown.
	first, last := s[:max(s.after(to), 1)].ends(from, to)
	since := func(name string) int64 { return last.Figures[name] - first.Figures[name] }
	return collector{true, last.Figures[record.CollectorOn] != 0, since(record.Collections), since(record.FullCollections)}
}

func (c collector) String() string {
	runs := "has not run meanwhile"
	if c.runs > 0 {
		runs = fmt.Sprintf("ran %s meanwhile, %d of them in full", english.Plural(int(c.runs), "time", ""), c.fullRuns)
	}
	switch {
	case !c.known:
		return "the state of Python's collector could not be read"
	case c.on:
		return "Python's collector is on, and " + runs
	default:
		return "Python's collector is off, and " + runs
	}
}

func (c collector) advice() string {
	if c.known && !c.on {
		return "something has called gc.disable(): call gc.collect() in every step or every few, on all ranks at once, " +
			"which takes some 100 ms a call (less after gc.freeze()); or break the cycle with a weakref, which costs nothing"
	}
	return "break the cycle, with a weakref or a del, which costs nothing: the collector counts objects, not bytes, so large tensors do not hurry it; " +
		"until then call gc.collect() every few steps, at some 100 ms a call"
}

// collected returns what the collector has freed of a finding's site, and in how many steps.
func (q *inquiry) collected(f *Finding) (bytes int64, steps int) {
	view := f.part()
	view.Pool.Layer = view.Pool.Layer.Collected()
	for _, s := range q.sites[view.Pool.Layer] {
		if s.part().subject() == view.subject() {
			last := q.lastWorkingStep()
			return s.growth(0, last).bytes, s.stepsWithin(0, last)
		}
	}
	return 0, 0
}

// suspectCollector turns a leak into garbage, if there is proof of that or reason to think so.
func (q *inquiry) suspectCollector(f *Finding) {
	inObjects := slices.Contains([]record.Layer{record.CUDATensor, record.CPUTensor, record.Python, record.Heap, record.Mmap}, f.Pool.Layer)
	if q.Python == "" || f.Blockless || f.Swells || !inObjects && f.Hold != record.ByCycle {
		return
	}
	c := q.collectorSince(f.FirstStep + 1)
	freed, _ := q.collected(f)
	switch {
	case f.Hold == record.ByCycle:
		f.Evidence += fmt.Sprintf("; %v", c)
	case f.HolderNamed():
		return
	case freed >= max(2*f.BytesPerStep, f.Bytes/4) && c.fullRuns == 0:
		f.Evidence += fmt.Sprintf("; %s more from this line died inside the collector; %v", size(freed), c)
	case c.known && !c.on && c.fullRuns == 0 && !q.searchedInVain(f):
		f.Confidence = atMost(f.Confidence, Medium)
		f.Evidence += fmt.Sprintf("; it is probably garbage, as %v; neither a collection nor a search has proved that", c)
	default:
		if c.fullRuns > 0 {
			f.Evidence += "; it outlived " + english.Plural(int(c.fullRuns), "full collection", "")
		}
		return
	}
	f.Kind, f.Advice = WaitingForGC, c.advice()
}

// searchedInVain reports whether a search that would have found a cycle did not.
func (q *inquiry) searchedInVain(f *Finding) bool {
	return slices.ContainsFunc(q.Searches, func(s record.Search) bool {
		return s.Thorough && s.Failure == "" && s.Note == "" && q.Timeline.StepAt(s.Time) > f.FirstStep+minRises && !q.metExit(&s) &&
			!slices.ContainsFunc(s.Holdings, func(h record.Holding) bool { return h.Kind == record.ByCycle && h.Pool == f.Pool })
	})
}

// findGarbage finds the sawtooth of memory that the collector does free, but late.
func (q *inquiry) findGarbage() {
	type tooth struct {
		*site
		height, freed int64
		runs          int
	}
	byPool := make(map[record.Pool][]tooth)
	var pools []record.Pool
	for _, s := range q.sites.exact() {
		freed, runs := q.collected(&s.Finding)
		if s.Stack == nil || freed == 0 || q.isTaken(&s.Finding) {
			continue
		}
		var level, highest int64
		for _, c := range s.changes {
			level += c.Bytes
			highest = max(highest, level)
		}
		// If it never outlasts a step, the collector comes soon enough.
		if height := min(highest, freed); height > 0 {
			if byPool[s.Pool] = append(byPool[s.Pool], tooth{s, height, freed, runs}); len(byPool[s.Pool]) == 1 {
				pools = append(pools, s.Pool)
			}
		}
	}

	for _, pool := range pools {
		teeth := byPool[pool]
		slices.SortStableFunc(teeth, func(a, b tooth) int { return cmp.Compare(b.height, a.height) })
		f, freed := q.noteAt(WaitingForGC, pool, teeth[0].Stack), int64(0)
		for i, t := range teeth {
			if f.Bytes, freed = f.Bytes+t.height, freed+t.freed; i > 0 {
				t.Bytes = t.height
				f.Also = append(f.Also, t.part())
			}
		}
		c := q.collectorSince(1)
		f.Evidence = fmt.Sprintf("a sawtooth: up to %s piles up between collections; over %s, %s died inside the collector, in %d of them; %v",
			size(f.Bytes), english.Plural(q.Timeline.Count, unitOf(q.Timeline), ""), size(freed), teeth[0].runs, c)
		f.Advice = c.advice()
		q.weigh(&f, f.Bytes)
		q.nameSteadyHolder(&f)
		q.remark(f)
	}
}
