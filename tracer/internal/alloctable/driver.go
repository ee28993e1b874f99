package alloctable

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

// A Driver is the part of a table that has the blocks of the CUDA driver.
type Driver struct {
	journal *journal
	cache   *Cache
	// mappings are the table's, whose bytes a block borrows while it pins them.
	mappings *rangeTable[*mapping]

	ranges rangeTable[*deviceBlock]
	// handles holds the virtual memory API's pages, until they are released.
	handles map[uint64]*deviceBlock
}

// A deviceBlock is one allocation. Its pages go once no handle and no mapping is left.
type deviceBlock struct {
	kind   Kind
	onHost bool
	size   int64
	device int
	stack  *record.Stack
	// entries are all that is recorded for it.
	entries           []*Entry
	handles, mappings int
	// segment is set if it belongs to PyTorch's allocator.
	segment bool
	// older is set if its pages were created before the table.
	older bool
	// loans are what registered memory has taken out of the layers of its mappings.
	loans []loan
}

type loan struct {
	from   *mapping
	origin record.Origin
	bytes  int64
}

func (d *Driver) newBlock(kind Kind, size uint64, device int, stack *record.Stack) *deviceBlock {
	b := &deviceBlock{kind: kind, onHost: kind == PinnedMemory || kind == RegisteredMemory, size: int64(size), device: device, stack: stack}
	switch kind {
	case PinnedMemory, RegisteredMemory:
		b.device = record.NoDevice
		b.addTo(d.journal, record.Pinned.On(b.device))
	case ImportedMemory:
		b.addTo(d.journal, record.Imported.On(b.device))
	case ManagedMemory:
		b.addTo(d.journal, record.Managed.On(b.device))
		fallthrough
	case DeviceMemory:
		b.addTo(d.journal, record.CUDADriver.On(b.device))
	}
	return b
}

func (b *deviceBlock) addTo(j *journal, pool record.Pool) {
	b.entries = append(b.entries, j.add(record.Origin{Pool: pool, Stack: b.stack}, b.size, 1))
}

// Acquire records a call that has given an address to some memory.
func (d *Driver) Acquire(kind Kind, r Range, device int, stack *record.Stack) {
	b := d.newBlock(kind, r.Size, device, stack)
	if kind == RegisteredMemory {
		// For as long as it is pinned, it is not in the layer of its mapping.
		for _, p := range d.mappings.overlapping(r) {
			if p.of.birth != nil {
				b.loans = append(b.loans, loan{p.of, p.of.birth.Origin, int64(p.overlap(r))})
				d.journal.add(p.of.birth.Origin, -int64(p.overlap(r)), 0)
			}
		}
	}
	d.cache.forgetPrivate(r)
	// An import of unknown size still needs an address to be closed by.
	d.place(Range{r.Start, max(r.Size, 1)}, b)
}

// recallLoans returns the part of a piece that is unmapped while it is registered,
// and so is out of its layer already.
func (d *Driver) recallLoans(p piece[*mapping]) (bytes int64) {
	for _, pinned := range d.ranges.overlapping(p.Range) {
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

func (d *Driver) place(r Range, b *deviceBlock) {
	b.mappings++
	// What was there went in a way that is not probed, such as a reset of the device.
	for old := d.ranges.overlapping(r); len(old) > 0; old = d.ranges.overlapping(r) {
		d.Withdraw(old[0].Range, false)
	}
	d.ranges.add(r, b)
}

// Free records the release of the memory that starts at an address. If that is
// older than the table, kind says what it would have been. busy is set if live
// tensors lie in it.
func (d *Driver) Free(address uint64, kind Kind, busy bool) {
	// An engine that sleeps keeps its addresses, so this is PyTorch's doing.
	if p, ok := d.cache.private.all.at(address); ok {
		d.cache.forgetPrivate(p.Range)
	}
	switch p, ok := d.ranges.at(address); {
	case ok && p.Start == address:
		d.Withdraw(p.Range, busy)
		d.cache.forgetFreed(p.Range)
	case !ok:
		d.unknownRelease(kind)
	}
}

// Withdraw records the unmapping of device memory.
func (d *Driver) Withdraw(r Range, busy bool) {
	pieces := d.ranges.cut(r)
	if d.cache.findDropped(r) < 0 {
		d.withdrawOlder(gaps(r, pieces))
	}
	for _, p := range pieces {
		switch device, private := d.cache.privateDevice(p.Range); {
		case p.of.segment:
			d.cache.dropSegment(p.Range, p.of.device, busy || private)
		case private && p.of.older && d.cache.findDropped(p.Range) < 0:
			d.cache.dropSegment(p.Range, device, true)
		}
		p.of.mappings--
		d.settleBlock(p.of)
	}
}

// withdrawOlder records one call's unmapping of ranges that are older than the table.
func (d *Driver) withdrawOlder(ranges []Range) {
	var unknown []Range
	for _, r := range ranges {
		if device, private := d.cache.privateDevice(r); private {
			d.cache.dropSegment(r, device, true)
		} else {
			unknown = append(unknown, r)
		}
	}
	if unknown != nil {
		d.unknownRelease(DeviceMemory)
	}
	for _, r := range unknown {
		d.cache.presumeRelease(int64(r.Size))
	}
}

func (d *Driver) unknownRelease(kind Kind) {
	pool := record.CUDADriver.On(record.NoDevice)
	switch kind {
	case PinnedMemory:
		pool = record.Pinned.OnHost()
	case ImportedMemory:
		pool = record.Imported.On(record.NoDevice)
	}
	d.journal.add(record.Origin{Pool: pool}, 0, -1)
	if kind == DeviceMemory {
		d.cache.suspectRelease()
	}
}

func (d *Driver) settleBlock(b *deviceBlock) {
	if b.handles > 0 || b.mappings > 0 {
		return
	}
	for _, e := range b.entries {
		d.journal.add(e.Origin, -e.Bytes, -e.Blocks)
	}
	for _, l := range b.loans {
		d.journal.add(l.origin, l.bytes, 0)
	}
	b.entries, b.loans = nil, nil
}

// CreateHandle records pages that have no address yet. An import has no size yet either.
func (d *Driver) CreateHandle(kind Kind, handle, size uint64, device int, stack *record.Stack) {
	if d.handles == nil {
		d.handles = make(map[uint64]*deviceBlock)
	}
	if old := d.handles[handle]; old != nil {
		// Its release was not seen.
		old.handles = 0
		d.settleBlock(old)
	}
	b := d.newBlock(kind, size, device, stack)
	b.handles, d.handles[handle] = 1, b
}

// RetainHandle notes another reference to the pages at an address.
func (d *Driver) RetainHandle(handle, address uint64) {
	if p, ok := d.ranges.at(address); ok && d.handles != nil {
		p.of.handles++
		d.handles[handle] = p.of
	}
}

// ReleaseHandle drops a reference to pages.
func (d *Driver) ReleaseHandle(handle uint64) {
	b := d.handles[handle]
	if b == nil {
		return
	}
	b.handles--
	if b.handles == 0 {
		delete(d.handles, handle)
	}
	d.settleBlock(b)
}

// MapHandle gives pages an address.
func (d *Driver) MapHandle(r Range, handle uint64) {
	if r.Size == 0 {
		return
	}
	b := d.handles[handle]
	if b == nil {
		b = &deviceBlock{kind: ImportedMemory, size: int64(r.Size), older: true}
	}
	if b.size == 0 {
		b.size = int64(r.Size)
		b.entries = append(b.entries, d.journal.add(b.entries[0].Origin, b.size, 0))
	}
	d.place(r, b)
	d.cache.restoreSegment(r, b)
}
