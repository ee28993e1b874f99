package holders

import (
	"cmp"
	"maps"
	"slices"

	"github.com/memphase/memphase/record"
)

// What a search keeps of its results.
const maxHoldings, maxShares, maxContainers, maxTensors = 256, 1024, 32, 32

type holding struct {
	record.Holding
	shares map[*record.Stack]*share
}

type share struct {
	record.Share
	of          *holding
	first, last uint32
}

// holdings sums up the blocks that have outlived the search, by holder.
func (s *search) holdings(survivors []bool) []record.Holding {
	type key struct {
		holder *record.Holder
		pool   record.Pool
		role   record.Role
	}
	unknown := &record.Holder{Kind: record.ByUnknown}
	byKey := make(map[key]*holding)
	var all []*holding
	var shares []*share
	for id, survived := range survivors {
		b, holder := &s.blocks.all[id], s.confirmed[blockID(id)]
		if !survived || holder == nil && id >= s.blocks.known {
			continue
		}
		k := key{cmp.Or(holder, unknown), b.Pool, s.roleOf(blockID(id))}
		h := byKey[k]
		if h == nil {
			h = &holding{record.Holding{Holder: *k.holder, Pool: k.pool, Role: k.role}, make(map[*record.Stack]*share)}
			byKey[k], all = h, append(all, h)
		}
		part := h.shares[b.Stack]
		if part == nil {
			part = &share{record.Share{Stack: b.Stack}, h, b.Born, b.Born}
			h.shares[b.Stack], shares = part, append(shares, part)
		}
		h.Bytes, h.Blocks = h.Bytes+b.Bytes, h.Blocks+int64(b.Count)
		part.Bytes, part.Blocks = part.Bytes+b.Bytes, part.Blocks+int64(b.Count)
		// The numbers of intervals wrap around.
		if int32(b.Born-part.first) < 0 {
			part.first = b.Born
		}
		if int32(b.Born-part.last) > 0 {
			part.last = b.Born
		}
	}

	for _, part := range largest(shares, maxShares, func(s *share) (int64, int64) { return s.Bytes, s.Blocks }) {
		if part.Stack != nil && part.of.Pool.View != record.HeapSample {
			part.First, part.Last = s.Dates(part.first, part.last)
		}
		part.of.Shares = append(part.of.Shares, part.Share)
	}
	for _, h := range s.renewed {
		if h != nil {
			all = append(all, &holding{Holding: *h})
		}
	}
	var holdings []record.Holding
	for _, h := range largest(all, maxHoldings, func(h *holding) (int64, int64) { return h.Bytes, h.Blocks }) {
		holdings = append(holdings, h.Holding)
	}
	return holdings
}

func (a *attempt) roleOf(id blockID) record.Role { return cmp.Or(a.roles[id], record.OtherRole) }

// largest keeps half by their bytes and the rest by their blocks, for a leak may be of tiny tensors.
func largest[T any](list []T, most int, size func(T) (bytes, blocks int64)) []T {
	by := func(pick func(bytes, blocks int64) int64) func(a, b T) int {
		return func(a, b T) int { return cmp.Compare(pick(size(b)), pick(size(a))) }
	}
	byBytes := by(func(bytes, _ int64) int64 { return bytes })
	slices.SortStableFunc(list, byBytes)
	if len(list) > most {
		slices.SortStableFunc(list[most/2:], by(func(_, blocks int64) int64 { return blocks }))
		list = list[:most]
		slices.SortStableFunc(list, byBytes)
	}
	return list
}

// containerSizes sums up the containers that a later walk found again, by holder. It keeps the largest, and the ones that have grown.
func (a *attempt) containerSizes() []record.ContainerSize {
	byKey, grown := make(map[string]record.ContainerSize), make(map[string]bool)
	for _, route := range slices.Sorted(maps.Keys(a.containers)) {
		if h := a.containers[route]; h.Kind != "" {
			other := byKey[h.Key()]
			h.Entries, h.Bytes = h.Entries+other.Entries, h.Bytes+other.Bytes
			grown[h.Key()] = grown[h.Key()] || slices.Contains(a.grown, route)
			byKey[h.Key()] = h
		}
	}
	sizes := slices.SortedFunc(maps.Values(byKey), func(a, b record.ContainerSize) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Key(), b.Key()))
	})
	kept := min(len(sizes), maxContainers)
	return append(sizes[:kept], slices.DeleteFunc(sizes[kept:], func(size record.ContainerSize) bool { return !grown[size.Key()] })...)
}

// lacksHoldings reports whether a breakdown names clearly less than the holdings that were found just before it.
// After a failure, the job has then begun to free its variables.
func lacksHoldings(breakdowns []record.Breakdown, holdings []record.Holding) bool {
	return slices.ContainsFunc(breakdowns, func(b record.Breakdown) bool {
		var earlier, later int64
		for _, h := range holdings {
			if h.Pool == b.Pool && h.Kind != record.ByUnknown && !h.Renewed {
				earlier += h.Bytes
			}
		}
		for _, part := range b.Parts {
			later += part.Bytes
		}
		return 20*later < 19*earlier
	})
}
