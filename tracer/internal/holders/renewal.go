package holders

import (
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/objects"
)

// A renewal is a variable whose memory is replaced faster than a search runs, as
// when it grows by concatenation. No block of it outlives the search, so the
// walks must agree on where its blocks are born instead.
type renewal struct {
	route  uint32
	origin record.Origin
}

type renewed struct {
	node  index
	block Block
}

// noteRenewal asks the tracer about some data just now, while it is still there.
func (w *walk) noteRenewal(i index, o objects.Object, data objects.Data, listed blockID) {
	// A block under 128 KiB has no mapping of its own, so the tracer would not know it.
	const mostAsked, large = 512, 128 << 10
	worthAsking := data.Pool.Layer.IsTensors() || data.Size >= large || o.Type.Kind.IsContainer() && w.heap.Size(o) >= large
	if w.BlockAt == nil || w.asked == mostAsked || !worthAsking || w.nodes[i].flags&(frozen|inContainer) != 0 {
		return
	}
	w.asked++
	if block, ok := w.BlockAt(data.Address, data.Pool); ok && (listed == noBlock || !w.blocks.isStill(listed, block)) {
		w.renewals[renewal{w.nodes[i].route, block.Origin}] = renewed{i, block}
	}
}

func (a *attempt) confirmRenewals(w *walk, names *namer) {
	for key, r := range w.renewals {
		earlier, seen := a.renewed[key]
		if !seen {
			a.renewed[key] = nil
		} else if h, ok := names.holderOf(r.node, record.OtherRole); ok && earlier == nil {
			a.renewed[key] = &record.Holding{
				Holder: h, Pool: key.origin.Pool, Role: record.OtherRole, Renewed: true, Bytes: r.block.Bytes, Blocks: 1,
				Shares: []record.Share{{Stack: key.origin.Stack, Bytes: r.block.Bytes, Blocks: 1}},
			}
		}
	}
}
