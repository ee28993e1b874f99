// Package diff compares two runs of a job, to show what a change to it has done.
package diff

import (
	"fmt"
	"slices"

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
	// Groups has those with findings first.
	Groups []*Group
	// Notes say what the comparison leaves out.
	Notes []string
}

// Compare returns the difference between two runs.
func Compare(a, b *Run) *Diff {
	pairs := matchProcesses(a.Report, b.Report)
	d := &Diff{Changes: compareFindings(a.Report, b.Report, pairs), Notes: slices.Concat(a.notes("A"), b.notes("B"))}
	d.Groups = group(a, b, pairs)
	return d
}

func (r *Run) notes(name string) (notes []string) {
	for _, note := range r.Report.Notes {
		notes = append(notes, name+": "+note)
	}
	if slices.ContainsFunc(r.Report.Processes, func(p diagnose.Process) bool { return r.detail(&p) == nil }) {
		notes = append(notes, name+" is large or trimmed, so lines are not compared and times include step 1; --full reads all that it has, slowly")
	}

	var lost int64
	for _, p := range r.Report.Processes {
		lost += p.TotalLost()
	}
	if lost > 0 {
		notes = append(notes, fmt.Sprintf("%s has lost %d events, so its figures may be wrong", name, lost))
	}
	if mixesJobs(r.Report) {
		notes = append(notes, name+" holds several jobs, whose ranks may be mixed up; name the recordings of one")
	}
	return notes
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
