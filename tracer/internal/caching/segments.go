package caching

import (
	"cmp"
	"slices"
)

// An extent is a stretch of a segment that some blocks have been seen to cover.
type extent struct {
	start, end uint64
	// stream is that of most of its blocks, if lead is over zero. A block that has just been deleted can have any, as malloc writes there.
	stream uint64
	lead   int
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
	// The active blocks take long to read, and those that are still missing are the ones that change.
	const readings, withActiveEvery = 256, 32
	reserved := reservedOf(c)
	if known, ok := a.extents[device]; ok && known.reserved == reserved {
		return known.list, nil
	}
	r := extentReader{Allocator: a, device: device}
	for n := range readings {
		r.read(n%withActiveEvery == 0)
		now, sound := a.counters(a.Devices[device])
		switch {
		case !sound:
		case reservedOf(&now) != reserved:
			return nil, ErrChanged
		case coverAll(r.list, c):
			if a.extents == nil {
				a.extents = make(map[int]extents)
			}
			a.extents[device] = extents{r.list, reserved}
			return r.list, nil
		case a.blame(a.Devices[device], c, nil) == nil:
			return nil, ErrDamaged
		}
	}
	return nil, ErrChanged
}

// An extentReader gathers the extents of one GPU.
type extentReader struct {
	*Allocator
	device int
	pairs  []poolPair
	pools  map[uint64]pool
	// list is joined, and found is what the present reading adds.
	list, found []extent
}

// A link leads to the block before another, or to the one after it.
type link struct {
	to      uint64
	forward bool
	// edge is where the two blocks meet.
	edge uint64
}

// read takes in the free blocks, and the active ones if asked. Then it follows their links into the gaps.
func (r *extentReader) read(withActive bool) {
	var links []link
	visit := func(at uint64) {
		if before, after, ok := r.add(at); ok {
			links = append(links, before, after)
		}
	}
	if at := r.Devices[r.device]; withActive {
		r.pairs = r.poolPairs(at)
		r.pools = r.poolsOf(r.pairs)
		active, _ := r.activePointers(at) // What is missed leaves a gap.
		slices.Sort(active)
		for _, block := range active {
			visit(block)
		}
	}
	r.memory.Forget()
	for _, pair := range r.pairs {
		for _, header := range pair.headers {
			if len(r.found) < 2*MaxBlocks {
				r.eachOfMovingTree(header, visit)
			}
		}
	}
	r.join()
	r.follow(links)
	r.join()
}

// follow goes along links for as long as they lead to what is not covered.
func (r *extentReader) follow(links []link) {
	const mostSteps = 256
	steps := len(links) + mostSteps
	for _, l := range links {
		for n := 0; n < mostSteps && steps > 0 && l.to != 0 && !r.covers(l); n++ {
			steps--
			before, after, ok := r.add(l.to)
			if !ok {
				break
			} else if l.forward {
				l = after
			} else {
				l = before
			}
		}
	}
}

// covers reports whether the list has what lies just past the edge of a link.
func (r *extentReader) covers(l link) bool {
	address := l.edge
	if !l.forward {
		address--
	}
	i, _ := slices.BinarySearchFunc(r.list, address, func(e extent, address uint64) int { return cmp.Compare(e.end-1, address) })
	return i < len(r.list) && r.list[i].start <= address
}

// add takes in the block at an address, if one is there, and returns its links.
func (r *extentReader) add(at uint64) (before, after link, ok bool) {
	field := func(n uint64) uint64 { return r.word(at + r.BlockSize + 8*n) }
	b, ok := r.blockAt(r.Devices[r.device], at)
	pool, known := r.pools[field(blockPool)]
	// A block starts with its GPU's index.
	if !ok || !known || int(uint8(r.word(at))) != r.device {
		return before, after, false
	}
	before, after = link{field(blockPrevious), false, b.Address}, link{field(blockNext), true, b.End()}
	r.found = append(r.found, extent{start: b.Address, end: b.End(), stream: b.Stream, lead: 1, pool: pool, first: b.First, last: after.to == 0})
	return before, after, true
}

func (r *extentReader) join() { r.list, r.found = joined(append(r.found, r.list...)), nil }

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
		if early || late || e.pool != m.pool {
			return nil
		}
		m.end, m.first, m.last = max(m.end, e.end), m.first || e.first, m.last || e.last
		switch {
		case e.stream == m.stream:
			m.lead += e.lead
		case e.lead > m.lead:
			m.stream, m.lead = e.stream, e.lead-m.lead
		default:
			m.lead -= e.lead
		}
	}
	return merged
}

// coverAll reports whether some extents are all the segments that the counters count.
func coverAll(list []extent, c *Counters) bool {
	var bytes, fixed int64
	for _, e := range list {
		bytes += int64(e.end - e.start)
		if e.lead == 0 || e.last && !e.first {
			return false
		} else if e.last {
			fixed++
		}
	}
	return bytes == c.Reserved.Current && fixed == c.Segments.Current
}
