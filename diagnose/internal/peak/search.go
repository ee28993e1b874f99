package peak

import (
	"strings"
	"time"

	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// A search is what a search for holders has read of one pool.
type search struct {
	// totals has the tensors of each role, and shares the parameters and the optimizer's state by where they were born.
	totals map[record.Role]amount
	shares map[record.Role][]record.Share
	// old is what had outlived a step, by stack, and is neither.
	old map[*record.Stack]int64
	// inGraph has the phases of which an autograd graph held some blocks.
	inGraph map[string]bool
	// unseen is all whose birth was not seen, and unseenGradients the gradients among that.
	unseen, unseenGradients int64
	// sharded is set if some parameters are known only as the shards of a DTensor.
	sharded bool
}

// nearestSearch returns the first search that has found parameters after a time and after step 1,
// when an optimizer has its state, or else the last that has found any. It is nil if none has.
func nearestSearch(p *observed.Process, pool record.Pool, at time.Time) (nearest *search) {
	for i := range p.Searches {
		s := &p.Searches[i]
		if s.Failure != "" || nearest != nil && p.RanIntoExit(s) {
			continue
		}
		if read := readSearch(p, s, pool); read.totals[record.Parameter].bytes > 0 {
			nearest = read
			if s.Time.After(at) && p.Timeline.StepAt(s.Time) > 1 {
				break
			}
		}
	}
	return nearest
}

func readSearch(p *observed.Process, from *record.Search, pool record.Pool) *search {
	s := &search{
		totals: make(map[record.Role]amount), shares: make(map[record.Role][]record.Share),
		old: make(map[*record.Stack]int64), inGraph: make(map[string]bool),
	}
	step := p.Timeline.StepAt(from.Time)
	for _, h := range from.Holdings {
		if h.Pool != pool || h.Renewed {
			continue
		}
		h.Role = s.roleOf(&h.Holder, h.Role)
		s.totals[h.Role] = s.totals[h.Role].plus(amount{h.Bytes, h.Blocks})
		for _, share := range h.Shares {
			switch {
			case h.Role == record.Parameter || h.Role == record.OptimizerState:
				s.shares[h.Role] = append(s.shares[h.Role], share)
			case h.Role == record.Gradient && share.Stack == nil:
				s.unseenGradients += share.Bytes
			case share.Stack != nil && !share.Last.IsZero() && p.Timeline.StepAt(share.First) < step-1:
				s.old[share.Stack] += share.Bytes
			}
			if share.Stack == nil {
				s.unseen += share.Bytes
			} else if h.Kind == record.ByGraph {
				s.inGraph[p.Timeline.Stacks.PhaseOf(share.Stack)] = true
			}
		}
	}
	// A breakdown has the sizes that the allocator gave.
	for _, b := range from.Breakdowns {
		sums := make(map[record.Role]amount)
		var unseenGradients int64
		for _, part := range b.Parts {
			if b.Pool != pool || part.Foreign {
				continue
			}
			part.Role = s.roleOf(&part.Holder, part.Role)
			sums[part.Role] = sums[part.Role].plus(amount{part.Bytes, part.Blocks})
			if part.Role == record.Gradient {
				unseenGradients += part.Unseen
			}
		}
		s.unseenGradients = max(s.unseenGradients, unseenGradients)
		for role, sum := range sums {
			if sum.bytes > s.totals[role].bytes {
				s.totals[role] = sum
			}
		}
	}
	return s
}

// roleOf takes the shard of a DTensor for a parameter. FSDP2's are no instances of Parameter, so a search gives them no role.
func (s *search) roleOf(h *record.Holder, read record.Role) record.Role {
	if read != record.OtherRole || h.Kind != record.ByReference {
		return read
	}
	switch path := h.Expression(); {
	case strings.HasSuffix(path, ".grad._local_tensor"):
		return record.Gradient
	case strings.HasSuffix(path, "._local_tensor"), strings.HasSuffix(path, "._sharded_param_data"):
		s.sharded = true
		return record.Parameter
	}
	return read
}

// claim gives the parameters and the optimizer's state their bytes, from the origins that have made them. What
// no share accounts for has no stack. What the origins lack can be in the unlisted bytes, if it was there by then.
func (s *search) claim(into *split, hasState bool) {
	roles, rests := []record.Role{record.Parameter, record.OptimizerState}, make(map[record.Role]int64)
	// The shares of both come first, as a search that was cut short has none for some blocks that do have stacks.
	for _, role := range roles {
		rests[role] = s.totals[role].bytes
		for _, share := range s.shares[role] {
			into.give(share.Stack, share.Bytes, role)
			rests[role] -= share.Bytes
		}
	}
	for _, role := range roles {
		into.give(nil, rests[role], role)
		if role == record.Parameter || hasState {
			into.giveUnlisted(s.totals[role].bytes-into.bytes[role], role)
		}
	}
}
