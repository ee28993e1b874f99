// Package chart follows a process's memory through time and by stack, in a bounded
// number of figures. Charts and profiles are made of it.
package chart

import (
	"cmp"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// Data is the history of one process, cut down to what can be drawn.
type Data struct {
	// Series has each GPU's, and then the host's.
	Series []Series
	// Overview has the levels at the ends of steps. Detail has the highest in each phase
	// of as many steps as there was room for, and is like Overview in between.
	Overview, Detail []Point
	// End is when the last point ends.
	End time.Time
	// Pools are those that have stacks, and Highest has the peak of each.
	Pools   []record.Pool
	Highest []Height
	// Limits are by device, for the devices that have one.
	Limits map[int]int64
	Marks  []Mark

	// Columns cover the complete steps. The first step has one of its own.
	Columns []Column
	// Stacks add up to the layers, but for the cache. Those of mmap are mapped bytes, touched or not.
	Stacks []*StackUsage
	Peaks  []Peak
	Blames []Blame
	// Maps are by GPU, with that of a failure before that of the peak.
	Maps []Map
	// SomePhases is set if a filter has left out the stacks of the others, so that the rest no longer add up.
	SomePhases bool
	// Allocated is all that each phase has allocated, however briefly.
	Allocated map[Birth]int64
}

// A Column is one step, or a few.
type Column struct {
	// First and Last are the numbers that reports show.
	First, Last int64
	End         time.Time
}

// A Birth is a pool and a phase.
type Birth struct {
	Pool  record.Pool
	Phase string
}

// A Size bounds chart data. With no Points it has no series.
type Size struct {
	Points, Columns int
	// Changes bounds the changes of all usages together, unless it is zero.
	Changes int
}

// A Subject is a process to follow.
type Subject struct {
	// Analysis is of a recording, which has the intervals, and Process is one of its own.
	Analysis *diagnose.Analysis
	Process  diagnose.AnalyzedProcess
	// Findings say which memory is to blame.
	Findings []diagnose.Finding
	// Skipped is how many steps a trimmed recording has given up.
	Skipped int
	Filter  diagnose.Filter
}

// Build returns the data for the subject's charts.
func (s *Subject) Build(size Size) *Data {
	c := &Data{End: s.Process.End, Allocated: make(map[Birth]int64)}
	g := newSampler(s)
	stacks := newStackTable(s, size.Columns, g)
	overview, detail := newTimeSeries(s, size.Points, g)
	marks := marker{Subject: s}

	for m := range s.Process.Observed.Timeline.Moments(s.Process.Observed.History) {
		// An excerpt ends with the first interval of the step after it.
		if m.Start.Equal(c.End) && m.Step > s.Process.Observed.Timeline.Count && m.Step > 1 {
			break
		}
		shown := !m.Start.Before(s.Process.Start) || m.Step > 0
		stacks.add(m)
		if shown {
			overview.begin(m)
			detail.begin(m)
		}
		g.add(m.Interval, m.Phase)
		if !shown {
			clear(g.highest)
			continue
		}
		overview.add()
		detail.add()
		marks.add(m)
		for _, u := range m.Usage {
			if hasStacks(u.Pool) && u.Allocated > 0 && s.Filter.HasPool(u.Pool) && s.Filter.HasPhase(m.Phase) {
				c.Allocated[Birth{u.Pool, m.Phase}] += u.Allocated
			}
		}
	}

	c.Series, c.Limits, c.Marks = g.series, g.limits(), marks.done()
	c.Overview, c.Detail = overview.done(), detail.done()
	g.dropIdleLines(c)
	c.Pools, c.Highest, c.SomePhases = g.pools, g.highest, s.Filter.Phases != nil
	c.Columns, c.Stacks, c.Blames = stacks.done(size.Changes)
	c.Peaks, c.Maps = s.peaks(), s.maps()

	s.findLines(c.Stacks)
	for _, peak := range c.Peaks {
		s.findLines(peak.Stacks)
	}
	for _, blame := range c.Blames {
		s.findLines(blame.Stacks)
		s.findLines(blame.Beside)
	}
	return c
}

func (s *Subject) findLines(usages []*StackUsage) {
	for _, l := range usages {
		if l.Stack != nil {
			site, caller := s.Process.Observed.Timeline.Stacks.Site(l.Stack)
			l.Line = cmp.Or(caller, site)
		}
	}
}

// name returns the number that reports show for a step.
func (s *Subject) name(step int) int64 {
	if s.Process.Observed.Timeline.Numbered {
		return s.Process.Observed.StepNumber(step)
	}
	return s.Process.Observed.StepNumber(step) + int64(s.Skipped)
}
