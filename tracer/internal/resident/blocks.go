package resident

// A large block has a mapping of its own, whose pages become resident only as the job fills it.

// untouchedIn returns the bytes that are not resident: of the heap's among some blocks, and of all others.
func (s *pageScan) untouchedIn(blocks []Region, prior []span) (ofHeap, ofOthers int64) {
	all := tally{runs: s.runs}
	untouched := func(block span) int64 {
		bytes := int64(block.size()) - all.untaken(block)
		for _, u := range s.unplaced {
			if block.start < u.end && u.start < block.end {
				bytes -= u.bytes
			}
		}
		return max(bytes, 0)
	}
	for _, block := range blocks {
		if block.Line == Heap {
			ofHeap += untouched(block.span())
		} else {
			ofOthers += untouched(block.span())
		}
	}
	for _, block := range prior {
		ofOthers += untouched(block)
	}
	return ofHeap, ofOthers
}

// priorBlocks finds glibc's large blocks by their headers, among the sorted mappings whose making was not seen.
func priorBlocks(mem *memory, mappings []claim) (blocks []span) {
	// Only a mapping with so much to fill is worth the reads.
	const leastUntouched, mostReads, pythonArena = 16 << 20, 1024, 1 << 20
	mem.budget = mostReads
	resident := tally{runs: mem.resident}
	var end uint64
	for _, m := range mappings {
		touched := resident.untaken(m.span)
		if touched == 0 || int64(m.size())-touched < leastUntouched {
			continue
		}
		// NumPy asks for huge pages, which parts a block from the page of its header.
		addr := max(m.start-pageSize, end)
		if mappedChunkSize(mem, addr) == 0 {
			addr = max(m.start, end)
		}
		// The kernel joins neighbours into one mapping, and most of them are blocks or Python's arenas.
		for addr < m.end && mem.budget > 0 && mem.nextResident(addr) == addr {
			size := mappedChunkSize(mem, addr)
			if size == 0 {
				addr += pythonArena
				continue
			}
			blocks, addr, end = append(blocks, span{addr, addr + size}), addr+size, addr+size
		}
	}
	return blocks
}

// mappedChunkSize returns the size of the chunk that starts a mapping of its own at an address, or zero.
func mappedChunkSize(mem *memory, addr uint64) uint64 {
	const largest = 1 << 44
	before, header, ok := mem.pair(addr)
	if size := header &^ chunkFlags; ok && before == 0 && header&chunkFlags == isMmapped && size%pageSize == 0 && size < largest {
		return size
	}
	return 0
}
