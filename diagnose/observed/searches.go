package observed

import (
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
)

// FirstSearch returns the oldest search that has a result, or nil.
func (p *Process) FirstSearch() *record.Search {
	if i := slices.IndexFunc(p.Searches, func(s record.Search) bool { return s.Failure == "" }); i >= 0 {
		return &p.Searches[i]
	}
	return nil
}

// IsNewHolder reports whether a holding of a search is in a lasting variable that the first search found nothing in. Gradients and
// the optimizer's state do not count, nor the locals of a call that was not running then, nor a new name for old parameters.
func (p *Process) IsNewHolder(s *record.Search, h *record.Holding) bool {
	first := p.FirstSearch()
	if first == nil || h.Kind != record.ByReference || h.Role != record.Parameter && h.Role != record.OtherRole {
		return false
	}
	if h.Role == record.Parameter && 2*(parametersIn(s, h.Pool)-parametersIn(first, h.Pool)) < h.Bytes {
		return false
	}
	lasting, path := h.Scope == "", h.Expression()
	for _, old := range first.Holdings {
		if old.Scope != h.Scope || old.Path == nil {
			continue
		}
		if rest, ok := strings.CutPrefix(path, old.Expression()); ok && (rest == "" || rest[0] == '.' || rest[0] == '[') {
			return false
		}
		lasting = true
	}
	return lasting
}

func parametersIn(s *record.Search, pool record.Pool) (bytes int64) {
	for _, h := range s.Holdings {
		if h.Pool == pool && h.Role == record.Parameter {
			bytes += h.Bytes
		}
	}
	return bytes
}

// ArrivalOf returns the step since the first search in which so many bytes of GPU tensors came to stay, up to a snapshot.
// ok is unset if they have piled up from step to step, or the first search may only have missed them.
func (p *Process) ArrivalOf(bytes int64, snapshot *record.Snapshot) (step int, ok bool) {
	// A copy may be made in parts.
	const mostSteps = 3
	t, first := p.Timeline, p.FirstSearch()
	searched, step := t.StepAt(first.Time), t.StepAt(snapshot.Time)
	if searched >= step {
		return 0, false
	}
	before := t.Ends.Of(searched).Tensors
	unnamed := before
	for _, h := range first.Holdings {
		if h.Pool.Layer == record.CUDATensor && h.Kind != record.ByUnknown {
			unnamed -= h.Bytes
		}
	}
	for step > searched+1 && t.Ends.Of(step-1).Tensors-before >= bytes*3/4 {
		step--
	}
	return step, 2*unnamed < bytes && 4*(t.Ends.Of(max(step-mostSteps, searched)).Tensors-before) < bytes
}

// SearchOf returns the search that knows best who held the blocks of a snapshot, or nil. From the step of a failure
// that ended the job, that is the search that saw the failure. Otherwise it is the latest before the snapshot.
func (p *Process) SearchOf(snapshot *record.Snapshot) (found *record.Search) {
	for i := range p.Searches {
		switch s := &p.Searches[i]; {
		case s.Failure != "":
		case s.Time.Before(snapshot.Time):
			found = s
		case p.Timeline.StepAt(snapshot.Time) >= p.Timeline.Count && p.failureBefore(s) != nil:
			return s
		}
	}
	return found
}

// RanIntoExit reports whether a search ran past the job's last step, after which the job lets go of what it had.
func (p *Process) RanIntoExit(s *record.Search) bool {
	_, end := p.Steady()
	return p.Ending == record.Exited && s.Time.Add(s.Took).After(end) && !p.SawLastFailure(s)
}

// SawLastFailure reports whether a search came between the failed allocation that ended the process and the freeing of its variables.
func (p *Process) SawLastFailure(s *record.Search) bool { return p.FatalFailureSeenBy(s) != nil }

// FatalFailureSeenBy returns the snapshot of the failure for which [Process.SawLastFailure] holds, or nil.
func (p *Process) FatalFailureSeenBy(s *record.Search) *record.Snapshot {
	if !p.Failed() {
		return nil
	}
	return p.failureBefore(s)
}

// failureBefore returns the latest failure if a search came after it, with no step since, and has holders for most of
// what was allocated then. Otherwise it returns nil.
func (p *Process) failureBefore(s *record.Search) *record.Snapshot {
	for i, failure := range slices.Backward(p.Snapshots) {
		if !p.IsOwnFailure(&failure) {
			continue
		}
		var named int64
		for _, h := range s.Holdings {
			if h.Pool == failure.Pool && h.Kind != record.ByUnknown {
				named += h.Bytes
			}
		}
		// An error that leaves the loop ends its step.
		if p.Timeline.StepAt(failure.Time) >= p.Timeline.Count && s.Time.After(failure.Time) && 2*named > failure.Level(failure.Pool) {
			return &p.Snapshots[i]
		}
		break
	}
	return nil
}
