package diagnose

import (
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// Conclude adds what takes more than one process to see. It is called once, when all have been added.
func (r *Report) Conclude() {
	r.addFindings(r.fileFindings()...)
	r.forecast()
	r.reconcile()
}

// reconcile weighs findings against each other. It can be called again as more recordings join.
func (r *Report) reconcile() {
	r.Findings = slices.Clone(r.Findings)
	for i := range r.Findings {
		if f := &r.Findings[i]; f.Kind == OutOfMemory {
			r.explain(f)
		}
	}
	r.judgeReleases()
	slices.SortStableFunc(r.Findings, compareFindings)
}

// explain settles which findings are to blame for a failure.
func (r *Report) explain(failure *Finding) {
	if m := failure.Postmortem; m.Trouble == record.Refused && failure.Severity == Note && r.jobFailedAfter(failure) {
		failure.Severity, failure.Evidence = Problem, failure.Evidence+", but its parent then failed"
	}
	host := r.Process(failure).Host
	var suspects, causes []*Finding
	for i := range r.Findings {
		if f := &r.Findings[i]; f.Kind != OutOfMemory && f.Failure.Equal(failure.Failure) && r.Process(f).Host == host {
			suspects = append(suspects, f)
		}
	}
	// The error may yet be caught.
	open := failure.Confidence == Low && r.Process(failure).Ending == ""
	enough := func(f *Finding) bool { return failure.Postmortem.Missing > 0 && f.Bytes >= failure.Postmortem.Missing }
	for _, f := range suspects {
		// Beside one that alone would have made room, another kind must be of the same order.
		outweighed := slices.ContainsFunc(suspects, func(other *Finding) bool {
			return other.Kind != f.Kind && enough(other) && (!enough(f) || other.Bytes > 2*f.Bytes)
		})
		if f.Severity = f.Otherwise; failure.Severity == Problem && !open && !outweighed {
			f.Severity, causes = Problem, append(causes, f)
		}
	}
	slices.SortStableFunc(causes, func(a, b *Finding) int { return compareFindings(*a, *b) })
	r.completePostmortem(failure, causes)
}

// jobFailedAfter reports whether a worker's parent failed soon after it. The worker may have handed the error on.
func (r *Report) jobFailedAfter(failure *Finding) bool {
	soon := 30 * time.Second
	if failure.Postmortem.Recovered {
		soon = 10 * time.Second
	}
	worker := r.Process(failure)
	return slices.ContainsFunc(r.Processes, func(p Process) bool {
		return p.ID == worker.Parent && p.Ending == record.Exited && p.Status != 0 && p.End.After(failure.Failure) && p.End.Sub(failure.Failure) < soon
	})
}
