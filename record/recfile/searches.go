package recfile

import (
	"time"

	"github.com/memphase/memphase/record"
)

type searchRow struct {
	process record.ProcessID
	record.Search
	holdings   []storedHolding
	containers []storedContainerSize
}

var searchTable = &table[searchRow]{
	name: "searches", since: 2, comment: "for what holds the memory; only the latest of each process stay",
	columns: func(r *searchRow) []column {
		return []column{
			autoKey(),
			processRef(&r.process),
			timestamp("time_ns", &r.Time),
			integer("took_ns", &r.Took),
			boolean("thorough", &r.Thorough),
			integer("objects", &r.Objects),
			text("failure", &r.Failure),
			text("note", &r.Note),
			jsonText("holdings", &r.holdings).commented("a JSON list, as is hoards"),
			jsonText("hoards", &r.containers),
		}
	},
	add: func(d *decoder, r *searchRow) {
		for _, h := range r.holdings {
			switch {
			case h.Time != 0:
				push(&r.Breakdowns, decodeBreakdown(h))
			case h.Tensor != nil:
				push(&r.Tensors, decodeTensorGroup(h))
			default:
				push(&r.Holdings, decodeHolding(&d.interned, h))
			}
		}
		for _, h := range r.containers {
			push(&r.Containers, record.ContainerSize{Holder: decodeHolder(h.storedHolder), Entries: h.Entries, Bytes: h.Bytes, Types: h.Types})
		}
		// The process may have been trimmed away before its description was read.
		if h := d.histories[r.process]; h != nil {
			push(&h.Searches, r.Search)
		}
	},
}

func writeSearches(tx *transaction, process record.ProcessID, searches []record.Search) {
	for _, s := range searches {
		// An empty list is stored as [], and not as null.
		row := searchRow{process, s, []storedHolding{}, []storedContainerSize{}}
		for _, h := range s.Holdings {
			push(&row.holdings, encodeHolding(tx, h))
		}
		for _, b := range s.Breakdowns {
			push(&row.holdings, encodeBreakdown(b))
		}
		for _, g := range s.Tensors {
			push(&row.holdings, encodeTensorGroup(g))
		}
		for _, h := range s.Containers {
			push(&row.containers, storedContainerSize{encodeHolder(h.Holder), h.Entries, h.Bytes, h.Types})
		}
		searchTable.insertNow(tx, row)
		tx.Exec("DELETE FROM searches WHERE id IN (SELECT id FROM searches WHERE process = ? ORDER BY id DESC LIMIT -1 OFFSET ?)", process, record.KeptSearches)
	}
}

func encodeHolder(h record.Holder) storedHolder {
	stored := storedHolder{Kind: h.Kind, Scope: h.Scope, Cycle: h.Cycle}
	for _, link := range h.Path {
		push(&stored.Path, storedLink(link))
	}
	return stored
}

func decodeHolder(stored storedHolder) record.Holder {
	h := record.Holder{Kind: stored.Kind, Scope: stored.Scope, Cycle: stored.Cycle}
	for _, link := range stored.Path {
		push(&h.Path, record.Link(link))
	}
	return h
}

func encodeHolding(tx *transaction, h record.Holding) storedHolding {
	stored := storedHolding{
		storedHolder: encodeHolder(h.Holder), Pool: h.Pool.Name(), Device: h.Pool.Device,
		Role: h.Role, Bytes: h.Bytes, Blocks: h.Blocks, Renewed: h.Renewed, Setter: encodeStack(tx, h.Setter),
	}
	for _, s := range h.Shares {
		push(&stored.Shares, storedShare{
			Stack: encodeStack(tx, s.Stack), Bytes: s.Bytes, Blocks: s.Blocks, First: encodeTime(s.First), Last: encodeTime(s.Last),
		})
	}
	return stored
}

func decodeHolding(interned *dictionary, stored storedHolding) record.Holding {
	h := record.Holding{
		Holder: decodeHolder(stored.storedHolder), Pool: record.PoolNamed(stored.Pool, stored.Device),
		Role: stored.Role, Bytes: stored.Bytes, Blocks: stored.Blocks, Renewed: stored.Renewed, Setter: decodeStack(interned, stored.Setter),
	}
	for _, s := range stored.Shares {
		share := record.Share{Stack: decodeStack(interned, s.Stack), Bytes: s.Bytes, Blocks: s.Blocks}
		if s.First != 0 {
			share.First, share.Last = time.Unix(0, s.First), time.Unix(0, s.Last)
		}
		push(&h.Shares, share)
	}
	return h
}

func encodeBreakdown(b record.Breakdown) storedHolding {
	stored := storedHolding{Pool: b.Pool.Name(), Device: b.Pool.Device, Time: encodeTime(b.Time), Bytes: b.Bytes, Blocks: b.Blocks}
	for _, p := range b.Parts {
		push(&stored.Parts, storedPart{encodeHolder(p.Holder), p.Role, p.Bytes, p.Blocks, p.Unseen, p.Foreign})
	}
	return stored
}

func decodeBreakdown(stored storedHolding) record.Breakdown {
	b := record.Breakdown{Allocated: record.Allocated{
		Pool: record.PoolNamed(stored.Pool, stored.Device), Time: decodeTime(stored.Time), Bytes: stored.Bytes, Blocks: stored.Blocks,
	}}
	for _, p := range stored.Parts {
		push(&b.Parts, record.Part{Holder: decodeHolder(p.storedHolder), Role: p.Role, Bytes: p.Bytes, Blocks: p.Blocks, Unseen: p.Unseen, Foreign: p.Foreign})
	}
	return b
}

func encodeTensorGroup(g record.TensorGroup) storedHolding {
	return storedHolding{
		storedHolder: encodeHolder(g.Holder), Pool: g.Pool.Name(), Device: g.Pool.Device, Role: g.Role, Bytes: g.Bytes, Blocks: g.Blocks,
		Tensor: &storedTensor{g.Shape.Sizes, g.Shape.DType, g.SavedBy, g.Module},
	}
}

func decodeTensorGroup(stored storedHolding) record.TensorGroup {
	t := stored.Tensor
	tensor := record.Tensor{
		Holder: decodeHolder(stored.storedHolder), Role: stored.Role, Shape: record.Shape{Sizes: t.Sizes, DType: t.DType}, SavedBy: t.SavedBy, Module: t.Module,
	}
	return record.TensorGroup{Tensor: tensor, Pool: record.PoolNamed(stored.Pool, stored.Device), Bytes: stored.Bytes, Blocks: stored.Blocks}
}
