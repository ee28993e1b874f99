// Package attribution gives stacks to tensors while they have no probes.
//
// It compares lists of blocks. A block that is in each list, at the same address and with the same size,
// keeps the stack that it had. A new block gets an inferred one, or none if the evidence is split.
//
// The clues for a new block are, strongest first:
//
//  1. It has been in two lists, and a window has seen a line pile up blocks of its size.
//  2. It is the block for which the driver was called, or malloc made a mapping. Those calls are always probed.
//  3. At a failure or a peak, it has the size of such a block, or of the request that failed.
//  4. One stack made most blocks of its size in the last window, or one of its size needed the driver in this pause.
//  5. It has become long-lived just as a line's long-lived blocks died, as when a buffer is made anew at another size.
//  6. At a failure or a peak, a line's usual size comes to its size, when scaled as a block of the third clue is.
//
// A request of a backward pass is no clue for the blocks that the forward pass's lines explain at some scale.
package attribution

import (
	"maps"
	"slices"
	"sort"

	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/caching"
)

// A Birth says where and when a block was allocated, in the kernel's ids.
type Birth struct {
	// Stack is zero if it is not known. An inferred one has the kernel's bit for that.
	Stack uint32
	// Interval is the one in which the block was allocated, or else first listed.
	Interval uint32
}

// HasStack reports whether the birth has a stack, seen or inferred.
func (b Birth) HasStack() bool { return b.Stack >= uint32(bpf.KernelSpecialStackSTACK_FIRST) }

const inferred = uint32(bpf.KernelSpecialStackSTACK_INFERRED)

// A Block is an allocated block.
type Block struct {
	Address uint64
	Size    int64
	Birth
}

// A Store is the kernel's table of live tensors.
type Store interface {
	// Add reports whether the block was taken.
	Add(Block) bool
	Drop(Block)
}

// A Table has the blocks of one GPU or of the host, as of the last list. Its zero value is ready.
type Table struct {
	// StoresUnlined has the Store take new blocks that get no stack too. That is for the host, whose level is the sum of the Store.
	StoresUnlined bool

	blocks map[uint64]entry
	// listed is set once there has been a list. The blocks of the first may be of any age.
	listed bool
	// lists counts those of pauses, and deaths has the latest.
	lists  int
	deaths []death
	// segments have come from the driver since the last list.
	segments []segment
	sizes    sizeHints
	// LineOf, unless it is nil, returns what [Profile.Lines] has for the line of an inferred stack.
	LineOf func(stack uint32) Line
}

type entry struct {
	Block
	// stored is set if the Store has the block, and recent if the block was absent from an earlier list.
	stored, recent bool
	// lists counts the lists of pauses that have had the block.
	lists int
	// missed is set if the last list, which was partial, lacked the block.
	missed bool
}

type segment struct {
	start uint64
	size  int64
	time  uint64
	Birth
}

// Pause takes the blocks that the Store has as a pause begins, and what the probes have learnt about sizes.
// steady tells the births from the job's loop apart from those of its set-up.
func (t *Table) Pause(stored []Block, freed []SizeCount, steady func(Birth) bool) {
	earlier := maps.Clone(t.blocks)
	if t.blocks == nil {
		t.blocks = make(map[uint64]entry)
	}
	maps.DeleteFunc(t.blocks, func(_ uint64, e entry) bool { return e.stored })
	var kept []Block
	for _, b := range stored {
		e := entry{Block: b, stored: true, recent: b.Stack == 0 || b.Stack&inferred != 0}
		if earlier[b.Address].Block == b {
			e.lists = earlier[b.Address].lists
		}
		t.blocks[b.Address] = e
		if b.HasStack() && b.Stack&inferred == 0 && steady(b.Birth) {
			kept = append(kept, b)
		}
	}
	t.sizes.learn(kept, freed)
}

// AddSegment notes memory that the allocator has got from the driver at some time, for a block that it is about to make.
func (t *Table) AddSegment(start uint64, size int64, time uint64, birth Birth) {
	// So many of the smallest segments, of 2 MiB, would fill any GPU.
	const most = 1 << 16
	if birth.HasStack() {
		birth.Stack |= inferred
		t.segments = append(t.segments[max(0, len(t.segments)-most):], segment{start, size, time, birth})
	}
}

