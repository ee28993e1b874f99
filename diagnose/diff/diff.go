// Package diff compares two runs of a job, to show what a change to it has done.
package diff

import (
	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// A Pair is one thing in both runs. It is nil in a run that lacks it.
type Pair[T any] struct{ A, B *T }

// Any returns the thing as it was in A, or else as it is in B.
func (p Pair[T]) Any() *T {
	if p.A != nil {
		return p.A
	}
	return p.B
}

// Whole reports whether both runs have the thing.
func (p Pair[T]) Whole() bool { return p.A != nil && p.B != nil }

// A Diff says how run B differs from run A. It points into their reports.
type Diff struct {
	// Changes has the problems before the notes, and in each the bad news first.
	Changes []Change
	// Groups has the groups with findings first.
	Groups []*Group
	// PeakRises has the steepest first.
	PeakRises []PeakRise
	// A and B say what the comparison leaves out of each run.
	A, B Caveats
}

// Caveats say why the figures of a run may not be comparable.
type Caveats struct {
	// Notes are the report's own.
	Notes []string
	// Digested is set if some processes came from a digest, which has no lines and no first step.
	Digested bool
	// Lost counts the events that the run has lost.
	Lost      int64
	MixesJobs bool
}

// Compare returns the difference between two runs.
func Compare(a, b *Run) *Diff {
	pairs := matchProcesses(a.Report, b.Report)
	d := &Diff{Changes: compareFindings(a.Report, b.Report, pairs), A: a.caveats(), B: b.caveats()}
	d.Groups = group(a, b, pairs)
	d.PeakRises = peakRises(d.Groups)
	return d
}

func (r *Run) caveats() Caveats {
	c := Caveats{Notes: r.Report.Notes, MixesJobs: mixesJobs(r.Report)}
	for i := range r.Report.Processes {
		p := &r.Report.Processes[i]
		c.Digested, c.Lost = c.Digested || r.detail(p) == nil, c.Lost+p.TotalLost()
	}
	return c
}

// mixesJobs reports whether two jobs have the same rank. One run may have several that do not, as Ray's has.
func mixesJobs(r *diagnose.Report) bool {
	jobs := make(map[any]string)
	for _, p := range r.Processes {
		seat := [...]any{p.Identity.Role, p.Rank, p.Name}
		if job, taken := jobs[seat]; taken && job != p.Identity.Job && p.Rank != record.NoRank {
			return true
		}
		jobs[seat] = p.Identity.Job
	}
	return false
}
