package detect

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// retries proposes the tensors of a call that had failed, and that were still there when the next attempt failed.
// The error had ended their frames, so its traceback is what kept them: Python lets go of that only after the except block.
func retries(in *Input) (candidates []candidate) {
	p := in.Process
	for _, x := range in.pressures {
		if !x.failed() || !x.own || x.Pressure.FailureKind != record.Refused {
			continue
		}
		if first := failureBefore(p, x.Snapshot); first != nil {
			if f, ok := keptByTraceback(p, first, x.Snapshot); ok && x.involves(&f) {
				candidates = append(candidates, propose(retryPriority, x.blame(f))...)
			}
		}
	}
	return candidates
}

// failureBefore returns the latest failure in the same step and pool as another, at another place, or nil.
func failureBefore(p *observed.Process, s *record.Snapshot) *record.Snapshot {
	step := p.Timeline.StepAt(s.Time)
	for i, earlier := range slices.Backward(p.Snapshots) {
		alike := p.IsOwnFailure(&earlier) && earlier.Pool == s.Pool && earlier.Time.Before(s.Time)
		// With no loop, steps are slices of time, which a retry can cross.
		if alike && (p.Timeline.NoLoop || p.Timeline.StepAt(earlier.Time) == step) && endedCall(earlier.Stack, s.Stack) != nil {
			return &p.Snapshots[i]
		}
	}
	return nil
}

// outermostFirst returns the Python frames of a stack, which may be nil.
func outermostFirst(stack *record.Stack) []record.Frame {
	frames := pythonCalls(stack)
	slices.Reverse(frames)
	return frames
}

func sameLine(a, b record.Frame) bool { return a.Function == b.Function && a.Line == b.Line }

// endedCall returns the frames of a stack, outermost first, as far as the line whose call a later stack has
// left. It is nil unless both are in one function, and the later one is further on in it.
func endedCall(earlier, later *record.Stack) []record.Frame {
	a, b := outermostFirst(earlier), outermostFirst(later)
	for i := range min(len(a)-1, len(b)) {
		if !sameLine(a[i], b[i]) {
			if a[i].Function == b[i].Function && a[i].Line < b[i].Line {
				return a[:i+1]
			}
			break
		}
	}
	return nil
}

// madeByFailedPass returns what a GPU's tensors had risen by in the step of a failure in a forward pass, and zero for any
// other failure. That takes in the blocks that have got no line in a pause.
func madeByFailedPass(p *observed.Process, s *record.Snapshot) int64 {
	t := p.Timeline
	step := t.StepAt(s.Time)
	if s.Pool.Layer != record.CUDATensor || s.Stack == nil || t.NoLoop || step < 2 || !phase.Ends(t.Stacks.PhaseOf(s.Stack), "forward") {
		return 0
	}
	return s.Level(s.Pool) - levelAround(t, step, true)
}

func keptByTraceback(p *observed.Process, first, second *record.Snapshot) (diagnose.Finding, bool) {
	pool, call := second.Pool, endedCall(first.Stack, second.Stack)
	if lacksOrigins(p, second, pool) {
		return diagnose.Finding{}, false
	}
	sites := sitesIn(p, second, func(k *record.LiveMemory) bool {
		frames := outermostFirst(k.Stack)
		return k.Pool == pool && len(frames) > len(call) && slices.EqualFunc(frames[:len(call)], call, sameLine)
	})
	// What the call keeps from step to step is not the traceback's, and nor are gradients and the optimizer's state.
	for _, u := range sites {
		u.Bytes -= u.before
	}
	if sites = slices.DeleteFunc(sites, func(u *siteUsage) bool { return u.Bytes <= 0 || phase.Ends(u.Phase, "backward", "optimizer") }); len(sites) == 0 {
		return diagnose.Finding{}, false
	}
	slices.SortStableFunc(sites, largestFirst)
	f, blocks := joined(diagnose.HeldAcrossPhase, sites)
	if counted := madeByFailedPass(p, first); inPause(first) && counted > f.Bytes {
		f.Bytes, blocks = min(counted, second.Level(pool)), 0
	}
	f.Advice.Remedy, f.Confidence = diagnose.RetryAfterExcept, confidence(p, true)
	f.Holders, f.HolderStep = []diagnose.Holder{{Holder: record.Holder{Kind: record.ByTraceback}, Container: -1}}, p.StepNumberAt(second.Time)
	f.AddEvidence(diagnose.FromFailedCall{Tensors: blocks, Call: diagnose.PlaceOf(call[len(call)-1]), Step: p.StepNumberAt(first.Time)})
	return f, true
}
