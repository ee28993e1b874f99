package diagnose

import (
	"path"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// A parent that fails this soon after its worker has probably been handed the worker's error.
// The time is shorter if the worker was seen to go on.
const (
	handOverTime          = 30 * time.Second
	recoveredHandOverTime = 10 * time.Second
)

// Reconcile weighs the findings of different processes against each other, and puts the
// worst first. It can be called again as more recordings join.
func (r *Report) Reconcile() {
	r.Findings = slices.Clone(r.Findings)
	SortFindings(r.Findings)
	for i := range r.Findings {
		if f := &r.Findings[i]; f.Kind == OutOfMemory {
			r.explainFailure(f)
		}
	}
	r.excuseReleases()
	SortFindings(r.Findings)
}

// explainFailure settles which findings are to blame for a failure.
func (r *Report) explainFailure(failure *Finding) {
	m, process := failure.Postmortem, r.Process(failure)
	if m.FailureKind == record.Refused && failure.Severity == Note && r.parentFailedAfter(failure) {
		failure.Severity = Problem
		failure.AddEvidence(ParentFailed{})
	}
	var suspects, causes []*Finding
	for i := range r.Findings {
		if f := &r.Findings[i]; f.Kind != OutOfMemory && f.Failure.Equal(failure.Failure) && r.Process(f).Host == process.Host {
			suspects = append(suspects, f)
		}
	}
	mayBeCaught := failure.Confidence == Low && process.Ending == ""
	enough := func(f *Finding) bool { return m.Missing > 0 && f.Bytes >= m.Missing }
	for _, f := range suspects {
		// Beside a finding that alone would have made room, one of another kind must be of the same order.
		outweighed := slices.ContainsFunc(suspects, func(other *Finding) bool {
			return other.Kind != f.Kind && enough(other) && (!enough(f) || other.Bytes > 3*f.Bytes)
		})
		if failure.Severity == Problem && !mayBeCaught && !outweighed {
			f.Severity = Problem
			causes = append(causes, f)
		} else {
			f.Severity = f.Otherwise
		}
	}
	slices.SortStableFunc(causes, compareFindings)
	r.completePostmortem(failure, causes)
}

func (r *Report) parentFailedAfter(failure *Finding) bool {
	soon := handOverTime
	if failure.Postmortem.Recovered {
		soon = recoveredHandOverTime
	}
	worker := r.Process(failure)
	return slices.ContainsFunc(r.Processes, func(p Process) bool {
		return p.ID == worker.Parent && p.Ending == record.Exited && p.Status != 0 && p.End.After(failure.Failure) && p.End.Sub(failure.Failure) < soon
	})
}

// excuseReleases makes a costly release a note if any rank needs the room, as all ranks run the same code.
func (r *Report) excuseReleases() {
	for i := range r.Findings {
		f := &r.Findings[i]
		if f.Kind != CostlyRelease || f.Severity != Problem {
			continue
		}
		for j := range r.Findings {
			other := &r.Findings[j]
			// Each node may have the code in another folder.
			if other.Kind != CostlyRelease || !other.Release.Needed() || path.Base(PlaceOf(other.Site)) != path.Base(PlaceOf(f.Site)) {
				continue
			}
			if p, q := r.Process(f), r.Process(other); p.Identity.Job == q.Identity.Job && (p.Identity.Job != "" || p.Recording == q.Recording) {
				f.Severity, f.Advice = Note, other.Advice
				f.AddEvidence(RankNeedsRoom{PID: q.PID})
				break
			}
		}
	}
}
