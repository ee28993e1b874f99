package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// A Holder is what keeps some memory alive.
type Holder struct {
	record.Holder
	// Common is set if the path is only what several holders have in common.
	Common bool
	Role   record.Role
	// Blocks counts the blocks that it keeps, or the entries of containers of small objects.
	Blocks int64
	// Types are the commonest types of the small objects in such containers.
	Types []string
	// Container is the index of the link in Path that says most: the outermost
	// container that has grown, or else the longest. It is -1 if there is none.
	Container int
	// NewEntries is the container's growth between the two searches of an inventory.
	NewEntries int64
	// EntriesPerStep is the container's growth in a finding, or zero if that is not known. Approximate
	// is set if it rests on the times of searches, which come at any point of a step.
	EntriesPerStep float64
	Approximate    bool

	// InStep is set if no reference leads from the container to the memory, which only grows as the container does. Rivals
	// counts the other containers of which the same is true.
	InStep bool
	Rivals int

	// Reason says why a finding's holder is of unknown kind. Message is the search's own, for SearchFailed.
	Reason  Reason
	Message string
	// Recorded is the whole description, if it came from the digest of an earlier version.
	Recorded string
}

// HiddenRemedy returns how to let go of what a notebook or a prompt keeps by itself, or "" for any other holder.
func HiddenRemedy(h *record.Holder) Remedy {
	switch {
	case h.IsCellOutput():
		return ResetOutputs
	case h.InLastTraceback():
		return ClearTraceback
	}
	return ""
}

// A Reason says why searches found no holder.
type Reason string

// The reasons.
const (
	SearchFailed     Reason = "search-failed"
	SearchPending    Reason = "search-pending"
	TracingEnded     Reason = "tracing-ended"
	ProcessEnded     Reason = "process-ended"
	NoContainerGrew  Reason = "no-container-grew"
	BlockMoved       Reason = "block-moved"
	NoObjectHoldsAll Reason = "no-object"
)

// An Inventory says who held a process's memory at one time, leaking or not.
type Inventory struct {
	Time time.Time
	// Step is the one that was under way, or zero if the process was not traced.
	Step int64
	// Since is the time of the search that growth is measured from, or zero.
	Since time.Time
	// Objects, Took and Note are copied from the search.
	Objects int64
	Took    time.Duration
	Note    string
	// Allocated has the GPUs whose allocator was read. The items of such a pool are of that moment, and
	// add up to it, less the Foreign ones.
	Allocated []record.Allocated
	// Roles sums up the tensors. Items are the largest holders, and the holders that grew.
	Roles []RoleSum
	Items []Item
	// Tensors is copied from the search.
	Tensors []record.TensorGroup
}

// A RoleSum is all the tensors of one pool and role.
type RoleSum struct {
	Pool          record.Pool
	Role          record.Role
	Bytes, Blocks int64
}

// An Item is the memory of one pool and role that has the same holder.
type Item struct {
	Holder Holder
	RoleSum
	// New is set if the earlier search lacked this holder. Its memory may have had another, so Growth is unknown.
	New    bool
	Growth int64
	// Unseen is the part whose birth was not seen, such as memory from before the attach.
	Unseen int64
	// Rest is set for all that is allocated in a pool and in none of its other items. Foreign is as in [record.Part].
	Rest, Foreign bool
}

// Largest returns up to n items, in order, and then the rests, which take in what is left out of their pools.
// Items under least bytes are left out unless they grew.
func (inv *Inventory) Largest(n int, least int64) []Item {
	var items, rests, left []Item
	for _, item := range inv.Items {
		switch {
		case item.Rest:
			rests = append(rests, item)
		case item.Bytes < least && item.Growth <= 0:
			left = append(left, item)
		default:
			items = append(items, item)
		}
	}
	if len(items) > n {
		// A third of the places go to items that grew, however small they are.
		slices.SortStableFunc(items[n-n/3:], func(a, b Item) int { return cmp.Compare(max(b.Growth, 0), max(a.Growth, 0)) })
		items, left = items[:n], append(left, items[n:]...)
		slices.SortStableFunc(items, func(a, b Item) int { return cmp.Compare(b.Bytes, a.Bytes) })
	}
	for _, item := range left {
		if i := slices.IndexFunc(rests, func(rest Item) bool { return rest.Pool == item.Pool }); i >= 0 && !item.Foreign {
			rest := &rests[i]
			if rest.Bytes += item.Bytes; rest.Blocks != record.Unknown {
				rest.Blocks += item.Blocks
			}
			rest.Growth, rest.Unseen = rest.Growth+item.Growth, rest.Unseen+item.Unseen
		}
	}
	return append(items, rests...)
}
