package recordings

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/diff"
	"github.com/memphase/memphase/record"
)

// Run returns the recordings as one side of a comparison. It has their lines
// unless [Set.Report] would go by digests, which have none.
func (s *Set) Run(rules Rules, anew bool) (run *diff.Run, err error) {
	run = new(diff.Run)
	if !anew && !s.Steps.Limited && (s.Large || slices.ContainsFunc(s.files, (*file).trimmed)) {
		run.Report, err = s.Report(rules, false)
	} else {
		run.Report, err = s.Visit(rules, func(_ string, part *diagnose.Analysis, _ []record.Sent) { run.Keep(part) })
	}
	return run, err
}
