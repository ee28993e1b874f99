// Package attribution gives stacks to the blocks of PyTorch's CUDA allocator while tensors have no probes.
//
// It compares lists of blocks. A block that is in each list, at the same address and with the same size,
// keeps the stack that it had. A new block gets an inferred one, or none if the evidence is split.
package attribution

import (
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

// A Table has the blocks of one GPU, as of the last list. Its zero value is ready.
type Table struct {
	blocks map[uint64]entry
	// listed is set once there has been a list. The blocks of the first may be of any age.
	listed bool
	// segments have come from the driver since the last list.
	segments []segment
	sizes    sizeHints
	// Keepers, unless it is nil, returns what [Profile.Keepers] has for the line of an inferred stack.
	Keepers func(stack uint32) []uint32
}

type entry struct {
	Block
	// stored is set if the Store has the block, and recent if the block was absent from an earlier list.
	stored, recent bool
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
	if t.blocks == nil {
		t.blocks = make(map[uint64]entry)
	}
	for address, e := range t.blocks {
		if e.stored {
			delete(t.blocks, address)
		}
	}
	var kept []SizeCount
	for _, b := range stored {
		t.blocks[b.Address] = entry{Block: b, stored: true}
		if b.HasStack() && b.Stack&inferred == 0 && steady(b.Birth) {
			kept = append(kept, SizeCount{b.Size, b.Stack, 1})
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

// A List has the allocated blocks of a GPU, by address.
type List struct {
	Blocks []caching.Block
	// Time is when the read began, and Interval the process's latest.
	Time     uint64
	Interval uint32
}

// Update drops from a Store the blocks that a list lacks, and adds those that it is the second list to have.
// Most blocks come and go between two lists, and are never stored.
func (t *Table) Update(list List, store Store) {
	fresh := t.bySegment(list.Blocks)
	next := make(map[uint64]entry, len(list.Blocks))
	var lasting []uint64
	for i, b := range list.Blocks {
		e, known := t.find(&b)
		if !known {
			e = entry{Block: Block{b.Address, b.Size, Birth{Interval: list.Interval}}, recent: t.listed}
		}
		if birth, ok := fresh[i]; ok && !e.stored {
			e.Birth = birth
		}
		if next[b.Address] = e; known && !e.stored {
			lasting = append(lasting, b.Address)
		}
	}
	for address, e := range t.blocks {
		if e.stored && !next[address].stored {
			store.Drop(e.Block)
		}
	}
	for _, address := range lasting {
		e := next[address]
		if e.Birth = t.birthOfLasting(&e); e.HasStack() {
			e.stored = store.Add(e.Block)
			next[address] = e
		}
	}
	t.blocks, t.listed = next, true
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

func (t *Table) birthOfLasting(e *entry) Birth {
	if e.HasStack() || !e.recent {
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

// A Request is an allocation that has failed.
type Request struct {
	Size int64
	Birth
}

// Explain completes the births of a list's blocks, given those that the Store knows. Blocks that are
// new get the interval of failed, whose size and stack are zero if no request has failed.
func (t *Table) Explain(blocks []caching.Block, births []Birth, failed Request) {
	fresh := t.bySegment(blocks)
	// What has just needed the driver says most about other new blocks of the same size.
	latest := make(map[int64]uint32)
	for i := range blocks {
		if birth, ok := fresh[i]; ok {
			latest[blocks[i].Size] = birth.Stack
		}
	}
	if _, ok := latest[failed.Size]; !ok && failed.HasStack() {
		latest[failed.Size] = failed.Stack | inferred
	}

	for i := range blocks {
		b := &blocks[i]
		birth, isFresh := fresh[i]
		e, known := t.find(b)
		switch {
		// The Store's entry may be of an earlier block, if the segment was given back and got again.
		case isFresh && int32(birth.Interval-births[i].Interval) > 0, isFresh && births[i].Stack == 0:
			births[i] = birth
		case b.State != caching.Allocated || births[i].Stack != 0:
		case known && !e.stored:
			births[i] = t.birthOfLasting(&e)
		case latest[b.Size] != 0 && t.listed:
			births[i] = Birth{latest[b.Size], failed.Interval}
		case t.listed:
			births[i] = Birth{t.sizes.ofNew(b.Size), failed.Interval}
		}
	}
	t.shareOut(blocks, births, func(i int) bool { return latest[blocks[i].Size] != 0 && births[i].Stack&inferred != 0 })
}

// shareOut deals some blocks, whose stacks are from the driver's calls, in turn to the lines that keep blocks of their size.
func (t *Table) shareOut(blocks []caching.Block, births []Birth, wanted func(index int) bool) {
	dealt := make(map[int64]int)
	for i, b := range blocks {
		if t.Keepers == nil || !wanted(i) {
			continue
		}
		if keepers := t.Keepers(births[i].Stack); keepers != nil {
			births[i].Stack = keepers[dealt[b.Size]%len(keepers)]
			dealt[b.Size]++
		}
	}
}

// Commit adds to a Store the blocks that Explain has given stacks, so that a search for their holders finds those.
// The next list drops the ones that are gone.
func (t *Table) Commit(blocks []caching.Block, births []Birth, store Store) {
	for i, b := range blocks {
		e, known := t.find(&b)
		if b.State != caching.Allocated || births[i].Stack&inferred == 0 || known && e.stored && e.Birth == births[i] {
			continue
		}
		if e.stored {
			store.Drop(e.Block)
		}
		block := Block{b.Address, b.Size, births[i]}
		t.blocks[b.Address] = entry{Block: block, stored: store.Add(block), recent: true}
	}
}
