package torch

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/tracer/internal/attribution"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/caching"
	"github.com/memphase/memphase/tracer/internal/kernel"
)

// A cacheDivision has the bytes that are reserved and not allocated, as the views of the same names do.
type cacheDivision struct {
	idle, fragments, private, waiting int64
	fitting                           int64
	pins                              []pin
}

// A pin is the oldest block of a segment, with the segment's free bytes.
type pin struct {
	attribution.Birth
	bytes int64
}

// divideCache goes through the blocks of a GPU, which are ordered by address. What they lack of all that is reserved
// is wholly free and yet has not been given back, which at a failure only a private pool's segments are.
func divideCache(blocks []caching.Block, births []attribution.Birth, reserved, wanted int64) cacheDivision {
	c := cacheDivision{private: reserved}
	for first, end := 0, 1; first < len(blocks); first, end = end, end+1 {
		for end < len(blocks) && !blocks[end].First && blocks[end].Address == blocks[end-1].End() {
			end++
		}
		var oldest pin
		busy, found := false, false
		for i := first; i < end; i++ {
			b := &blocks[i]
			switch {
			case b.State == caching.Free && b.Private:
				continue
			case b.State == caching.Free:
				oldest.bytes += b.Size
				// No request that is larger than a small segment can have its free part.
				if wanted > smallSegment && b.Size >= wanted {
					c.fitting += b.Size
				}
			case b.State == caching.Waiting:
				c.waiting += b.Size
			case !found || int32(births[i].Interval-oldest.Interval) < 0:
				oldest.Birth, found = births[i], true
			}
			busy, c.private = busy || b.State != caching.Free, c.private-b.Size
		}
		if !busy {
			c.idle += oldest.bytes
			continue
		}
		c.fragments += oldest.bytes
		if oldest.bytes > 0 && found {
			c.pins = append(c.pins, oldest)
		}
	}
	return c
}

// A PinnedSegment is a segment of the cache that is partly free, and cannot be given back.
type PinnedSegment struct {
	bpf.KernelSegment
	// Oldest is the oldest live block in the segment, or nil if none is known.
	Oldest *bpf.KernelBlock
}

// PinnedSegments returns the pinned segments of all processes, by their ids. It reads two large tables.
// What cannot be read is left out.
func PinnedSegments(k *kernel.Kernel) map[uint32][]PinnedSegment {
	// This is GRANULE_BITS of bpf/segment.h. Only the entry of its first granule is up to date about a segment.
	const granuleBits = 21
	all := make(map[uint32][]PinnedSegment)
	_ = kernel.EachEntry(k.Segments.BatchLookup, func(key bpf.KernelBlockKey, s bpf.KernelSegment) {
		if key.Address == s.Start>>granuleBits && 0 < s.Used && s.Used < s.Size && !s.Private {
			all[key.Process] = append(all[key.Process], PinnedSegment{KernelSegment: s})
		}
	})
	for _, segments := range all {
		slices.SortFunc(segments, func(a, b PinnedSegment) int { return cmp.Compare(a.Start, b.Start) })
	}
	_ = kernel.EachEntry(k.Blocks.BatchLookup, func(key bpf.KernelBlockKey, b bpf.KernelBlock) {
		segments := all[key.Process]
		i, _ := slices.BinarySearchFunc(segments, key.Address, func(s PinnedSegment, address uint64) int { return cmp.Compare(s.Start+s.Size-1, address) })
		if key.Pool >= bpf.MaxDevices || i == len(segments) || segments[i].Start > key.Address {
			return
		}
		if s := &segments[i]; s.Oldest == nil || int32(b.Interval-s.Oldest.Interval) < 0 {
			s.Oldest = &b
		}
	})
	return all
}
