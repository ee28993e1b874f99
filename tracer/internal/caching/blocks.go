package caching

import (
	"cmp"
	"errors"
	"slices"
	"time"
)

// A State says what a block is used for.
type State uint8

// The states.
const (
	Free State = iota
	Allocated
	// Waiting has been freed, but another stream may still use it.
	Waiting
)

// A Block is a piece of one of the allocator's segments.
type Block struct {
	Address uint64
	// Requested is what was asked for, before it was rounded up to Size.
	Size, Requested int64
	Stream          uint64
	State           State
	// First is set if the block starts a segment. An expandable segment starts anew after each unmapped part, which this does not show.
	First bool
	// Private is set for a block of a private pool, such as a CUDA graph's, which no other allocation can use.
	Private bool
}

// End returns the first address past the block.
func (b *Block) End() uint64 { return b.Address + uint64(b.Size) }

// The words of a block, from its size on.
const (
	blockSize = iota
	blockRequested
	blockPool
	blockAddress
	// The low byte is `allocated`, and the next `mapped`.
	blockFlags
	blockPrevious
	blockNext
	blockWords
)

// blockStream is the offset of the stream, which follows the device's index.
const blockStream = 8

// blockAt reads the block at an address, which belongs to a GPU's allocator. Its state is Allocated or Free.
// ok is unset if it is no block, or its pages are not mapped.
func (a *Allocator) blockAt(device, at uint64) (b Block, ok bool) {
	// No GPU is this large, and sizes are multiples of sizeUnit however the job has them rounded.
	const largest, sizeUnit, isMapped = 1 << 46, 8, 1
	var w [blockWords]uint64
	if !a.words(at+a.BlockSize, w[:]) {
		return b, false
	}
	allocated, mapped := uint8(w[blockFlags]), uint8(w[blockFlags]>>8)
	b = Block{
		Address: w[blockAddress], Size: int64(w[blockSize]), Stream: a.word(at + blockStream),
		First: w[blockPrevious] == 0, Private: w[blockPool]-device >= a.ActiveSet,
	}
	if allocated == 1 {
		b.State, b.Requested = Allocated, int64(w[blockRequested])
	}
	sized := 0 < b.Size && b.Size < largest && b.Size%sizeUnit == 0 && 0 <= b.Requested && b.Requested <= b.Size
	return b, sized && allocated <= 1 && mapped == isMapped && b.Address != 0 && b.End() > b.Address && w[blockPool] != 0
}

// activePointers returns where the active blocks of a GPU's allocator are.
func (a *Allocator) activePointers(device uint64) ([]uint64, error) {
	const slotWords, slotsPerBlock = 2, 8
	table, ok := a.hashTableAt(device + a.ActiveSet)
	switch {
	case !ok:
		return nil, ErrDamaged
	// The table doubles when it is half full, or a chain grows long, and never shrinks.
	case table.count > MaxBlocks || table.slots > slotsPerBlock*MaxBlocks:
		return nil, ErrTooMany
	}
	var pointers []uint64
	if !a.eachEntry(table, slotWords, func(slot []uint64) { pointers = append(pointers, slot[1]) }) {
		return nil, ErrDamaged
	}
	a.memory.Forget()
	if now, _ := a.hashTableAt(device + a.ActiveSet); now.entries != table.entries {
		return nil, ErrChanged
	}
	return pointers, nil
}

// blocksAt reads blocks in the order of their pointers, so that each page is read once. It leaves out what is no block.
func (a *Allocator) blocksAt(device uint64, pointers []uint64) []Block {
	slices.Sort(pointers)
	pointers = slices.Compact(pointers)
	blocks := make([]Block, 0, len(pointers))
	for _, at := range pointers {
		if b, ok := a.blockAt(device, at); ok {
			blocks = append(blocks, b)
		}
	}
	return blocks
}

func byAddress(a, b Block) int { return cmp.Compare(a.Address, b.Address) }

func allocatedOf(blocks []Block) []Block {
	return slices.DeleteFunc(blocks, func(b Block) bool { return b.State != Allocated })
}

// Live returns, by address, the blocks of a GPU that were allocated all through the call, and any
// of those that were for a part of it. So it serves for a job that never holds still. The blocks
// add up to the counters, give or take what the job allocated and freed meanwhile.
func (a *Allocator) Live(device int) (blocks []Block, err error) {
	for range tries {
		if blocks, err = a.live(a.Devices[device]); !errors.Is(err, ErrChanged) {
			break
		}
	}
	return blocks, err
}

