package caching

import "slices"

// A poolPair is a large pool and a small one. A GPU has the default pair, and one for each private pool.
type poolPair struct {
	// id is zero for the default pair.
	id [2]uint64
	// headers are those of the sets in which the two keep their free blocks. The large pool's half comes first.
	headers []uint64
}

// poolPairs returns the pools of a GPU. A private one may be listed twice.
func (a *Allocator) poolPairs(device uint64) []poolPair {
	// The table of private pools lies some way past the active blocks. A slot has its distance, a pool's id, and a pointer.
	const searched, slotWords, mostSlots = 4096, 4, 1 << 14
	headers := a.treesIn(device+a.ActiveBytes, a.ActiveSet-a.ActiveBytes)
	if len(headers) == 0 {
		return nil
	}
	pairs := []poolPair{{headers: headers}}
	// A private pool has as many sets as the two default pools, after a few fields of its own.
	const fields = 128
	count, size := len(headers), fields+device+a.ActiveSet-headers[0]
	// Another GPU's allocator may come next in memory.
	for at := device + a.ActiveSet + 8; at < device+a.ActiveSet+searched && !slices.Contains(a.Devices, at); at += 8 {
		table, ok := a.hashTableAt(at)
		if !ok || table.count == 0 || table.slots > mostSlots {
			continue
		}
		var slots [][slotWords]uint64
		if !a.eachEntry(table, slotWords, func(slot []uint64) { slots = append(slots, [slotWords]uint64(slot)) }) || uint64(len(slots)) != table.count {
			continue
		}
		for _, slot := range slots {
			if sets := a.treesIn(slot[3], size); len(sets) >= count {
				pairs = append(pairs, poolPair{[2]uint64{slot[1], slot[2]}, sets[:count]})
			}
		}
	}
	return pairs
}

// freeLists returns the headers of the sets in which the pools of a GPU keep their free blocks.
func (a *Allocator) freeLists(device uint64) (headers []uint64) {
	for _, pair := range a.poolPairs(device) {
		headers = append(headers, pair.headers...)
	}
	slices.Sort(headers)
	return slices.Compact(headers)
}

// A pool is what its blocks have in common.
type pool struct {
	id    [2]uint64
	small bool
}

// poolsOf returns the pools of some pairs, by the address that their blocks have. A pool begins with its
// sets, and goes on with a flag that says whether it is the small one. A pair that does not is left out.
func (a *Allocator) poolsOf(pairs []poolPair) map[uint64]pool {
	// A set's comparison comes before its header.
	const beforeHeader, headerBytes = 8, 8 * nodeWords
	pools := make(map[uint64]pool)
	for _, pair := range pairs {
		half := len(pair.headers) / 2
		if half == 0 || len(pair.headers) != 2*half {
			continue
		}
		large, small := pair.headers[:half], pair.headers[half:]
		if uint8(a.word(large[half-1]+headerBytes)) == 0 && uint8(a.word(small[half-1]+headerBytes)) == 1 {
			pools[large[0]-beforeHeader], pools[small[0]-beforeHeader] = pool{pair.id, false}, pool{pair.id, true}
		}
	}
	return pools
}
