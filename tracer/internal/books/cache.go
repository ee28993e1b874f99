package books

import (
	"slices"

	"github.com/memphase/memphase/record"
)

// A cacheBook follows what PyTorch's allocator has reserved. That reports only
// when a tensor comes or goes, and empty_cache makes no report: so in between,
// the driver's calls stand in.
//
// All that is reserved is booked as cache. Whoever reads the journal subtracts the tensors.
type cacheBook struct {
	// dropped lists the segments that went back to the driver, and that PyTorch
	// counts still or may do.
	dropped []droppedSegment
	// suspect marks the time at which memory older than the books was released.
	suspect *Entry
	// presumed has what was taken off the cache for such releases, since PyTorch's last report.
	presumed []*Entry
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

// Reserved books what PyTorch's allocator says that it holds, after it has put a
// tensor in a range, which may be empty. What the tensor lies in is a segment.
func (a *Account) Reserved(device int, reserved int64, tensor Range) {
	a.Claim(device, tensor)
	a.reviewPresumed(device, reserved)
	surplus := reserved - a.levels[cacheOf(device).Pool]
	if s := a.device.suspect; s != nil && !s.taken && surplus < 0 {
		s.Origin, s.Bytes = cacheOf(device), surplus
		a.levels[s.Pool] += surplus
	} else {
		a.book(cacheOf(device), surplus, 0)
		a.reviewDropped(device, surplus)
	}
	a.device.suspect = nil
}

// Claim books the device memory that overlaps a range as segments of PyTorch's allocator.
func (a *Account) Claim(device int, r Range) {
	for _, p := range a.device.ranges.overlapping(r) {
		if a.claim(p.of, device) {
			a.book(cacheOf(device), p.of.size, 0)
		}
	}
}

// claim takes a block out of cuda-driver for the allocator, and reports whether it was there.
func (a *Account) claim(b *deviceBlock, device int) bool {
	if b.segment || b.kind == ImportedMemory || b.onHost {
		return false
	}
	for _, e := range b.entries {
		a.strike(e)
	}
	b.entries, b.segment, b.device = nil, true, device
	a.bookBlock(b, record.Segments)
	if b.kind == ManagedMemory {
		a.bookBlock(b, record.Managed)
	}
	return true
}

func (a *Account) suspectRelease() {
	if s := a.device.suspect; s == nil || s.taken {
		a.device.suspect = a.book(record.Origin{}, 0, 0)
	}
}

// presumeRelease takes unmapped pages that are older than the books off the cache, if only one GPU's
// can have had them. PyTorch's next report may be long in coming, as after a job's last empty_cache.
func (a *Account) presumeRelease(bytes int64) {
	var candidates []int
	for pool, reserved := range a.levels {
		seen := a.levels[record.Pool{Layer: record.Segments, Device: pool.Device}] + a.levels[record.Pool{Layer: record.Unmapped, Device: pool.Device}]
		if pool.Layer == record.CUDACache && reserved-seen >= bytes {
			candidates = append(candidates, pool.Device)
		}
	}
	if len(candidates) == 1 {
		a.device.presumed = append(a.device.presumed, a.book(cacheOf(candidates[0]), -bytes, 0))
	}
}

// reviewPresumed takes back the releases that PyTorch knows nothing of.
func (a *Account) reviewPresumed(device int, reserved int64) {
	a.device.presumed = slices.DeleteFunc(a.device.presumed, func(e *Entry) bool {
		if e.Pool.Device == device && reserved-a.levels[e.Pool] >= -e.Bytes {
			a.strike(e)
		}
		return e.Pool.Device == device
	})
}

// dropSegment books the release of a segment. If it was busy, that was not
// PyTorch's doing, but an engine's that has gone to sleep.
func (a *Account) dropSegment(r Range, device int, busy bool) {
	a.device.dropped = append(a.device.dropped, droppedSegment{Range: r, device: device})
	if busy {
		a.setCounted(&a.device.dropped[len(a.device.dropped)-1], true)
	} else {
		a.book(cacheOf(device), -int64(r.Size), 0)
	}
}

func (a *Account) setCounted(d *droppedSegment, counted bool) {
	bytes := int64(d.Size)
	if d.counted = counted; !counted {
		bytes = -bytes
	}
	a.book(record.Origin{Pool: record.Pool{Layer: record.Unmapped, Device: d.device}}, bytes, 0)
}

// reviewDropped explains why PyTorch has reserved more or less than the books thought.
func (a *Account) reviewDropped(device int, surplus int64) {
	for i := range a.device.dropped {
		switch d := &a.device.dropped[i]; {
		case d.device != device:
		case !d.counted && surplus >= int64(d.Size):
			a.setCounted(d, true)
			surplus -= int64(d.Size)
		case d.counted && -surplus >= int64(d.Size):
			a.setCounted(d, false)
			surplus += int64(d.Size)
		}
	}
	a.device.dropped = slices.DeleteFunc(a.device.dropped, func(d droppedSegment) bool { return d.device == device && !d.counted })
}

// findDropped returns the index of the dropped segment that had a range, or -1.
func (a *Account) findDropped(r Range) int {
	return slices.IndexFunc(a.device.dropped, func(d droppedSegment) bool { return d.Range == r })
}

// restoreSegment claims pages that are mapped where a segment was, as when an engine wakes.
func (a *Account) restoreSegment(r Range, b *deviceBlock) {
	i := a.findDropped(r)
	if i < 0 {
		return
	}
	d := &a.device.dropped[i]
	if a.claim(b, d.device); !b.segment {
		return
	}
	if d.counted {
		a.setCounted(d, false)
	} else {
		a.book(cacheOf(d.device), int64(d.Size), 0)
	}
	a.device.dropped = slices.Delete(a.device.dropped, i, i+1)
}
