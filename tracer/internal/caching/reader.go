package caching

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"
)

// A reader reads words, and C++'s containers, from the memory of a process.
type reader struct{ memory Memory }

// words reads little-endian words. It reports whether all were there.
func (r reader) words(address uint64, into []uint64) bool {
	var small [128]byte
	data := slices.Grow(small[:0], 8*len(into))[:8*len(into)]
	if address%8 != 0 || int64(address) <= 0 {
		return false
	}
	if _, err := r.memory.ReadAt(data, int64(address)); err != nil {
		return false
	}
	for i := range into {
		into[i] = binary.LittleEndian.Uint64(data[8*i:])
	}
	return true
}

// word returns zero for an address that cannot be read.
func (r reader) word(address uint64) uint64 {
	var word [1]uint64
	r.words(address, word[:])
	return word[0]
}

// pointersAt returns the elements of a std::vector of pointers, if an address has the shape of one.
func (r reader) pointersAt(address uint64) []uint64 {
	var v [3]uint64
	if !r.words(address, v[:]) {
		return nil
	}
	begin, end, capacity := v[0], v[1], v[2]
	if end <= begin || capacity < end || capacity-begin > 8*maxDevices || (end-begin)%8 != 0 {
		return nil
	}
	pointers := make([]uint64, (end-begin)/8)
	if !r.words(begin, pointers) || slices.Contains(pointers, 0) {
		return nil
	}
	return pointers
}

// A hashTable is the header of one of the ska::flat_hash_map or flat_hash_set that PyTorch uses.
type hashTable struct {
	entries, slots, count uint64
}

// hashTableAt reports whether an address has the shape of a table's header.
func (r reader) hashTableAt(address uint64) (hashTable, bool) {
	const loadFactor = 0.5
	var w [4]uint64
	if !r.words(address, w[:]) {
		return hashTable{}, false
	}
	// An entry lies at most maxLookups slots past its home, and the last slot only marks the end.
	mask, maxLookups := w[1], uint64(uint8(w[2]>>8))
	table := hashTable{entries: w[0], slots: mask + maxLookups, count: w[3]}
	return table, math.Float32frombits(uint32(w[2]>>32)) == loadFactor && bits.OnesCount64(mask+1) == 1 && table.count <= mask+1
}

// eachEntry visits the entries of a table whose slots have so many words. It reports whether all could be read.
func (r reader) eachEntry(table hashTable, slotWords int, visit func(slot []uint64)) bool {
	const chunkSlots = 256
	chunk := make([]uint64, chunkSlots*slotWords)
	for first := uint64(0); first < table.slots; first += chunkSlots {
		words := chunk[:int(min(chunkSlots, table.slots-first))*slotWords]
		if !r.words(table.entries+8*first*uint64(slotWords), words) {
			return false
		}
		for ; len(words) > 0; words = words[slotWords:] {
			// A slot starts with its distance from home, which is negative if it is empty.
			if int8(words[0]) >= 0 {
				visit(words[:slotWords])
			}
		}
	}
	return true
}

// The words of a node of libstdc++'s std::set. The set's header has the root for its parent, and the size for its value.
const (
	nodeColor = iota
	nodeParent
	nodeLeft
	nodeRight
	nodeValue
	nodeWords
)

// treesIn returns the addresses of the sets' headers that lie in a range, empty sets included.
func (r reader) treesIn(start, size uint64) (headers []uint64) {
	for at := start; at+8*nodeWords <= start+size; at += 8 {
		var h [nodeWords]uint64
		if !r.words(at, h[:]) || uint32(h[nodeColor]) != 0 {
			continue
		}
		empty := h[nodeParent] == 0 && h[nodeLeft] == at && h[nodeRight] == at
		if empty || h[nodeParent] != 0 && r.word(h[nodeParent]+8*nodeParent) == at {
			headers = append(headers, at)
		}
	}
	return headers
}

// treeValues returns the pointers in a set. It refuses a tree in which a node does not name its parent, which rules out cycles.
func (r reader) treeValues(header uint64) (values []uint64, err error) {
	type edge struct{ parent, child uint64 }
	count := r.word(header + 8*nodeValue)
	if count > MaxBlocks {
		return nil, ErrTooMany
	}
	for todo := []edge{{header, r.word(header + 8*nodeParent)}}; len(todo) > 0; {
		e := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if e.child == 0 {
			continue
		}
		var node [nodeWords]uint64
		if !r.words(e.child, node[:]) || node[nodeParent] != e.parent || uint64(len(values)) == count {
			return nil, ErrDamaged
		}
		values = append(values, node[nodeValue])
		todo = append(todo, edge{e.child, node[nodeLeft]}, edge{e.child, node[nodeRight]})
	}
	return values, nil
}

// eachOfMovingTree visits what it can reach of a set that may be changing. Some of that may have left the set.
func (r reader) eachOfMovingTree(header uint64, visit func(value uint64)) {
	// The set may grow meanwhile.
	const more = 64
	most := 2*min(r.word(header+8*nodeValue), MaxBlocks) + more
	seen := map[uint64]bool{0: true, header: true}
	for todo := []uint64{r.word(header + 8*nodeParent)}; len(todo) > 0 && uint64(len(seen)) < most; {
		at := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		var node [nodeWords]uint64
		if !seen[at] && r.words(at, node[:]) {
			seen[at], todo = true, append(todo, node[nodeLeft], node[nodeRight])
			visit(node[nodeValue])
		}
	}
}
