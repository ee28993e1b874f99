package holder

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// TakeInventory describes the last of some searches that has a result, or returns nil.
func TakeInventory(searches []record.Search) *diagnose.Inventory {
	searches = slices.DeleteFunc(slices.Clone(searches), func(s record.Search) bool { return s.Failure != "" })
	if len(searches) == 0 {
		return nil
	}
	first, last := &searches[0], &searches[len(searches)-1]
	inv := &diagnose.Inventory{Time: last.Time, Objects: last.Objects, Took: last.Took, Note: last.Note, Tensors: last.Tensors}
	for _, b := range last.Breakdowns {
		inv.Allocated = append(inv.Allocated, b.Allocated)
	}
	addBlocks(inv, first, last)
	if first != last {
		inv.Since = first.Time
		addContainers(inv, searches[:len(searches)-1], last)
	}
	const most = 48
	slices.SortStableFunc(inv.Items, func(a, b diagnose.Item) int { return cmp.Compare(b.Bytes, a.Bytes) })
	inv.Items = inv.Largest(most, 0)
	return inv
}

func addContainers(inv *diagnose.Inventory, earlier []record.Search, last *record.Search) {
	// Any job's caches and logs gain a few entries.
	const little = 64 << 10
	for _, u := range grownContainers(earlier, last) {
		if u.bytes >= little {
			sum := diagnose.RoleSum{Pool: record.Pool{Layer: record.Python, Device: record.NoDevice}, Role: record.OtherRole, Bytes: u.size, Blocks: u.blocks}
			addItem(inv, &u, u.was, diagnose.Item{RoleSum: sum, Growth: u.bytes})
		}
	}
}

func addBlocks(inv *diagnose.Inventory, first, last *record.Search) {
	before := heldIn(first)
	lastingBefore, lastingNow := heldIn(&record.Search{Holdings: first.Holdings}), heldIn(&record.Search{Holdings: last.Holdings})
	for _, u := range heldIn(last) {
		item := diagnose.Item{
			RoleSum: diagnose.RoleSum{Pool: u.pool, Role: u.role, Bytes: u.bytes, Blocks: u.blocks}, Unseen: u.unseen, Rest: u.rest, Foreign: u.foreign,
		}
		now, earlier := &u, u.sameAs(before)
		// Only a breakdown has sizes as the allocator rounded them, and the difference is no growth.
		if hasBreakdown(first, u.pool) != hasBreakdown(last, u.pool) {
			now, earlier = u.sameAs(lastingNow), u.sameAs(lastingBefore)
		}
		item.New = now == nil || earlier == nil || u.rest && !hasBreakdown(first, u.pool)
		if !item.New {
			item.Growth = now.bytes - earlier.bytes
		}
		addItem(inv, &u, earlier, item)

		if u.pool.Layer.IsTensors() && !u.foreign {
			addToRoles(inv, item.RoleSum)
		}
	}
}

func addToRoles(inv *diagnose.Inventory, sum diagnose.RoleSum) {
	if sum.Bytes == 0 {
		return
	}
	if i := slices.IndexFunc(inv.Roles, func(r diagnose.RoleSum) bool { return r.Pool == sum.Pool && r.Role == sum.Role }); i >= 0 {
		inv.Roles[i].Bytes, inv.Roles[i].Blocks = inv.Roles[i].Bytes+sum.Bytes, inv.Roles[i].Blocks+sum.Blocks
		return
	}
	inv.Roles = append(inv.Roles, sum)
	order := []record.Role{record.Parameter, record.Gradient, record.OptimizerState, record.OtherRole}
	slices.SortFunc(inv.Roles, func(a, b diagnose.RoleSum) int {
		return cmp.Or(a.Pool.Compare(b.Pool), cmp.Compare(slices.Index(order, a.Role), slices.Index(order, b.Role)))
	})
}

func addItem(inv *diagnose.Inventory, u, earlier *usage, item diagnose.Item) {
	h, entries := u.describe(earlier)
	h.NewEntries = entries
	// A partial search says nothing against what it has not found.
	if h.Kind == record.ByUnknown && !item.Rest && inv.Note != "" {
		h.Reason, h.Message = diagnose.SearchFailed, inv.Note
	}
	item.Holder = h
	inv.Items = append(inv.Items, item)
}