func (a *Allocator) live(device uint64) ([]Block, error) {
	before, soundBefore := a.counters(device)
	pointers, err := a.activePointers(device)
	if err == nil && a.blame(device, &before, nil) != nil {
		// Entries move to make room, and one may have crossed from the part still to read into the part read.
		a.awaitProgress(device)
		var again []uint64
		again, err = a.activePointers(device)
		pointers = append(pointers, again...)
	}
	if err != nil {
		return nil, a.blame(device, &before, err)
	}
	blocks := allocatedOf(a.blocksAt(device, pointers))
	slices.SortFunc(blocks, byAddress)
	blocks = slices.CompactFunc(blocks, func(a, b Block) bool { return a.Address == b.Address })

	excess := -before.Allocated.Current
	for _, b := range blocks {
		excess += b.Size
	}
	after, soundAfter := a.counters(device)
	moved, known := after.moved(&before)
	// A busy job can move more bytes than it has, so the blocks are counted too.
	lasting := before.Allocations.Current - (after.Allocations.Removed - before.Allocations.Removed)
	if !soundBefore || !soundAfter || !known || max(excess, -excess) > moved || int64(len(blocks)) < lasting {
		return nil, a.blame(device, &before, ErrDamaged)
	}
	return blocks, nil
}

// awaitProgress waits a little for a call of the allocator's to end. A thread that has lost its core in the middle of one
// may hold an entry that it is moving, which every read would then lack.
func (a *Allocator) awaitProgress(device uint64) {
	const pause, pauses = time.Millisecond, 50
	start, _ := a.counters(device)
	for range pauses {
		if now, _ := a.counters(device); now != start || !a.locked(device) {
			return
		}
		time.Sleep(pause)
	}
}

// blame returns ErrChanged if a GPU's allocator has not held still since some counters were read, and otherwise err.
func (a *Allocator) blame(device uint64, before *Counters, err error) error {
	if after, _ := a.counters(device); after != *before || a.locked(device) {
		return ErrChanged
	}
	return err
}

// A Snapshot is the allocator of one GPU at one instant.
type Snapshot struct {
	Counters
	// Blocks are ordered by address, and add up to the counters.
	Blocks []Block
}

// Snapshot returns all the blocks of a GPU, or ErrChanged if the job did not hold still for long enough.
func (a *Allocator) Snapshot(device int) (Snapshot, error) {
	at := a.Devices[device]
	before, sound := a.counters(at)
	if a.locked(at) {
		return Snapshot{}, ErrChanged
	}
	s, err := Snapshot{Counters: before}, ErrDamaged
	if sound {
		s.Blocks, err = a.allBlocks(at)
	}
	if err == nil && !s.addsUp() {
		err = ErrDamaged
	}
	if err := a.blame(at, &before, err); err != nil {
		return Snapshot{}, err
	}
	return s, nil
}

// activeBlocks returns the blocks that are allocated or waiting, in no order. It is right only if the job holds still.
func (a *Allocator) activeBlocks(device uint64) ([]Block, error) {
	active, err := a.activePointers(device)
	if err != nil {
		return nil, err
	}
	blocks := a.blocksAt(device, active)
	for i := range blocks {
		if blocks[i].State == Free {
			blocks[i].State = Waiting
		}
	}
	return blocks, nil
}

func (a *Allocator) allBlocks(device uint64) ([]Block, error) {
	blocks, err := a.activeBlocks(device)
	if err != nil {
		return nil, err
	}
	var free []uint64
	for _, header := range a.freeLists(device) {
		pointers, err := a.treeValues(header)
		if err != nil {
			return nil, err
		}
		if free = append(free, pointers...); len(free) > MaxBlocks {
			return nil, ErrTooMany
		}
	}
	blocks = append(blocks, a.blocksAt(device, free)...)
	slices.SortFunc(blocks, byAddress)
	return blocks, nil
}

func (s *Snapshot) addsUp() bool {
	var bytes [Waiting + 1]int64
	var end uint64
	for _, b := range s.Blocks {
		if b.Address < end {
			return false
		}
		bytes[b.State], end = bytes[b.State]+b.Size, b.End()
	}
	active := bytes[Allocated] + bytes[Waiting]
	return bytes[Allocated] == s.Allocated.Current && active == s.Active.Current && active+bytes[Free] == s.Reserved.Current
}
