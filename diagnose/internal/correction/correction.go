// Package correction checks the lines that the tracer has inferred against a process's searches and counters.
//
// In a pause, a block that fits in the cache gets the line that makes most blocks of its size. But a model's weights, their
// gradients, the optimizer's temporaries and a copy of the model all have the same sizes. A search knows what each block is.
package correction

import (
	"slices"

	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A corrector changes its own copy of a process. The searches and snapshots share their
// slices with the original, so it replaces a slice before it changes an element.
type corrector struct{ observed.Process }

// Apply returns a copy of a process with its lines corrected. The copy is not to be extended, or corrected again.
func Apply(original *observed.Process) *observed.Process {
	p := &corrector{*original}
	p.Searches = slices.Clone(p.Searches)
	p.Snapshots = slices.Clone(p.Snapshots)
	p.applySeenLines()
	p.applySetters()
	withdrawn := make(map[*record.Search][]record.Change)
	for i := range p.Searches {
		s := &p.Searches[i]
		withdrawn[s] = withdraw(s, func(h *record.Holding, share *record.Share) bool { return p.contradicts(s, h, share) })
	}
	for i := range p.Snapshots {
		snapshot := &p.Snapshots[i]
		s := p.SearchOf(snapshot)
		for _, c := range withdrawn[s] {
			p.unline(snapshot, c)
		}
		switch searched := s != nil && s.Time.After(snapshot.Time); {
		case searched && snapshot.Trigger == record.AtFailure:
			p.restoreGradients(snapshot, s)
		case !searched && (snapshot.Trigger == record.AtFailure || snapshot.Trigger == record.AtPeak):
			p.correctLateJump(snapshot)
		}
	}
	p.applyOnlyLines()
	return &p.Process
}

// ownShares returns the shares of a search's holding, which may then be changed without a change to the original process.
func ownShares(s *record.Search, holding int) []record.Share {
	s.Holdings = slices.Clone(s.Holdings)
	h := &s.Holdings[holding]
	h.Shares = slices.Clone(h.Shares)
	return h.Shares
}

// unline takes their inferred stack from some blocks of a search, in a snapshot. A block need not have the same inferred line in both.
func (p *corrector) unline(snapshot *record.Snapshot, blocks record.Change) {
	left := moveInferred(snapshot, blocks, nil, func(stack *record.Stack) bool { return stack == blocks.Stack })
	moveInferred(snapshot, left, nil, p.inPasses("backward", "optimizer"))
}

// inPasses returns a test of whether a stack, which may be nil, is in one of some phases of training.
func (p *corrector) inPasses(passes ...string) func(*record.Stack) bool {
	return func(stack *record.Stack) bool {
		return stack != nil && phase.Ends(p.Timeline.Stacks.PhaseOf(stack), passes...)
	}
}

// contradicts reports whether the inferred line of some blocks cannot have made what a holding of a search has.
func (p *corrector) contradicts(s *record.Search, h *record.Holding, share *record.Share) bool {
	afterForward := p.inPasses("backward", "optimizer")(share.Stack)
	if h.Kind == record.ByGraph {
		// Activations can have the size of a gradient. Only a graph that has piled up can be known to have a backward pass's tensors.
		return afterForward && p.Timeline.StepAt(share.First) >= min(p.Timeline.StepAt(s.Time), p.Timeline.Count)
	}
	return (afterForward || h.Role == record.Parameter && p.inPasses("forward")(share.Stack)) && p.IsNewHolder(s, h)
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
func (p *corrector) restoreGradients(snapshot *record.Snapshot, s *record.Search) {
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

// moveInferred is move for inferred stacks only.
func moveInferred(snapshot *record.Snapshot, blocks record.Change, to *record.Stack, test func(*record.Stack) bool) (left record.Change) {
	return move(snapshot, blocks, to, func(stack *record.Stack) bool { return stack.Inferred() && test(stack) })
}

// move moves up to some blocks of a snapshot from the stacks that pass a test to another stack, which
// may be nil. It gives the snapshot origins of its own, and returns the blocks that it has not found.
func move(snapshot *record.Snapshot, blocks record.Change, to *record.Stack, test func(*record.Stack) bool) (left record.Change) {
	for blocks.Bytes > 0 {
		i := slices.IndexFunc(snapshot.ByOrigin, func(k record.LiveMemory) bool {
			return k.Pool == blocks.Pool && k.Bytes > 0 && test(k.Stack)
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
