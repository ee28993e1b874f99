package books

import "github.com/memphase/memphase/record"

// A Kind is a kind of memory that CUDA hands out.
type Kind int

// The kinds.
const (
	DeviceMemory Kind = iota
	ManagedMemory
	PinnedMemory
	// RegisteredMemory was the process's own before it was pinned.
	RegisteredMemory
	// ImportedMemory belongs to another process.
	ImportedMemory
)

type deviceBook struct {
	ranges rangeTable[*deviceBlock]
	// handles holds the virtual memory API's pages, until they are released.
	handles map[uint64]*deviceBlock
	cacheBook
}

// A deviceBlock is one allocation. Its pages go once no handle and no mapping is left.
type deviceBlock struct {
	kind   Kind
	onHost bool
	size   int64
	device int
	stack  *record.Stack
	// entries are all that is booked for it.
	entries           []*Entry
	handles, mappings int
	// segment is set if it belongs to PyTorch's allocator.
	segment bool
	// loans are what registered memory has taken out of the layers of its mappings.
	loans []loan
}

type loan struct {
	from   *mapping
	origin record.Origin
	bytes  int64
}

func (a *Account) newBlock(kind Kind, size uint64, device int, stack *record.Stack) *deviceBlock {
	b := &deviceBlock{kind: kind, onHost: kind == PinnedMemory || kind == RegisteredMemory, size: int64(size), device: device, stack: stack}
	switch kind {
	case PinnedMemory, RegisteredMemory:
		b.device = record.NoDevice
		a.bookBlock(b, record.Pinned)
	case ImportedMemory:
		a.bookBlock(b, record.Imported)
	case ManagedMemory:
		a.bookBlock(b, record.Managed)
		fallthrough
	case DeviceMemory:
		a.bookBlock(b, record.CUDADriver)
	}
	return b
}

func (a *Account) bookBlock(b *deviceBlock, layer record.Layer) {
	b.entries = append(b.entries, a.book(record.Origin{Pool: record.Pool{Layer: layer, Device: b.device}, Stack: b.stack}, b.size, 1))
}

// Acquire books a call that has given an address to some memory.
func (a *Account) Acquire(kind Kind, r Range, device int, stack *record.Stack) {
	b := a.newBlock(kind, r.Size, device, stack)
	if kind == RegisteredMemory {
		// For as long as it is pinned, it is not in the layer of its mapping.
		for _, p := range a.mappings.overlapping(r) {
			if p.of.birth != nil {
				b.loans = append(b.loans, loan{p.of, p.of.birth.Origin, int64(p.overlap(r))})
				a.book(p.of.birth.Origin, -int64(p.overlap(r)), 0)
			}
		}
	}
	// An import of unknown size still needs an address to be closed by.
	a.place(Range{r.Start, max(r.Size, 1)}, b)
}

// recallLoans returns the part of a piece that is unmapped while it is registered,
// and so is out of its layer already.
func (a *Account) recallLoans(p piece[*mapping]) (bytes int64) {
	for _, pinned := range a.device.ranges.overlapping(p.Range) {
		due := int64(pinned.overlap(p.Range))
		for i := range pinned.of.loans {
			if l := &pinned.of.loans[i]; l.from == p.of {
				n := min(due, l.bytes)
				l.bytes, due, bytes = l.bytes-n, due-n, bytes+n
			}
		}
	}
	return bytes
}

func (a *Account) place(r Range, b *deviceBlock) {
	b.mappings++
	// What was there went in a way that is not probed, such as a reset of the device.
	for old := a.device.ranges.overlapping(r); len(old) > 0; old = a.device.ranges.overlapping(r) {
		a.Withdraw(old[0].Range, false)
	}
	a.device.ranges.add(r, b)
}

// Free books the release of the memory that starts at an address. If that is
// older than the books, layer is where it would have been. busy is set if live
// tensors lie in it.
func (a *Account) Free(address uint64, layer record.Layer, busy bool) {
	switch p, ok := a.device.ranges.at(address); {
	case ok && p.Start == address:
		a.Withdraw(p.Range, busy)
	case !ok:
		a.unknownRelease(layer)
	}
}

// Withdraw books the unmapping of device memory.
func (a *Account) Withdraw(r Range, busy bool) {
	pieces := a.device.ranges.cut(r)
	if older := gaps(r, pieces); older != nil && a.findDropped(r) < 0 {
		a.unknownRelease(record.CUDADriver)
		for _, r := range older {
			a.presumeRelease(int64(r.Size))
		}
	}
	for _, p := range pieces {
		if p.of.segment {
			a.dropSegment(p.Range, p.of.device, busy)
		}
		p.of.mappings--
		a.settleBlock(p.of)
	}
}

func (a *Account) unknownRelease(layer record.Layer) {
	a.book(origin(layer, nil), 0, -1)
	if layer == record.CUDADriver {
		a.suspectRelease()
	}
}

func (a *Account) settleBlock(b *deviceBlock) {
	if b.handles > 0 || b.mappings > 0 {
		return
	}
	for _, e := range b.entries {
		a.book(e.Origin, -e.Bytes, -e.Blocks)
	}
	for _, l := range b.loans {
		a.book(l.origin, l.bytes, 0)
	}
	b.entries, b.loans = nil, nil
}

// CreateHandle books pages that have no address yet. An import has no size yet either.
func (a *Account) CreateHandle(kind Kind, handle, size uint64, device int, stack *record.Stack) {
	if a.device.handles == nil {
		a.device.handles = make(map[uint64]*deviceBlock)
	}
	if old := a.device.handles[handle]; old != nil {
		// Its release was not seen.
		old.handles = 0
		a.settleBlock(old)
	}
	b := a.newBlock(kind, size, device, stack)
	b.handles, a.device.handles[handle] = 1, b
}

// RetainHandle notes another reference to the pages at an address.
func (a *Account) RetainHandle(handle, address uint64) {
	if p, ok := a.device.ranges.at(address); ok && a.device.handles != nil {
		p.of.handles++
		a.device.handles[handle] = p.of
	}
}

// ReleaseHandle drops a reference to pages.
func (a *Account) ReleaseHandle(handle uint64) {
	b := a.device.handles[handle]
	if b == nil {
		return
	}
	if b.handles--; b.handles == 0 {
		delete(a.device.handles, handle)
	}
	a.settleBlock(b)
}

// MapHandle gives pages an address.
func (a *Account) MapHandle(r Range, handle uint64) {
	if r.Size == 0 {
		return
	}
	b := a.device.handles[handle]
	if b == nil {
		// The pages are older than the books.
		b = &deviceBlock{kind: ImportedMemory, size: int64(r.Size)}
	}
	if b.size == 0 {
		b.size = int64(r.Size)
		b.entries = append(b.entries, a.book(b.entries[0].Origin, b.size, 0))
	}
	a.place(r, b)
	a.restoreSegment(r, b)
}

// OnDevice returns the bytes that the process has on each GPU, as far as the
// calls that were seen can tell. ok is unset until PyTorch has said what it has
// just released.
func (a *Account) OnDevice() (bytes map[int]int64, ok bool) {
	bytes = make(map[int]int64)
	for pool, level := range a.levels {
		switch pool.Layer {
		case record.CUDACache, record.CUDADriver:
			bytes[pool.Device] += level
		case record.Unmapped, record.Managed:
			bytes[pool.Device] -= level
		default:
		}
	}
	if bytes[record.NoDevice] == 0 {
		delete(bytes, record.NoDevice)
	}
	return bytes, a.device.suspect == nil || a.device.suspect.taken
}
