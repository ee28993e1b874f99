package changes

import (
	"fmt"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// maxKnown is the number of names at which new notes are no longer raised. Notes are never
// withdrawn, so that none is raised twice, and would otherwise pile up for weeks.
const maxKnown = 4096

// A Change is one thing that has happened to a finding.
type Change struct {
	Kind Kind
	// ID is the same in all the changes of one finding.
	ID int
	// Finding points into the report. It is nil if the finding was withdrawn.
	Finding *diagnose.Finding
}

// An Announcer picks the changes of one job's findings that are worth a line. It knows a finding by the memory
// that it is about, for a buffer that is filling looks like a leak until it is full. The zero value is ready for use.
type Announcer struct {
	tracker Tracker[announced]
	// holderNamed has the IDs of the findings whose holders have been announced.
	holderNamed map[int]bool
}

// announced is the part of a finding whose change is worth another line.
type announced struct {
	kind     diagnose.Kind
	severity diagnose.Severity
	// growsIn is the process, if the finding is of growth.
	growsIn record.ProcessID
}

func (a announced) Revises(before announced) bool {
	return a.kind != before.kind || a.severity != before.severity
}
func (a announced) Lasts() bool { return a.severity == diagnose.Note }

// Update returns what has changed since the last report: the worst finding first, and withdrawals last.
func (a *Announcer) Update(report *diagnose.Report) (changes []Change) {
	if a.holderNamed == nil {
		a.holderNamed = make(map[int]bool)
	}
	for i := range report.Findings {
		f := &report.Findings[i]
		// The first subject is the finding's fastest line, which can change.
		aliases := lineNames(f, report)
		newLine := !a.tracker.Knows(append(f.Subjects(), aliases...)...)
		aliases = append(aliases, poolNames(f, report)...)
		subjects := append(f.Subjects(), aliases...)
		noRoom := f.Severity == diagnose.Note && a.tracker.Len() >= maxKnown && !a.tracker.Knows(subjects...)
		// A container that grows as fast bears a leak out, even if the line is a guess.
		borneOut := f.Pool.Layer == record.Python && f.HolderNamed()
		if f.Confidence == diagnose.Low && !borneOut || awaitsOutcome(f, report) || leftToSummary(f, report) || noRoom {
			a.tracker.Hold(subjects...)
			continue
		}

		shown := announced{kind: f.Kind, severity: f.Severity}
		if f.Grows() {
			shown.growsIn = f.Process
		}
		kind, id := a.tracker.Show(shown, subjects...)
		for _, alias := range aliases {
			a.tracker.Alias(subjects[0], alias)
		}
		if kind == Unchanged && newLine {
			kind = Revised
		}
		if kind != Unchanged {
			changes = append(changes, Change{kind, id, f})
		}
		if !a.holderNamed[id] && f.HolderNamed() && f.Severity == diagnose.Problem {
			a.holderNamed[id] = true
			changes = append(changes, Change{HolderNamed, id, f})
		}
	}
	for _, p := range report.Processes {
		if p.HasOpenGrowth(report.Findings) {
			a.tracker.HoldIf(func(shown announced) bool { return shown.growsIn == p.ID })
		}
	}
	for _, gone := range a.tracker.Sweep() {
		delete(a.holderNamed, gone.ID)
		changes = append(changes, Change{Kind: Withdrawn, ID: gone.ID})
	}
	return changes
}

// lineNames returns a name for growth that lasts while its phase is named anew, or another of the host's layers takes
// the lead, unless the line has several findings.
func lineNames(f *diagnose.Finding, report *diagnose.Report) []string {
	nameOf := func(f diagnose.Finding) string {
		f.Phase = ""
		if f.Pool.Layer.IsPrivateToHost() {
			f.Pool = record.Heap.OnHost()
		}
		return f.Subjects()[0]
	}
	name := nameOf(*f)
	if !f.Grows() || f.Site.Function == nil || slices.ContainsFunc(report.Findings, func(other diagnose.Finding) bool {
		return other.Process == f.Process && (other.Phase != f.Phase || other.Pool != f.Pool) && nameOf(other) == name
	}) {
		return nil
	}
	return []string{name}
}

// poolNames returns a name for growth that lasts while its line changes, if that line is inferred from who asked for
// an arena or first touched a page, and no other such growth is in its pool.
func poolNames(f *diagnose.Finding, report *diagnose.Report) []string {
	if !hasInferredLine(f) {
		return nil
	}
	for i := range report.Findings {
		if other := &report.Findings[i]; other != f && other.Process == f.Process && other.Pool == f.Pool && hasInferredLine(other) {
			return nil
		}
	}
	return []string{fmt.Sprint("growth ", f.Process, " ", f.Pool)}
}

func hasInferredLine(f *diagnose.Finding) bool {
	return f.Grows() && (f.Pool.Layer == record.Python || f.IsRemainder())
}

// awaitsOutcome reports whether a finding is a note only because its failure may yet be caught.
func awaitsOutcome(f *diagnose.Finding, report *diagnose.Report) bool {
	return f.Severity == diagnose.Note && !f.Failure.IsZero() && slices.ContainsFunc(report.Findings, func(failure diagnose.Finding) bool {
		return failure.Kind == diagnose.OutOfMemory && failure.Confidence == diagnose.Low && failure.Failure.Equal(f.Failure)
	})
}

// leftToSummary reports whether a finding is about a process that has ended, and can wait for the
// summary that follows the job's last process. A failure cannot.
func leftToSummary(f *diagnose.Finding, report *diagnose.Report) bool {
	return report.Process(f).Ending != "" && f.Failure.IsZero() && f.Kind != diagnose.RemovedByOther
}
