package caching

import (
	"math"
	"math/bits"
)

// A hashTable is the header of one of the ska::flat_hash_map or flat_hash_set that PyTorch uses.
type hashTable struct {
	entries, slots, count uint64
}

// hashTableAt reports whether an address has the shape of a table's header.
func (a *Allocator) hashTableAt(address uint64) (hashTable, bool) {
	const loadFactor = 0.5
	var w [4]uint64
	if !a.words(address, w[:]) {
		return hashTable{}, false
	}
	// An entry lies at most maxLookups slots past its home, and the last slot only marks the end.
	mask, maxLookups := w[1], uint64(uint8(w[2]>>8))
	table := hashTable{entries: w[0], slots: mask + maxLookups, count: w[3]}
	return table, math.Float32frombits(uint32(w[2]>>32)) == loadFactor && bits.OnesCount64(mask+1) == 1 && table.count <= mask+1
}

// eachEntry visits the entries of a table whose slots have so many words. It reports whether all could be read.
func (a *Allocator) eachEntry(table hashTable, slotWords int, visit func(slot []uint64)) bool {
	const chunkSlots = 256
	chunk := make([]uint64, chunkSlots*slotWords)
	for first := uint64(0); first < table.slots; first += chunkSlots {
		words := chunk[:int(min(chunkSlots, table.slots-first))*slotWords]
		if !a.words(table.entries+8*first*uint64(slotWords), words) {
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
func (a *Allocator) treesIn(start, size uint64) (headers []uint64) {
	for at := start; at+8*nodeWords <= start+size; at += 8 {
		var h [nodeWords]uint64
		if !a.words(at, h[:]) || uint32(h[nodeColor]) != 0 {
			continue
		}
		empty := h[nodeParent] == 0 && h[nodeLeft] == at && h[nodeRight] == at
		if empty || h[nodeParent] != 0 && a.word(h[nodeParent]+8*nodeParent) == at {
			headers = append(headers, at)
		}
	}
	return headers
}

// treeValues returns the pointers in a set. It refuses a tree in which a node does not name its parent, which rules out cycles.
func (a *Allocator) treeValues(header uint64) (values []uint64, err error) {
	type edge struct{ parent, child uint64 }
	count := a.word(header + 8*nodeValue)
	if count > MaxBlocks {
		return nil, ErrTooMany
	}
	for todo := []edge{{header, a.word(header + 8*nodeParent)}}; len(todo) > 0; {
		e := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		if e.child == 0 {
			continue
		}
		var node [nodeWords]uint64
		if !a.words(e.child, node[:]) || node[nodeParent] != e.parent || uint64(len(values)) == count {
			return nil, ErrDamaged
		}
		values = append(values, node[nodeValue])
		todo = append(todo, edge{e.child, node[nodeLeft]}, edge{e.child, node[nodeRight]})
	}
	return values, nil
}

// eachOfMovingTree visits what it can reach of a set that may be changing. Some of that may have left the set.
func (a *Allocator) eachOfMovingTree(header uint64, visit func(value uint64)) {
	// The set may grow meanwhile.
	const more = 64
	most := 2*min(a.word(header+8*nodeValue), MaxBlocks) + more
	seen := map[uint64]bool{0: true, header: true}
	for todo := []uint64{a.word(header + 8*nodeParent)}; len(todo) > 0 && uint64(len(seen)) < most; {
		at := todo[len(todo)-1]
		todo = todo[:len(todo)-1]
		var node [nodeWords]uint64
		if !seen[at] && a.words(at, node[:]) {
			seen[at], todo = true, append(todo, node[nodeLeft], node[nodeRight])
			visit(node[nodeValue])
		}
	}
}
