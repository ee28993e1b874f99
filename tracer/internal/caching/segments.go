package caching

import (
	"cmp"
	"slices"
)

// An extent is a stretch of a segment that some blocks have been seen to cover.
type extent struct {
	start, end uint64
	stream     uint64
	pool
	// first and last are set if nothing of the segment lies before it, or after it. An expandable
	// segment has room for more than the whole GPU, so something unmapped always lies after.
	first, last bool
}

// extents are all the segments of a GPU, for as long as its counters of reserved memory stay the same.
type extents struct {
	list     []extent
	reserved Stat
}

// reservedOf leaves out the peak, which many jobs reset in each step.
func reservedOf(c *Counters) Stat {
	reserved := c.Reserved
	reserved.Peak = 0
	return reserved
}

// segments returns the segments of a GPU, by address, as they are under some counters.
//
// A busy job splits and merges blocks faster than they can be read, but it seldom changes its segments. And
// any block that has existed since then lies within one. So readings add up, until they cover all that is reserved.
func (a *Allocator) segments(device int, c *Counters) ([]extent, error) {
	const readings = 16
	reserved := reservedOf(c)
	if known, ok := a.extents[device]; ok && known.reserved == reserved {
		return known.list, nil
	}
	var list []extent
	for range readings {
		list = joined(append(list, a.readExtents(device)...))
		now, sound := a.counters(a.Devices[device])
		switch {
		case sound && reservedOf(&now) != reserved:
			return nil, ErrChanged
		case !sound:
		case coverAll(list, c):
			if a.extents == nil {
				a.extents = make(map[int]extents)
			}
			a.extents[device] = extents{list, reserved}
			return list, nil
		case a.blame(a.Devices[device], c, nil) == nil:
			return nil, ErrDamaged
		}
	}
	return nil, ErrChanged
}

// readExtents returns an extent for each block that it can reach.
func (a *Allocator) readExtents(device int) (list []extent) {
	at := a.Devices[device]
	pointers, _ := a.activePointers(at) // What is missed leaves a gap.
	pairs := a.poolPairs(at)
	pools := a.poolsOf(pairs)
	for _, pair := range pairs {
		for _, header := range pair.headers {
			if len(pointers) < 2*MaxBlocks {
				pointers = append(pointers, a.movingTreeValues(header)...)
			}
		}
	}
	slices.Sort(pointers)
	for _, block := range slices.Compact(pointers) {
		b, ok := a.blockAt(at, block)
		pool, known := pools[a.word(block+a.BlockSize+8*blockPool)]
		// free overwrites the GPU's index and the stream of a block that has been deleted.
		if ok && known && int(uint8(a.word(block))) == device {
			list = append(list, extent{b.Address, b.End(), b.Stream, pool, b.First, a.word(block+a.BlockSize+8*blockNext) == 0})
		}
	}
	return list
}

// joined merges the extents of each segment that touch. It returns nil if they contradict one another.
func joined(list []extent) (merged []extent) {
	slices.SortFunc(list, func(a, b extent) int { return cmp.Compare(a.start, b.start) })
	for _, e := range list {
		n := len(merged) - 1
		if n < 0 || e.start > merged[n].end || e.start == merged[n].end && merged[n].last {
			merged = append(merged, e)
			continue
		}
		m := &merged[n]
		early, late := e.first && e.start > m.start, m.last && e.end > m.end || e.last && e.end < m.end
		if early || late || e.pool != m.pool || e.stream != m.stream {
			return nil
		}
		m.end, m.first, m.last = max(m.end, e.end), m.first || e.first, m.last || e.last
	}
	return merged
}

// coverAll reports whether some extents are all the segments that the counters count.
func coverAll(list []extent, c *Counters) bool {
	var bytes, fixed int64
	for _, e := range list {
		bytes += int64(e.end - e.start)
		if e.last && !e.first {
			return false
		} else if e.last {
			fixed++
		}
	}
	return bytes == c.Reserved.Current && fixed == c.Segments.Current
}
