package correction

import (
	"slices"

	"github.com/memphase/memphase/record"
)

// applyOnlyLines gives a line to the blocks that a new holder has gained in a pause, if all that it was seen to gain came
// from that line. The tracer goes by sizes, so it has no clue for a leak whose blocks vary.
func (p *corrector) applyOnlyLines() {
	for i := range p.Searches {
		s := &p.Searches[i]
		for j, h := range s.Holdings {
			if !slices.ContainsFunc(h.Shares, func(share record.Share) bool { return share.Stack == nil }) || h.Pool.Layer != record.CUDATensor || h.Role != record.OtherRole {
				continue
			}
			seen := onlySeenLine(&h)
			if seen == nil || !p.IsNewHolder(s, &h) {
				continue
			}
			line, unlined := seen.Stack.AsInferred(), record.Change{Origin: record.Origin{Pool: h.Pool}}
			shares := ownShares(s, j)
			for k, share := range h.Shares {
				if share.Stack == nil {
					// Such blocks have no dates of their own.
					shares[k] = record.Share{Stack: line, Bytes: share.Bytes, Blocks: share.Blocks, First: seen.First, Last: seen.Last}
					unlined.Bytes, unlined.Blocks = unlined.Bytes+share.Bytes, unlined.Blocks+share.Blocks
				}
			}
			for n := range p.Snapshots {
				snapshot := &p.Snapshots[n]
				if p.SearchOf(snapshot) == s && (snapshot.Trigger == record.AtFailure || s.Time.Before(snapshot.Time)) {
					giveLine(snapshot, &h, unlined, line)
				}
			}
		}
	}
}

// onlySeenLine returns a share of the line that has made all of a holding's seen blocks, if those are more than a few. Otherwise it returns nil.
func onlySeenLine(h *record.Holding) (seen *record.Share) {
	const few = 3
	var blocks int64
	for i, share := range h.Shares {
		switch {
		case share.Stack == nil || share.Stack.Inferred():
		case seen != nil && !share.Stack.PassesThrough(seen.Stack):
			return nil
		default:
			seen, blocks = &h.Shares[i], blocks+share.Blocks
		}
	}
	if blocks <= few {
		return nil
	}
	return seen
}

// giveLine gives a line to some blocks of a holding, in a snapshot. The snapshot may have some of them on the line already.
func giveLine(snapshot *record.Snapshot, h *record.Holding, blocks record.Change, line *record.Stack) {
	lacking := h.Bytes
	for _, k := range snapshot.ByOrigin {
		if k.Pool == h.Pool && k.Stack.PassesThrough(line) {
			lacking -= k.Bytes
		}
	}
	blocks.Bytes = min(blocks.Bytes, lacking)
	move(snapshot, blocks, line, func(stack *record.Stack) bool { return stack == nil })
}
