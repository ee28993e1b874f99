package alloctable

import (
	"slices"

	"github.com/memphase/memphase/record"
)

// A Cache is the part of a table that follows what PyTorch's allocator has reserved. The allocator
// reports only when a tensor comes or goes, and empty_cache makes no report: so in
// between, the driver's calls stand in.
//
// All that is reserved is recorded as cache. Whoever takes the entries subtracts the tensors.
type Cache struct {
	journal *journal
	// blocks are the driver's, some of which are the allocator's segments.
	blocks *rangeTable[*deviceBlock]

	// dropped lists the segments that went back to the driver, and that PyTorch
	// counts still or may do.
	dropped []droppedSegment
	// suspect marks the time at which memory older than the table was released.
	suspect *Entry
	// presumed has what was taken off the cache for such releases, since PyTorch's last report.
	presumed []*Entry
	private  privatePools
}

type droppedSegment struct {
	Range
	device int
	// counted is set if PyTorch is known to count it.
	counted bool
}

func cacheOf(device int) record.Origin {
	return record.Origin{Pool: record.Pool{Layer: record.CUDACache, Device: device}}
}

// Reserved records what PyTorch's allocator says that it holds, after it has put a
// tensor in a range, which may be empty. What the tensor lies in is a segment.
func (c *Cache) Reserved(device int, reserved int64, tensor Range) {
	c.Claim(device, tensor)
	c.reviewPresumed(device, reserved)
	surplus := reserved - c.journal.levels[cacheOf(device).Pool]
	if s := c.suspect; s != nil && !s.taken && surplus < 0 {
		s.Origin, s.Bytes = cacheOf(device), surplus
		c.journal.levels[s.Pool] += surplus
	} else {
		c.journal.add(cacheOf(device), surplus, 0)
	}
	if c.suspect != nil {
		// The release of older memory explains a fall.
		surplus = max(surplus, 0)
	}
	c.reviewDropped(device, surplus)
	c.suspect = nil
}

// Claim records the device memory that overlaps a range as segments of PyTorch's allocator.
func (c *Cache) Claim(device int, r Range) {
	for _, p := range c.blocks.overlapping(r) {
		if c.claim(p.of, device) {
			c.journal.add(cacheOf(device), p.of.size, 0)
		}
	}
}

// Segments returns, by address, the driver's blocks that are known to be the allocator's on a GPU. An expandable segment has many.
func (c *Cache) Segments(device int) (ranges []Range) {
	for _, p := range slices.Backward(*c.blocks) {
		if p.of.segment && p.of.device == device {
			ranges = append(ranges, p.Range)
		}
	}
	return ranges
}

// claim takes a block out of cuda-driver for the allocator, and reports whether it was there.
func (c *Cache) claim(b *deviceBlock, device int) bool {
	if b.segment || b.kind == ImportedMemory || b.onHost {
		return false
	}
	for _, e := range b.entries {
		c.journal.retract(e)
	}
	b.entries, b.segment, b.device = nil, true, device
	b.addTo(c.journal, record.Segments.On(b.device))
	if b.kind == ManagedMemory {
		b.addTo(c.journal, record.Managed.On(b.device))
	}
	return true
}

func (c *Cache) suspectRelease() {
	if s := c.suspect; s == nil || s.taken {
		c.suspect = c.journal.add(record.Origin{}, 0, 0)
	}
}

// presumeRelease takes unmapped pages that are older than the table off the cache, if only one GPU's
// can have had them. PyTorch's next report may be long in coming, as after a job's last empty_cache.
func (c *Cache) presumeRelease(bytes int64) {
	var candidates []int
	for pool, reserved := range c.journal.levels {
		seen := c.journal.levels[record.Pool{View: record.Segments, Device: pool.Device}] + c.journal.levels[record.Pool{View: record.Unmapped, Device: pool.Device}]
		if pool.Layer == record.CUDACache && reserved-seen >= bytes {
			candidates = append(candidates, pool.Device)
		}
	}
	if len(candidates) == 1 {
		c.presumed = append(c.presumed, c.journal.add(cacheOf(candidates[0]), -bytes, 0))
	}
}

