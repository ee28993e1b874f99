package caching

import (
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// Map returns the segments and blocks of a GPU. Unlike [Allocator.Snapshot] it serves for a job that never holds
// still: the allocated blocks are then those of [Allocator.Live]. It returns ErrChanged if the segments have changed meanwhile.
func (a *Allocator) Map(device int) (record.GPUMap, error) {
	at := a.Devices[device]
	opening, err := a.soundCounters(at)
	if err != nil {
		return record.GPUMap{}, err
	}
	segments, err := a.segments(device, &opening)
	if err != nil {
		return record.GPUMap{}, err
	}
	blocks, exact, err := a.blocksInUse(device)
	if err != nil {
		return record.GPUMap{}, err
	}
	closing, err := a.soundCounters(at)
	if err != nil || reservedOf(&closing) != reservedOf(&opening) {
		return record.GPUMap{}, ErrChanged
	}
	m := record.GPUMap{
		Device: device, Time: time.Now(), Exact: exact && opening == closing,
		PeakAllocated: closing.Allocated.Peak, PeakReserved: closing.Reserved.Peak, Segments: filled(segments, blocks),
	}
	allocated, _ := m.Sum(record.BlockAllocated)
	waiting, _ := m.Sum(record.BlockWaiting)
	if m.Exact && (allocated != closing.Allocated.Current || allocated+waiting != closing.Active.Current) {
		return record.GPUMap{}, ErrDamaged
	}
	return m, nil
}

// soundCounters returns counters that agree with one another, though the job may be in a call of the allocator.
func (a *Allocator) soundCounters(device uint64) (c Counters, err error) {
	for range tries {
		var sound bool
		if c, sound = a.counters(device); sound {
			return c, nil
		}
	}
	return c, a.blame(device, &c, ErrDamaged)
}

// blocksInUse returns the allocated blocks by address. If the job holds still, they are exact, and the waiting ones are among them.
func (a *Allocator) blocksInUse(device int) (blocks []Block, exact bool, err error) {
	at := a.Devices[device]
	before, sound := a.counters(at)
	still := func() bool { return sound && a.blame(at, &before, nil) == nil }
	if still() {
		if blocks, err = a.activeBlocks(at); err == nil && still() {
			slices.SortFunc(blocks, byAddress)
			return blocks, true, nil
		}
	}
	blocks, err = a.Live(device)
	return blocks, false, err
}

// filled puts blocks that are in use into their segments. What lies between them is one free block, as the allocator
// merges free neighbours. Of two blocks that overlap, which have lived one after the other, the first is kept.
func filled(list []extent, blocks []Block) []record.Segment {
	segments := make([]record.Segment, len(list))
	for i, e := range list {
		s := record.Segment{Address: e.start, Size: int64(e.end - e.start), Stream: e.stream, Pool: e.id, Small: e.small, Expandable: !e.last}
		next := e.start
		freeUpTo := func(end uint64) {
			if next < end {
				s.Blocks = append(s.Blocks, record.Block{Address: next, Size: int64(end - next), State: record.BlockFree})
			}
		}
		for ; len(blocks) > 0 && blocks[0].Address < e.end; blocks = blocks[1:] {
			if b := &blocks[0]; b.Address >= next && b.End() <= e.end {
				freeUpTo(b.Address)
				s.Blocks = append(s.Blocks, record.Block{Address: b.Address, Size: b.Size, Requested: b.Requested, State: b.State.Recorded()})
				next = b.End()
			}
		}
		freeUpTo(e.end)
		segments[i] = s
	}
	return segments
}

// Recorded returns the state as a map has it.
func (s State) Recorded() record.BlockState {
	return [...]record.BlockState{Free: record.BlockFree, Allocated: record.BlockAllocated, Waiting: record.BlockWaiting}[s]
}