// A List has the allocated blocks, by address.
type List struct {
	Blocks []caching.Block
	// Time is when the read began, and Interval the process's latest.
	Time     uint64
	Interval uint32
	// Partial is set if it may lack blocks that are live.
	Partial bool
	// InPause is set if the probes are still off, so that the Store takes blocks.
	InPause bool
}

// Update drops from a Store the blocks that a list lacks, and adds those that it is the second list to have.
// Most blocks come and go between two lists, and are never stored.
func (t *Table) Update(list List, store Store) {
	fresh := t.bySegment(list.Blocks)
	next := make(map[uint64]entry, len(list.Blocks))
	var lasting []uint64
	inPause := 0
	if list.InPause {
		inPause = 1
	}
	t.lists += inPause
	for i, b := range list.Blocks {
		e, known := t.find(&b)
		if !known {
			e = entry{Block: Block{b.Address, b.Size, Birth{Interval: list.Interval}}, recent: t.listed}
		}
		if birth, ok := fresh[i]; ok && !e.stored {
			e.Birth = birth
		}
		e.missed, e.lists = false, e.lists+inPause
		// A block of a size that piles up will last, and the host's lists are seconds apart.
		lasts := known || t.StoresUnlined && e.recent && t.sizes.piling[e.Size] != 0
		if next[b.Address] = e; lasts && list.InPause && (e.recent || !e.stored) {
			lasting = append(lasting, b.Address)
		}
	}
	for address, e := range t.blocks {
		switch now, listed := next[address]; {
		case !listed && list.Partial && !e.missed:
			e.missed = true
			next[address] = e
		case e.stored && !now.stored:
			store.Drop(e.Block)
			if e.lists >= longLived && e.HasStack() {
				t.deaths = append(t.deaths, death{e.Stack, t.lists})
			}
		}
	}
	for _, address := range lasting {
		e := next[address]
		next[address] = t.enter(e, t.birthOfLasting(&e), store)
	}
	if t.blocks, t.listed = next, true; list.InPause {
		t.findSuccessors(store)
	}
	t.segments = slices.DeleteFunc(t.segments, func(s segment) bool { return s.time < list.Time })
}

// Abandon drops all blocks from a Store, as they can no longer be listed.
func (t *Table) Abandon(store Store) {
	t.Update(List{}, store)
	t.listed = false
}

func (t *Table) find(b *caching.Block) (entry, bool) {
	e, ok := t.blocks[b.Address]
	return e, ok && e.Size == b.Size
}

// enter has the Store take a block that has been in two lists, under the best birth that is known for it by now.
func (t *Table) enter(e entry, birth Birth, store Store) entry {
	if e.stored && birth == e.Birth {
		return e
	}
	if e.stored {
		store.Drop(e.Block)
	}
	e.Birth = birth
	e.stored = (e.HasStack() || t.StoresUnlined && e.recent) && store.Add(e.Block)
	return e
}

func (t *Table) birthOfLasting(e *entry) Birth {
	switch piling := t.sizes.piling[e.Size]; {
	case !e.recent:
		return e.Birth
	// The line that called the driver may have made a temporary, whose place this block has taken.
	case piling != 0:
		return Birth{piling, e.Interval}
	case e.HasStack():
		return e.Birth
	}
	return Birth{t.sizes.ofLasting(e.Size), e.Interval}
}

// bySegment returns the births of the blocks for which the allocator asked the driver, by their
// indexes. Such a block holds the first byte of what the driver gave. It also learns their sizes.
func (t *Table) bySegment(blocks []caching.Block) map[int]Birth {
	// The allocator asks for at most this much more than it needs.
	const mostSpare = 20 << 20
	births := make(map[int]Birth)
	for _, s := range t.segments {
		i := sort.Search(len(blocks), func(i int) bool { return blocks[i].End() > s.start })
		if i < len(blocks) && blocks[i].Address <= s.start && blocks[i].State == caching.Allocated && blocks[i].Size > s.size-mostSpare {
			births[i] = s.Birth
		}
	}
	for i := range blocks {
		if birth, ok := births[i]; ok {
			t.sizes.grew(blocks[i].Size, birth.Stack)
		}
	}
	return births
}
