package observed

import (
	"slices"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// In a pause, a block that fits in the cache gets the line that makes most blocks of its size. But a model's weights, their
// gradients, the optimizer's temporaries and a copy of the model all have the same sizes. A search knows what each block is.

// Corrected returns the process without the inferred lines that its searches or counters contradict, and with those
// of the setters of new holders. It leaves p as it is. The result is not to be extended.
func (p *Process) Corrected() *Process {
	if p.isCorrected {
		return p
	}
	corrected := *p
	corrected.isCorrected = true
	corrected.Searches = slices.Clone(p.Searches)
	corrected.Snapshots = slices.Clone(p.Snapshots)
	corrected.applySeenLines()
	corrected.applySetters()
	withdrawn := make(map[*record.Search][]record.Change)
	for i := range corrected.Searches {
		s := &corrected.Searches[i]
		withdrawn[s] = withdraw(s, func(h *record.Holding, share *record.Share) bool { return p.contradicts(s, h, share) })
	}
	for i := range corrected.Snapshots {
		snapshot := &corrected.Snapshots[i]
		s := corrected.SearchOf(snapshot)
		for _, c := range withdrawn[s] {
			p.unline(snapshot, c)
		}
		if s != nil && s.Time.After(snapshot.Time) && snapshot.Trigger == record.AtFailure {
			p.restoreGradients(snapshot, s)
		} else if snapshot.Trigger == record.AtFailure {
			p.correctLateJump(snapshot)
		}
	}
	return &corrected
}

// unline takes their inferred stack from some blocks of a search, in a snapshot. A block need not have the same inferred line in both.
func (p *Process) unline(snapshot *record.Snapshot, blocks record.Change) {
	left := moveInferred(snapshot, blocks, nil, func(stack *record.Stack) bool { return stack == blocks.Stack })
	moveInferred(snapshot, left, nil, p.inPasses("backward", "optimizer"))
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

// inPasses returns a test of whether a stack, which may be nil, is in one of some phases of training.
func (p *Process) inPasses(passes ...string) func(*record.Stack) bool {
	return func(stack *record.Stack) bool {
		return stack != nil && phase.Ends(p.Timeline.Stacks.PhaseOf(stack), passes...)
	}
}

// contradicts reports whether the inferred line of some blocks cannot have made what a holding of a search has.
func (p *Process) contradicts(s *record.Search, h *record.Holding, share *record.Share) bool {
	afterForward := p.inPasses("backward", "optimizer")(share.Stack)
	if h.Kind == record.ByGraph {
		// Activations can have the size of a gradient. Only a graph that has piled up can be known to have a backward pass's tensors.
		return afterForward && p.Timeline.StepAt(share.First) >= min(p.Timeline.StepAt(s.Time), p.Timeline.Count)
	}
	return (afterForward || h.Role == record.Parameter && p.inPasses("forward")(share.Stack)) && p.IsNewHolder(h)
}

// withdraw takes the inferred stacks from the shares of a search that fail a test, and returns those shares as they were.
// It gives the search holdings of its own.
func withdraw(s *record.Search, isWrong func(*record.Holding, *record.Share) bool) (withdrawn []record.Change) {
	for i, h := range s.Holdings {
		for j, share := range h.Shares {
			if h.Pool.Layer != record.CUDATensor || !share.Stack.Inferred() || !isWrong(&h, &share) {
				continue
			}
			if withdrawn == nil {
				s.Holdings = slices.Clone(s.Holdings)
			}
			withdrawn = append(withdrawn, record.Change{Origin: record.Origin{Pool: h.Pool, Stack: share.Stack}, Bytes: share.Bytes, Blocks: share.Blocks})
			s.Holdings[i].Shares = slices.Clone(s.Holdings[i].Shares)
			s.Holdings[i].Shares[j].Stack = nil
		}
	}
	return withdrawn
}

// restoreGradients takes from the optimizer the gradients that a search found just after a failure, as far as the
// backward pass lacks them. They get a line of that pass if any of them has one.
func (p *Process) restoreGradients(snapshot *record.Snapshot, s *record.Search) {
	lacking, ofBackward, ofOptimizer := record.Change{Origin: record.Origin{Pool: snapshot.Pool}}, p.inPasses("backward"), p.inPasses("optimizer")
	for _, h := range s.Holdings {
		for _, share := range h.Shares {
			if h.Pool == lacking.Pool && h.Role == record.Gradient && share.Stack != nil {
				lacking.Bytes, lacking.Blocks = lacking.Bytes+share.Bytes, lacking.Blocks+share.Blocks
				if ofBackward(share.Stack) {
					lacking.Stack = share.Stack
				}
			}
		}
	}
	for _, k := range snapshot.ByOrigin {
		if k.Pool == lacking.Pool && ofBackward(k.Stack) {
			lacking.Bytes, lacking.Blocks = lacking.Bytes-k.Bytes, lacking.Blocks-k.Blocks
		}
	}
	moveInferred(snapshot, lacking, lacking.Stack, ofOptimizer)
	if lacking.Stack == nil {
		withdraw(s, func(h *record.Holding, share *record.Share) bool {
			return h.Role == record.Gradient && ofOptimizer(share.Stack)
		})
	}
}

// moveInferred moves up to some blocks of a snapshot from the inferred stacks that pass a test to another stack, which
// may be nil. It gives the snapshot origins of its own, and returns the blocks that it has not found.
func moveInferred(snapshot *record.Snapshot, blocks record.Change, to *record.Stack, test func(*record.Stack) bool) (left record.Change) {
	for blocks.Bytes > 0 {
		i := slices.IndexFunc(snapshot.ByOrigin, func(k record.LiveMemory) bool {
			return k.Pool == blocks.Pool && k.Bytes > 0 && k.Stack.Inferred() && test(k.Stack)
		})
		if i < 0 {
			break
		}
		origins := slices.Clone(snapshot.ByOrigin)
		moved := origins[i]
		moved.Stack, moved.Bytes, moved.Blocks = to, min(moved.Bytes, blocks.Bytes), max(0, min(moved.Blocks, blocks.Blocks))
		blocks.Bytes, blocks.Blocks = blocks.Bytes-moved.Bytes, blocks.Blocks-moved.Blocks
		if origins[i].Bytes, origins[i].Blocks = origins[i].Bytes-moved.Bytes, origins[i].Blocks-moved.Blocks; origins[i].Bytes == 0 {
			origins = slices.Delete(origins, i, i+1)
		}
		if j := slices.IndexFunc(origins, func(k record.LiveMemory) bool { return k.Origin == moved.Origin }); j >= 0 {
			origins[j].Bytes, origins[j].Blocks = origins[j].Bytes+moved.Bytes, origins[j].Blocks+moved.Blocks
		} else {
			origins = append(origins, moved)
		}
		snapshot.ByOrigin = origins
	}
	return blocks
}
