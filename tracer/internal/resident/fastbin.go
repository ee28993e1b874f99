package resident

import (
	"slices"
	"sort"
)

// fastChunks returns the sorted addresses of the chunks in fastbins, which are
// free although their neighbours say otherwise. A list is dropped at its first
// bad link, so under churn some are missed, and count as in use.
func fastChunks(mem *memory, heaps []glibcHeap) []uint64 {
	var chunks []uint64
	seen := map[uint64]bool{0: true}
	for _, h := range heaps {
		if seen[h.arena] {
			continue
		}
		seen[h.arena] = true
		inArena := func(addr uint64) bool {
			i := sort.Search(len(heaps), func(i int) bool { return heaps[i].end > addr })
			return addr%16 == 0 && i < len(heaps) && heaps[i].contains(addr) && heaps[i].arena == h.arena
		}
		for bin := range uint64(numFastbins) {
			head := mem.word(h.arena + arenaFastbins + 8*bin)
			chunks = appendFastbin(chunks, mem, head, minChunk+16*bin, inArena)
		}
	}
	slices.Sort(chunks)
	return slices.Compact(chunks)
}

func appendFastbin(chunks []uint64, mem *memory, addr, size uint64, inArena func(uint64) bool) []uint64 {
	var mark uint64 // moves at each power of two, and so is met again in a cycle
	for n := 1; addr != mark && inArena(addr) && len(chunks) < maxFastChunks; n++ {
		if mem.word(addr+8)&^chunkFlags != size {
			break
		}
		chunks = append(chunks, addr)
		if n&(n-1) == 0 {
			mark = addr
		}
		// From 2.32 a link is masked with its own address.
		link := mem.word(addr + chunkHeader)
		if unmasked := link ^ (addr+chunkHeader)>>12; unmasked == 0 || inArena(unmasked) {
			link = unmasked
		}
		addr = link
	}
	return chunks
}
