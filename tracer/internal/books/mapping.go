package books

import (
	"time"

	"github.com/memphase/memphase/record"
)

// A Use says what a mapping is for.
type Use int

// The uses. Only the first three are booked in a layer.
const (
	Plain Use = iota
	// MallocBlock is one large block of glibc's.
	MallocBlock
	PythonArena
	// Other is a file, or an arena of glibc's, which a census can tell by itself.
	Other
	// Reservation has no pages yet, or belongs to the CUDA driver.
	Reservation
	// AllocatorPool belongs to a malloc that is not glibc's. Whoever makes that
	// grow need not be who fills it.
	AllocatorPool
	ThreadStack
	// Variables are a library's, which start as zeroes.
	Variables
	Tensor
	PageLocked
	// Prior was there before the attach or the fork.
	Prior
)

var layerOf = map[Use]record.Layer{Plain: record.Mmap, MallocBlock: record.Heap, PythonArena: record.Python}

// A mapping is the result of one mmap.
type mapping struct {
	use Use
	// remaining is the size of all its pieces.
	remaining uint64
	// birth is nil unless its bytes are booked as a mapping.
	birth *Entry
	// segment is set if it maps shared memory.
	segment *segment
	// interval is the one in which it was made.
	interval uint32
}

// lateUnmap is how long a displaced mapping waits for its munmap.
const lateUnmap = uint64(time.Second)

// Map books a mapping. If fixed, it replaces what was there.
func (a *Account) Map(r Range, fixed bool, use Use, stack *record.Stack) {
	m := a.insert(r, fixed, use)
	if layer, ok := layerOf[use]; ok {
		m.birth = a.book(origin(layer, stack), int64(r.Size), 1)
	}
}

// MapPrior notes a mapping that is older than the books.
func (a *Account) MapPrior(r Range) {
	a.prior.Set(r, Prior)
}

// Inherit notes the mappings of a process that this one was forked from.
func (a *Account) Inherit(parent *Account) {
	a.prior = parent.prior.Clone()
	for _, p := range parent.mappings {
		a.MapPrior(p.Range)
	}
}

// ClaimForTensor takes the mapping at an address out of its layer.
func (a *Account) ClaimForTensor(address uint64) {
	if p, ok := a.mappings.at(address); ok && p.Start == address && p.of.birth != nil && int64(p.of.remaining) == p.of.birth.Bytes {
		a.strike(p.of.birth)
		p.of.birth, p.of.use = nil, Tensor
	}
}

// Unmap books the end of whatever is mapped in a range.
func (a *Account) Unmap(r Range) {
	a.release(a.remove(r))
}

// Remap books an mremap. The mapping is born again, for the line that grows a
// buffer is the one to blame. use is for one that is older than the books.
func (a *Account) Remap(from, to Range, fixed bool, use Use, stack *record.Stack) {
	pieces := a.remove(from)
	if len(pieces) > 0 && pieces[0].of.segment != nil {
		a.mapSegment(pieces[0].of.segment, to, fixed, stack)
		a.release(pieces)
		return
	}
	if len(pieces) > 0 {
		use = pieces[0].of.use
	}
	a.release(pieces)
	a.Map(to, fixed, use, stack)
}

// A Region is a range whose use is known.
type Region struct {
	Range
	Use Use
}

// Regions lists what is mapped now. Of those that overlap, the earlier is right.
func (a *Account) Regions() []Region {
	var regions []Region
	for _, p := range a.device.ranges {
		if p.of.onHost {
			regions = append(regions, Region{p.Range, PageLocked})
		}
	}
	for _, p := range a.mappings {
		regions = append(regions, Region{p.Range, p.of.use})
	}
	for _, p := range a.prior.table {
		regions = append(regions, Region{p.Range, p.of})
	}
	return regions
}

func (a *Account) insert(r Range, fixed bool, use Use) *mapping {
	a.prior.table.cut(r)
	old := a.mappings.cut(r)
	if fixed {
		a.release(old)
	} else {
		// Calls are seen as they return, so one thread's mmap can overtake the
		// munmap in another that made room for it.
		for _, p := range old {
			a.release(a.displaced.cut(p.Range))
			a.displaced.add(p.Range, p.of)
			a.displacedAt = a.now.Time
		}
	}
	m := &mapping{use: use, remaining: r.Size, interval: a.now.Interval}
	a.mappings.add(r, m)
	return m
}

// remove takes the pieces in a range out of the tables, displaced ones first.
func (a *Account) remove(r Range) []piece[*mapping] {
	if len(a.displaced) > 0 && a.now.Time > a.displacedAt+lateUnmap {
		a.release(a.displaced)
		a.displaced = nil
	}
	a.prior.table.cut(r)
	pieces := a.displaced.cut(r)
	for _, rest := range gaps(r, pieces) {
		pieces = append(pieces, a.mappings.cut(rest)...)
	}
	if len(pieces) == 0 && r.Size > 0 {
		// Its bytes were never booked, so only the fact counts.
		a.book(origin(record.Mmap, nil), 0, -1)
	}
	return pieces
}

func (a *Account) release(pieces []piece[*mapping]) {
	for _, p := range pieces {
		m := p.of
		m.remaining -= p.Size
		var blocks int64
		if m.remaining == 0 {
			blocks = -1
		}
		switch {
		case m.birth != nil:
			a.book(m.birth.Origin, a.recallLoans(p)-int64(p.Size), blocks)
		case m.segment != nil && m.remaining == 0:
			m.segment.unmapped(m, a.now.Time)
		}
	}
}

// Close lets go of the shared memory of a process that has ended.
func (a *Account) Close(now uint64) {
	a.closed, a.now.Time = true, now
	for _, table := range []rangeTable[*mapping]{a.mappings, a.displaced} {
		for _, p := range table {
			if p.of.segment != nil {
				p.of.segment.unmapped(p.of, a.now.Time)
			}
		}
	}
	for descriptor := range a.descriptors {
		a.CloseDescriptor(descriptor)
	}
	a.mappings, a.displaced, a.prior, a.device = nil, nil, Atlas[Use]{}, deviceBook{}
}