// heldIn takes a pool from its breakdown, if it has one, and otherwise from the blocks that lasted the search.
func heldIn(s *record.Search) (usages []usage) {
	for i := range s.Breakdowns {
		usages = append(usages, partsOf(&s.Breakdowns[i])...)
	}
	for _, h := range s.Holdings {
		if hasBreakdown(s, h.Pool) {
			continue
		}
		// Samples come and go with a window. Mappings and the heap are mostly not Python's to hold.
		if h.Renewed || h.Pool.View == record.HeapSample || h.Kind == record.ByUnknown && !h.Pool.Layer.IsTensors() {
			continue
		}
		u := usage{Holder: h.Holder, role: h.Role, pool: h.Pool, bytes: h.Bytes, blocks: h.Blocks}
		if i := slices.IndexFunc(h.Shares, func(s record.Share) bool { return s.Stack == nil }); i >= 0 {
			u.unseen = h.Shares[i].Bytes
		}
		usages = append(usages, u)
	}
	// A few attributes say more by their names.
	return foldSiblings(usages, 2*leastSiblings)
}

func hasBreakdown(s *record.Search, pool record.Pool) bool {
	return slices.ContainsFunc(s.Breakdowns, func(b record.Breakdown) bool { return b.Pool == pool })
}

// partsOf returns the parts of a breakdown, and the rest.
func partsOf(b *record.Breakdown) (usages []usage) {
	rest := usage{Holder: record.Holder{Kind: record.ByUnknown}, role: record.OtherRole, pool: b.Pool, bytes: b.Bytes, blocks: b.Blocks, rest: true}
	for _, p := range b.Parts {
		usages = append(usages, usage{Holder: p.Holder, role: p.Role, pool: b.Pool, bytes: p.Bytes, blocks: p.Blocks, unseen: p.Unseen, foreign: p.Foreign})
		if !p.Foreign {
			rest.bytes, rest.blocks = rest.bytes-p.Bytes, rest.blocks-p.Blocks
		}
	}
	return append(usages, rest)
}

// Inventory describes the latest search of a traced process, or returns nil. It leaves the Step to [WithStep].
func Inventory(p *observed.Process) *diagnose.Inventory {
	searches := slices.DeleteFunc(slices.Clone(p.Searches), func(s record.Search) bool { return s.Failure != "" || p.RanIntoExit(&s) })
	if len(searches) == 0 {
		// A job that fails in its first steps has had only the search for lack of room.
		return TakeInventory(p.Searches)
	}
	inv, last := TakeInventory(searches), &searches[len(searches)-1]
	if failure := p.FatalFailureSeenBy(last); failure != nil && failure.Basis != record.FromProbes && !hasBreakdown(last, failure.Pool) {
		addRestAt(inv, failure)
	}
	return inv
}

// addRestAt makes the items of a GPU add up to PyTorch's bytes at a failure, just after which they were found.
// A failure has no count of the blocks.
func addRestAt(inv *diagnose.Inventory, failure *record.Snapshot) {
	total := record.Allocated{Pool: failure.Pool, Time: failure.Time, Bytes: failure.Level(failure.Pool), Blocks: record.Unknown}
	unfound := diagnose.RoleSum{Pool: total.Pool, Role: record.OtherRole, Bytes: total.Bytes}
	for _, sum := range inv.Roles {
		if sum.Pool == total.Pool {
			unfound.Bytes -= sum.Bytes
		}
	}
	if unfound.Bytes < 0 {
		return
	}
	addToRoles(inv, unfound)

	inv.Items = slices.DeleteFunc(inv.Items, func(item diagnose.Item) bool { return item.Pool == total.Pool && item.Holder.Kind == record.ByUnknown })
	rest := diagnose.Item{
		RoleSum: diagnose.RoleSum{Pool: total.Pool, Role: record.OtherRole, Bytes: total.Bytes, Blocks: record.Unknown},
		Holder:  diagnose.Holder{Holder: record.Holder{Kind: record.ByUnknown}}, Rest: true, New: !inv.Since.IsZero(),
	}
	for _, item := range inv.Items {
		if item.Pool == total.Pool {
			rest.Bytes -= item.Bytes
		}
	}
	inv.Allocated, inv.Items = append(inv.Allocated, total), append(inv.Items, rest)
}

// WithStep returns a copy of an inventory, which may be nil, with its Step as the process's steps now stand.
func WithStep(inv *diagnose.Inventory, p *observed.Process) *diagnose.Inventory {
	if inv == nil {
		return nil
	}
	dated := *inv
	dated.Step = completeStepAt(p, inv.Time)
	if len(inv.Allocated) > 0 {
		dated.Step = completeStepAt(p, inv.Allocated[0].Time)
	}
	return &dated
}
