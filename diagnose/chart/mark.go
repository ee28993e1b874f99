package chart

import (
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// A Mark is an event, or several that lie close together. Each failure has its own.
type Mark struct {
	Time  time.Time
	Event Event
	// Bytes were freed, released or wanted. They are zero if that is not known.
	Bytes int64
	Count int
	// Step is the number of a failure's, as its finding has it.
	Step int64
}

// An Event is a kind of mark.
type Event string

// The events.
const (
	// Collection is a full run of Python's collector, or any that freed tensors or mappings.
	Collection Event = "collection"
	// Release is memory of a GPU going back to the driver, as by empty_cache.
	Release Event = "release"
	Failure Event = "out of memory"
)

type marker struct {
	*Subject
	marks []Mark
	// latest has the index of the last mark of each event, plus one.
	latest map[Event]int
}

func (m *marker) add(moment series.Moment) {
	var collected, released int64
	for _, c := range moment.Changes {
		if c.Pool.View == record.Released {
			released += c.Bytes
		} else if c.Pool.View.IsCollected() {
			collected += c.Bytes
		}
	}
	// An interpreter that shuts down collects and releases everything.
	if moment.Step > m.Process.Observed.Timeline.Count && m.Process.Ending == record.Exited && m.Process.Status == 0 {
		return
	}
	if collected > 0 {
		m.put(Mark{Time: moment.Start, Event: Collection, Bytes: collected, Count: 1})
	}
	if released > 0 {
		m.put(Mark{Time: moment.Start, Event: Release, Bytes: released, Count: 1})
	}
}

func (m *marker) put(mark Mark) {
	const most = 2000
	if i := m.latest[mark.Event] - 1; i >= 0 && mark.Time.Sub(m.marks[i].Time).Abs() < m.Process.End.Sub(m.Process.Start)/most {
		m.marks[i].Bytes, m.marks[i].Count = m.marks[i].Bytes+mark.Bytes, m.marks[i].Count+mark.Count
		return
	}
	if m.latest == nil {
		m.latest = make(map[Event]int)
	}
	m.marks = append(m.marks, mark)
	m.latest[mark.Event] = len(m.marks)
}

func (m *marker) done() []Mark {
	p, seen := m.Process.Observed, slices.Clone(m.marks)
	// A collection that frees only small objects shows in the next scan.
	var before *record.Reading
	for i, r := range p.History.Readings {
		if !r.Collector.Found || r.Time.After(p.Timeline.Totals.Boundary().End) {
			continue
		}
		if before != nil && r.Time.After(p.Start) {
			runs := r.Collector.FullRuns - before.Collector.FullRuns
			known := func(k Mark) bool { return k.Event == Collection && k.Time.After(before.Time) && !k.Time.After(r.Time) }
			if runs > 0 && !slices.ContainsFunc(seen, known) {
				m.put(Mark{Time: r.Time, Event: Collection, Count: int(runs)})
			}
		}
		before = &p.History.Readings[i]
	}
	for _, s := range p.Snapshots {
		if s.Trigger == record.AtFailure && s.Pressure != nil {
			m.marks = append(m.marks, Mark{s.Time, Failure, s.Pressure.Wanted, 1, m.name(p.Timeline.StepAt(s.Time))})
		}
	}
	slices.SortStableFunc(m.marks, func(a, b Mark) int { return a.Time.Compare(b.Time) })
	return m.marks
}
