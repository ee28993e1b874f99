package phase

import (
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/record"
)

// usageOf returns the entry for a pool, which it adds in order if need be.
func (s *Span) usageOf(pool record.Pool) *Usage {
	i, found := slices.BinarySearchFunc(s.Usage, pool, func(u Usage, pool record.Pool) int { return u.Pool.Compare(pool) })
	if !found {
		s.Usage = slices.Insert(s.Usage, i, Usage{Usage: record.Usage{Pool: pool}})
	}
	return &s.Usage[i]
}

// add extends a span's usage by what came later.
func (s *Span) add(later Usage) {
	u := s.usageOf(later.Pool)
	u.Allocated += later.Allocated
	u.Freed += later.Freed
	u.Retained += later.Retained
	u.Peak, u.Live = max(u.Peak, later.Peak), later.Live
}

// addInterval extends a span by an interval. Pools that did not change in it
// stand at their levels.
func (s *Span) addInterval(interval *record.Interval, levels []Usage) {
	changed := interval.Usage
	s.Calls = record.AddCalls(s.Calls, interval.Calls...)
	for _, level := range levels {
		u := record.Usage{Pool: level.Pool, Peak: level.Live, Live: level.Live}
		if i := slices.IndexFunc(changed, func(u record.Usage) bool { return u.Pool == level.Pool }); i >= 0 {
			u = changed[i]
		}
		s.add(Usage{Usage: u})
	}
}

// A phaseTable sums up phases, each after its parent.
type phaseTable struct {
	phases []*Phase
	// lineages holds, for each path, its phase and those around it.
	lineages map[string][]*Phase
}

func (t *phaseTable) lineage(path string) []*Phase {
	if lineage, ok := t.lineages[path]; ok {
		return lineage
	}
	var lineage []*Phase
	if slash := strings.LastIndex(path, "/"); slash >= 0 {
		lineage = slices.Clone(t.lineage(path[:slash]))
	}
	phase := &Phase{Path: path}
	if t.lineages == nil {
		t.lineages = make(map[string][]*Phase)
	}
	t.phases, t.lineages[path] = append(t.phases, phase), append(lineage, phase)
	return t.lineages[path]
}

func (t *phaseTable) list() []Phase {
	list := make([]Phase, len(t.phases))
	for i, phase := range t.phases {
		list[i] = *phase
		list[i].Usage, list[i].Calls = slices.Clone(phase.Usage), slices.Clone(phase.Calls)
	}
	return list
}

// A tally sums up the step under way.
type tally struct {
	Span
	phases phaseTable
	// current is the lineage of the phase that the process is in.
	current []*Phase
	changes record.ChangeSet
	// certain counts the times that the loop's thread was seen other than by the timer.
	// It takes two places to see a turn, or one sleep.
	certain int
	// number is the job's own for the step, if numbered is set.
	number   int64
	numbered bool
}

// enter notes that the process is in a phase from now on.
func (t *tally) enter(path string, now time.Time) {
	t.advance(now)
	lineage := t.phases.lineage(path)
	for _, phase := range lineage {
		if slices.Contains(t.current, phase) {
			continue
		}
		if phase.Entries++; phase.Entries == 1 {
			phase.Start = now
		}
		phase.End = now
	}
	t.current = lineage
}

func (t *tally) advance(now time.Time) {
	for _, phase := range t.current {
		phase.Active += now.Sub(phase.End)
		phase.End = now
	}
	t.End = now
}

func (t *tally) addInterval(interval *record.Interval, levels []Usage) {
	t.Span.addInterval(interval, levels)
	for _, phase := range t.current {
		phase.addInterval(interval, levels)
	}
	t.changes.Add(interval.Changes...)
}

// retain credits growth to the phase in which it was born.
func (t *tally) retain(path string, change record.Change) {
	t.usageOf(change.Pool).Retained += change.Bytes
	for _, phase := range t.phases.lineage(path) {
		if phase.Entries == 0 {
			phase.Start, phase.End = t.Start, t.End
		}
		phase.usageOf(change.Pool).Retained += change.Bytes
	}
}
