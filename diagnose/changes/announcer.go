package changes

import "github.com/memphase/memphase/diagnose"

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
}

func (a announced) Revises(before announced) bool { return a != before }
func (a announced) Lasts() bool                   { return a.severity == diagnose.Note }

// Update returns what has changed since the last report: the worst finding first, and withdrawals last.
func (a *Announcer) Update(report *diagnose.Report) (changes []Change) {
	if a.holderNamed == nil {
		a.holderNamed = make(map[int]bool)
	}
	for i := range report.Findings {
		f := &report.Findings[i]
		// The first subject is the finding's fastest line, which can change.
		subjects := f.Subjects()
		noRoom := f.Severity == diagnose.Note && a.tracker.Len() >= maxKnown && !a.tracker.Knows(subjects...)
		if f.Confidence == diagnose.Low || leftToSummary(f, report) || noRoom {
			a.tracker.Hold(subjects...)
			continue
		}

		kind, id := a.tracker.Show(announced{f.Kind, f.Severity}, subjects...)
		if kind != Unchanged {
			changes = append(changes, Change{kind, id, f})
		}
		if !a.holderNamed[id] && f.HolderNamed() && f.Severity == diagnose.Problem {
			a.holderNamed[id] = true
			changes = append(changes, Change{HolderNamed, id, f})
		}
	}
	for _, gone := range a.tracker.Sweep() {
		delete(a.holderNamed, gone.ID)
		changes = append(changes, Change{Kind: Withdrawn, ID: gone.ID})
	}
	return changes
}

// leftToSummary reports whether a finding is about a process that has ended, and can wait for the
// summary that follows the job's last process. A failure cannot.
func leftToSummary(f *diagnose.Finding, report *diagnose.Report) bool {
	return report.Process(f).Ending != "" && f.Failure.IsZero() && f.Kind != diagnose.RemovedByOther
}
