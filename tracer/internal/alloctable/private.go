package alloctable

import (
	"slices"

	"github.com/memphase/memphase/record"
)

// privatePools has the addresses of PyTorch's private pools, with their GPUs. An engine sleeps by unmapping
// such a pool, and after an attach or in a pause no report of a tensor says which calls do that.
type privatePools struct {
	all rangeTable[int]
	// unseen is the part that is older than the table, and that no call has mapped or unmapped since.
	unseen rangeTable[int]
	// asleep is set for a GPU whose unseen part counts as unmapped.
	asleep map[int]bool
}

// AddPrivate takes ranges that a GPU's private pools had in a list of the allocator's blocks, which was begun at a time.
// PyTorch's reports count them, so what is reserved does not change.
func (c *Cache) AddPrivate(device int, ranges []Range, listedAt uint64) {
	for _, r := range slices.Backward(ranges) {
		c.setPrivate(r, device)
		mapped := c.blocks.overlapping(r)
		for _, p := range mapped {
			// A later block may have got the address of a segment that has gone.
			if b := p.of; len(b.entries) > 0 && b.entries[0].Time < listedAt {
				c.claim(b, device)
			}
		}
		for _, older := range gaps(r, mapped) {
			c.private.unseen.add(older, device)
			if c.private.asleep[device] {
				c.addUnmapped(device, int64(older.Size))
			}
		}
	}
	for _, d := range c.dropped {
		c.see(d.Range)
	}
}

// privateDevice returns the GPU of the private pool that a range overlaps, if it does.
func (c *Cache) privateDevice(r Range) (device int, ok bool) {
	if found := c.private.all.overlapping(r); len(found) > 0 {
		return found[0].of, true
	}
	return 0, false
}

// see notes that a call has shown whether a range is mapped.
func (c *Cache) see(r Range) {
	for _, p := range c.private.unseen.cut(r) {
		if c.private.asleep[p.of] {
			c.addUnmapped(p.of, -int64(p.Size))
		}
	}
}

// setPrivate notes that a range is in a private pool. Whether it is mapped is for the caller to record.
func (c *Cache) setPrivate(r Range, device int) {
	c.forgetPrivate(r)
	c.private.all.add(r, device)
}

// forgetPrivate notes that PyTorch no longer has a range.
func (c *Cache) forgetPrivate(r Range) {
	c.see(r)
	c.private.all.cut(r)
}

// Bound takes by how much [Table.OnDevice] exceeds the driver's total for the process on a GPU, which may be
// negative. An excess shows that the private pools from before the attach are asleep. The total has a
// context of unknown size in it, so it cannot say which of them are, and all count as unmapped until a call shows otherwise.
func (c *Cache) Bound(device int, excess int64) {
	var unseen int64
	for _, p := range c.private.unseen {
		if p.of == device {
			unseen += int64(p.Size)
		}
	}
	was := c.private.asleep[device]
	if was {
		excess += unseen
	}
	// A release that PyTorch has yet to report makes an excess too.
	if asleep := excess > 0 && unseen > 0; asleep != was && c.suspect == nil {
		if c.private.asleep[device] = asleep; !asleep {
			unseen = -unseen
		}
		c.addUnmapped(device, unseen)
	}
}

// Unmapped reports whether an address is in what [record.Unmapped] counts.
func (c *Cache) Unmapped(address uint64) bool {
	if p, ok := c.private.unseen.at(address); ok {
		return c.private.asleep[p.of]
	}
	return slices.ContainsFunc(c.dropped, func(d droppedSegment) bool { return d.counted && address-d.Start < d.Size })
}

func (c *Cache) addUnmapped(device int, bytes int64) {
	c.journal.add(record.Origin{Pool: record.Unmapped.On(device)}, bytes, 0)
}