// reviewPresumed takes back the releases that PyTorch knows nothing of.
func (c *Cache) reviewPresumed(device int, reserved int64) {
	c.presumed = slices.DeleteFunc(c.presumed, func(e *Entry) bool {
		if e.Pool.Device == device && reserved-c.journal.levels[e.Pool] >= -e.Bytes {
			c.journal.retract(e)
		}
		return e.Pool.Device == device
	})
}

// dropSegment records the release of a segment. If it was busy, that was not
// PyTorch's doing, but an engine's that has gone to sleep.
func (c *Cache) dropSegment(r Range, device int, busy bool) {
	c.see(r)
	c.dropped = append(c.dropped, droppedSegment{Range: r, device: device})
	if busy {
		c.setCounted(&c.dropped[len(c.dropped)-1], true)
	} else {
		c.journal.add(cacheOf(device), -int64(r.Size), 0)
	}
}

func (c *Cache) setCounted(d *droppedSegment, counted bool) {
	bytes := int64(d.Size)
	d.counted = counted
	if !counted {
		bytes = -bytes
	}
	c.addUnmapped(d.device, bytes)
}

// reviewDropped explains why PyTorch has reserved more or less than the table had. The latest releases are the likeliest reason.
func (c *Cache) reviewDropped(device int, surplus int64) {
	for i := range slices.Backward(c.dropped) {
		switch d := &c.dropped[i]; {
		case d.device != device:
		case !d.counted && surplus >= int64(d.Size):
			c.setCounted(d, true)
			surplus -= int64(d.Size)
		case d.counted && -surplus >= int64(d.Size):
			c.setCounted(d, false)
			c.forgetPrivate(d.Range)
			surplus += int64(d.Size)
		}
	}
	c.dropped = slices.DeleteFunc(c.dropped, func(d droppedSegment) bool { return d.device == device && !d.counted })
}

// findDropped returns the index of the dropped segment that had a range, or -1.
func (c *Cache) findDropped(r Range) int {
	return slices.IndexFunc(c.dropped, func(d droppedSegment) bool { return d.Range == r })
}

// forgetFreed notes that an idle segment has gone with its addresses, and so does not sleep.
func (c *Cache) forgetFreed(r Range) {
	if i := c.findDropped(r); i >= 0 && !c.dropped[i].counted {
		c.dropped = slices.Delete(c.dropped, i, i+1)
	}
}

// trimDropped takes a range out of the counted segments, for an engine may wake in other pieces than it slept in.
func (c *Cache) trimDropped(r Range) {
	var kept []droppedSegment
	for _, d := range c.dropped {
		if !d.counted || d.overlap(r) == 0 {
			kept = append(kept, d)
			continue
		}
		c.addUnmapped(d.device, -int64(d.overlap(r)))
		for _, rest := range gaps(d.Range, []piece[struct{}]{{Range: r}}) {
			kept = append(kept, droppedSegment{rest, d.device, true})
		}
	}
	c.dropped = kept
}

// restoreSegment claims pages that are mapped where a segment was, as when an engine wakes.
func (c *Cache) restoreSegment(r Range, b *deviceBlock) {
	c.see(r)
	i := c.findDropped(r)
	if i < 0 {
		if device, ok := c.privateDevice(r); ok && c.claim(b, device) {
			c.trimDropped(r)
		}
		return
	}
	d := &c.dropped[i]
	c.claim(b, d.device)
	if !b.segment {
		return
	}
	if d.counted {
		c.setCounted(d, false)
		// Its next sleep needs no report to be known.
		c.setPrivate(r, d.device)
	} else {
		c.journal.add(cacheOf(d.device), int64(d.Size), 0)
	}
	c.dropped = slices.Delete(c.dropped, i, i+1)
}
