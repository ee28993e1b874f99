package correction

import (
	"slices"

	"github.com/memphase/memphase/record"
)

// applySeenLines corrects the line of the blocks that a holder has gained in a pause. A leak fills the cache, so it
// is healthy code that then calls the driver, and the leak's blocks can be taken for that code's. If most of the
// holder's blocks were seen to come from one line, the inferred ones of that size are from there too.
func (p *corrector) applySeenLines() {
	for i := range p.Searches {
		s := &p.Searches[i]
		for j, h := range s.Holdings {
			seen := mainSeenShare(&h)
			if seen == nil {
				continue
			}
			var line *record.Stack
			var shares []record.Share
			for k, share := range h.Shares {
				if !belongsWith(&h, &share, seen) {
					continue
				}
				if line == nil {
					line, shares = seen.Stack.AsInferred(), ownShares(s, j)
				}
				shares[k].Stack = line
				p.moveInSnapshots(s, record.Change{Origin: record.Origin{Pool: h.Pool, Stack: share.Stack}, Bytes: share.Bytes, Blocks: share.Blocks}, line)
			}
		}
	}
}

// mainSeenShare returns the share that has most of the GPU tensors in a variable, if their births were seen. Otherwise it returns nil.
func mainSeenShare(h *record.Holding) *record.Share {
	i := slices.IndexFunc(h.Shares, func(s record.Share) bool { return s.Stack != nil && !s.Stack.Inferred() && 2*s.Bytes > h.Bytes })
	if i < 0 || h.Pool.Layer != record.CUDATensor || h.Kind != record.ByReference || h.Role != record.OtherRole {
		return nil
	}
	return &h.Shares[i]
}

// belongsWith reports whether a share has blocks of the size of a seen one's, and an inferred line that was hardly ever seen to make the holding's.
func belongsWith(h *record.Holding, share, seen *record.Share) bool {
	// A block of a pause passes for an older one that had its address and its size, so a few prove nothing.
	const rarePart = 16
	borneOut := slices.ContainsFunc(h.Shares, func(other record.Share) bool {
		return !other.Stack.Inferred() && share.Stack.InferredAt(other.Stack) && rarePart*other.Blocks >= seen.Blocks
	})
	// The allocator leaves a block up to an eighth larger than was asked for, rather than split it.
	const slackPart = 8
	size, seenSize := share.Bytes/max(share.Blocks, 1), seen.Bytes/max(seen.Blocks, 1)
	return share.Stack.Inferred() && !borneOut && max(size-seenSize, seenSize-size) <= seenSize/slackPart
}

// moveInSnapshots gives another line to some blocks of a search, in the snapshots that the search knows best.
// If all the blocks on the wrong line have their size, those that have come since the search go with them.
func (p *corrector) moveInSnapshots(s *record.Search, blocks record.Change, line *record.Stack) {
	for i := range p.Snapshots {
		snapshot, moved := &p.Snapshots[i], blocks
		if p.SearchOf(snapshot) != s {
			continue
		}
		for _, k := range snapshot.ByOrigin {
			if k.Origin == blocks.Origin && s.Time.Before(snapshot.Time) && k.Bytes*blocks.Blocks == blocks.Bytes*k.Blocks {
				moved = k.Change
			}
		}
		moveInferred(snapshot, moved, line, func(stack *record.Stack) bool { return stack == blocks.Stack })
	}
}
