package holders

import (
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/objects"
)

// A renewal is a variable whose tensor is replaced faster than a search runs, as
// one is that grows by concatenation. No block of it outlives the search, so the
// walks must agree on where its blocks are born instead.
type renewal struct {
	route  uint32
	origin record.Origin
}

type renewed struct {
	node  index
	block Block
}

// noteRenewal asks the kernel about a tensor just now, while it is still there.
func (w *walk) noteRenewal(i index, data objects.Data, listed blockID) {
	const mostAsked = 512
	if w.TensorAt == nil || w.asked == mostAsked || !data.Pool.Layer.IsTensors() || w.nodes[i].flags&(frozen|inContainer) != 0 {
		return
	}
	w.asked++
	if block, ok := w.TensorAt(data.Address, data.Pool); ok && (listed == noBlock || w.blocks.all[listed] != block) {
		w.renewals[renewal{w.nodes[i].route, block.Origin}] = renewed{i, block}
	}
}

func (w *walk) confirmRenewals() {
	for key, r := range w.renewals {
		earlier, seen := w.renewed[key]
		if !seen {
			w.renewed[key] = nil
		} else if h, ok := w.holderOf(r.node, record.OtherRole); ok && earlier == nil {
			w.renewed[key] = &record.Holding{
				Holder: h, Pool: key.origin.Pool, Role: record.OtherRole, Renewed: true, Bytes: r.block.Bytes, Blocks: 1,
				Shares: []record.Share{{Stack: key.origin.Stack, Bytes: r.block.Bytes, Blocks: 1}},
			}
		}
	}
}
