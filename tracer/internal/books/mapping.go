package books

import (
	"time"

	"github.com/memphase/memphase/record"
)

// A mapping is the result of one mmap.
type mapping struct {
	// remaining is the size of all its pieces.
	remaining uint64
	// birth is nil if its bytes are not in the mmap layer.
	birth *Entry
	// segment is set if it maps shared memory.
	segment *segment
}

// lateUnmap is how long a displaced mapping waits for its munmap.
const lateUnmap = uint64(time.Second)

// Map books a mapping of anonymous memory. If fixed, it replaces what was there.
func (a *Account) Map(r Range, fixed bool, stack *record.Stack) {
	m := a.insert(r, fixed)
	m.birth = a.book(origin(record.Mmap, stack), int64(r.Size), 1)
}

// MapUncounted notes a mapping of a file, or one that only reserves addresses.
func (a *Account) MapUncounted(r Range, fixed bool) {
	a.insert(r, fixed)
}

// ClaimForTensor takes the mapping at an address out of the mmap layer.
func (a *Account) ClaimForTensor(address uint64) {
	i := a.mappings.firstBelow(address + 1)
	if i == len(a.mappings) {
		return
	}
	if p := a.mappings[i]; p.Start == address && p.birth != nil && int64(p.remaining) == p.birth.Bytes {
		a.strike(p.birth)
		p.birth = nil
	}
}

// Unmap books the end of whatever is mapped in a range.
func (a *Account) Unmap(r Range) {
	a.release(a.remove(r))
}

// Remap books an mremap. The mapping is born again, for the line that grows a
// buffer is the one to blame.
func (a *Account) Remap(from, to Range, fixed bool, stack *record.Stack) {
	pieces := a.remove(from)
	switch {
	case len(pieces) == 0 || pieces[0].birth != nil:
		a.release(pieces)
		a.Map(to, fixed, stack)
	case pieces[0].segment != nil:
		a.mapSegment(pieces[0].segment, to, fixed, stack)
		a.release(pieces)
	default:
		a.release(pieces)
		a.MapUncounted(to, fixed)
	}
}

func (a *Account) insert(r Range, fixed bool) *mapping {
	old := a.mappings.cut(r)
	if fixed {
		a.release(old)
	} else {
		// Calls are seen as they return, so one thread's mmap can overtake the
		// munmap in another that made room for it.
		for _, p := range old {
			a.release(a.displaced.cut(p.Range))
			a.displaced.add(p)
			a.displacedAt = a.now.Time
		}
	}
	m := &mapping{remaining: r.Size}
	a.mappings.add(piece{r, m})
	return m
}

// remove takes the pieces in a range out of the tables, displaced ones first.
func (a *Account) remove(r Range) []piece {
	if len(a.displaced) > 0 && a.now.Time > a.displacedAt+lateUnmap {
		a.release(a.displaced)
		a.displaced = nil
	}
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

func (a *Account) release(pieces []piece) {
	for _, p := range pieces {
		p.remaining -= p.Size
		var blocks int64
		if p.remaining == 0 {
			blocks = -1
		}
		switch {
		case p.birth != nil:
			a.book(p.birth.Origin, -int64(p.Size), blocks)
		case p.segment != nil && p.remaining == 0:
			p.segment.unmapped(p.mapping, a.now.Time)
		}
	}
}

// Close lets go of the shared memory of a process that has ended.
func (a *Account) Close(now uint64) {
	a.closed, a.now.Time = true, now
	for _, table := range []rangeTable{a.mappings, a.displaced} {
		for _, p := range table {
			if p.segment != nil {
				p.segment.unmapped(p.mapping, a.now.Time)
			}
		}
	}
	a.mappings, a.displaced, a.device = nil, nil, deviceBook{}
}
