package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/memphase/memphase/record"
)

// An Inventory says who held a process's memory at one time, leaking or not.
type Inventory struct {
	Time time.Time
	// Step is the one that was under way, or zero if the process was not traced.
	Step int64
	// Since is the time of the search that growth is measured from, or zero.
	Since time.Time
	// Objects, Took and Note are those of the search.
	Objects int64
	Took    time.Duration
	Note    string
	// Roles sums up the tensors. Items are the largest holders, and those that grew.
	Roles []RoleSum
	Items []Item
}

// A RoleSum is all the tensors of one pool and role.
type RoleSum struct {
	Pool          record.Pool
	Role          record.Role
	Bytes, Blocks int64
}

// An Item is the memory of one pool and role that has the same holder.
type Item struct {
	// Text can follow "held by". Path is the expression in it, if any.
	Text, Path string
	Hold       record.Hold
	RoleSum
	// New is set if the earlier search lacked this holder. Its memory may have had another, so Growth is unknown.
	New    bool
	Growth int64
	// Unseen is the part whose birth was not seen, such as that from before the attach.
	Unseen int64
}

// TakeInventory describes the last of some searches that has a result, or returns nil.
func TakeInventory(searches []record.Search) *Inventory {
	searches = slices.DeleteFunc(slices.Clone(searches), func(s record.Search) bool { return s.Failure != "" })
	if len(searches) == 0 {
		return nil
	}
	first, last := &searches[0], &searches[len(searches)-1]
	inv := &Inventory{Time: last.Time, Objects: last.Objects, Took: last.Took, Note: last.Note}
	inv.addBlocks(first, last)
	if first != last {
		inv.Since = first.Time
		inv.addHoards(searches[:len(searches)-1], last)
	}
	const most = 48
	slices.SortStableFunc(inv.Items, func(a, b Item) int { return cmp.Compare(b.Bytes, a.Bytes) })
	inv.Items = inv.Largest(most)
	return inv
}

// Largest returns up to n items, in order. A third of the places go to those that grew, however small they are.
func (inv *Inventory) Largest(n int) []Item {
	items := slices.Clone(inv.Items)
	if len(items) <= n {
		return items
	}
	slices.SortStableFunc(items[n-n/3:], func(a, b Item) int { return cmp.Compare(max(b.Growth, 0), max(a.Growth, 0)) })
	items = items[:n]
	slices.SortStableFunc(items, func(a, b Item) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return items
}

func (inv *Inventory) addHoards(earlier []record.Search, last *record.Search) {
	// Any job's caches and logs gain a few entries.
	const little = 64 << 10
	for _, k := range grownHoards(earlier, last) {
		if k.bytes >= little {
			sum := RoleSum{record.Pool{Layer: record.Python, Device: record.NoDevice}, record.OtherRole, k.size, k.blocks}
			inv.add(&k, k.was, Item{RoleSum: sum, Growth: k.bytes})
		}
	}
}

func (inv *Inventory) addBlocks(first, last *record.Search) {
	before := heldIn(first)
	for _, k := range heldIn(last) {
		item := Item{RoleSum: RoleSum{k.pool, k.role, k.bytes, k.blocks}, Unseen: k.unseen}
		earlier := k.sameAs(before)
		if item.New = earlier == nil; !item.New {
			item.Growth = k.bytes - earlier.bytes
		}
		inv.add(&k, earlier, item)

		if !k.pool.Layer.IsTensors() {
			continue
		}
		i := slices.IndexFunc(inv.Roles, func(r RoleSum) bool { return r.Pool == k.pool && r.Role == k.role })
		if i < 0 {
			i, inv.Roles = len(inv.Roles), append(inv.Roles, RoleSum{Pool: k.pool, Role: k.role})
		}
		inv.Roles[i].Bytes, inv.Roles[i].Blocks = inv.Roles[i].Bytes+k.bytes, inv.Roles[i].Blocks+k.blocks
	}
	order := []record.Role{record.Parameter, record.Gradient, record.OptimizerState, record.OtherRole}
	slices.SortFunc(inv.Roles, func(a, b RoleSum) int {
		return cmp.Or(a.Pool.Compare(b.Pool), cmp.Compare(slices.Index(order, a.Role), slices.Index(order, b.Role)))
	})
}

func (inv *Inventory) add(k, earlier *keeper, item Item) {
	item.Hold, item.Path = k.Kind, k.Expression()
	item.Text = k.describe(earlier, func(entries int64) string { return fmt.Sprint("+", humanize.Comma(entries)) })
	inv.Items = append(inv.Items, item)
}

func heldIn(s *record.Search) (keepers []keeper) {
	for _, h := range s.Holdings {
		// Samples come and go with a window. Mappings and the heap are mostly not Python's to hold.
		if h.Renewed || h.Pool.Layer == record.HeapSample || h.Kind == record.ByUnknown && !h.Pool.Layer.IsTensors() {
			continue
		}
		k := keeper{Holder: h.Holder, role: h.Role, pool: h.Pool, bytes: h.Bytes, blocks: h.Blocks}
		if i := slices.IndexFunc(h.Shares, func(s record.Share) bool { return s.Stack == nil }); i >= 0 {
			k.unseen = h.Shares[i].Bytes
		}
		keepers = append(keepers, k)
	}
	// A few attributes say more by their names.
	return foldSiblings(keepers, 2*alike)
}

// Inventory returns that of the latest search, or nil.
func (p *Process) Inventory() *Inventory {
	if p.concluded != nil {
		return p.concluded.Inventory
	}
	inv := TakeInventory(slices.DeleteFunc(slices.Clone(p.Searches), func(s record.Search) bool { return p.metExit(&s) }))
	if inv == nil {
		// A job that fails in its first steps has had only the search for lack of room.
		inv = TakeInventory(p.Searches)
	}
	if inv != nil {
		inv.Step = p.stepOf(inv.Time)
	}
	return inv
}
