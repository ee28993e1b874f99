package resident

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"
)

// The layout of glibc's malloc on 64-bit machines, from 2.28 to 2.41.
const (
	heapAlignment = 64 << 20 // HEAP_MAX_SIZE

	// struct heap_info
	heapArena     = 0
	heapPrevious  = 8
	heapSize      = 16
	heapProtected = 24
	oldHeapInfo   = 32 // its size
	newHeapInfo   = 48 // from 2.35

	// struct malloc_state
	arenaFastbins = 16
	arenaTop      = 96
	arenaLastBin  = 2128
	arenaSize     = 2200
	numFastbins   = 10
)

// Limits on the work of one Scan, whatever the heaps hold.
const (
	maxHeapReads    = 2 << 20 // pages
	maxFastbinReads = 16 << 10
	maxFastChunks   = 1 << 20
	maxHeapTime     = 5 * time.Second
)

// A glibcHeap is a stretch of memory that chunks fill from end to end.
type glibcHeap struct {
	span         // as of the scan
	first uint64 // the first chunk
	arena uint64 // its malloc_state, or 0 if that was not found
	main  bool
	// limit returns where the last chunk ends now.
	limit func() uint64
}

// walkHeaps gives t the lines Heap and HeapKept, and reports whether it walked any heap.
func (p *Process) walkHeaps(s *pageScan, t *tally, tensors *tensorFinder, foreign bool) bool {
	mem := p.memoryOf(s)
	mem.budget, mem.deadline = maxHeapReads, time.Now().Add(maxHeapTime)
	heaps := findArenaHeaps(mem, s.mappings)
	if area := brkArea(s.mappings, p.layout); area.size() > 0 {
		heaps = append(heaps, glibcHeap{
			span: area, first: alignChunk(area.start), main: true,
			arena: findMainArena(mem, s.mappings, area),
			limit: func() uint64 {
				if end, err := p.readBrkEnd(); err == nil {
					return end
				}
				return area.end
			},
		})
	}
	slices.SortFunc(heaps, func(a, b glibcHeap) int { return cmp.Compare(a.start, b.start) })
	return countHeaps(mem, heaps, t, tensors, foreign)
}

// countHeaps walks heaps, which are sorted.
func countHeaps(mem *memory, heaps []glibcHeap, t *tally, tensors *tensorFinder, foreign bool) bool {
	mem.budget = maxFastbinReads
	fast := fastChunks(mem, heaps)

	var claims []claim
	var kept int64
	left := int64(maxHeapReads)
	resident := tally{runs: mem.resident}
	for _, h := range heaps {
		if len(claims) > 0 && h.start < claims[len(claims)-1].end {
			continue // a chunk's contents that look like a heap
		}
		// Enough to read it all and retry often; one bad heap must not starve the others.
		granted := min(left, 4*resident.untaken(h.span)/int64(pageSize)+1024)
		mem.budget = granted
		w := walker{mem: mem, heap: h, fast: fast, untaken: t.untaken, resident: resident.untaken, tensors: tensors}
		found := w.walk(foreign && h.main)
		left -= granted - mem.budget
		claims = append(claims, found...)
		if len(found) > 0 {
			kept += w.kept
			t.untouched += w.untouched
		}
	}
	t.take(anonPages, tensors.claims()...)
	t.take(anonPages, claims...)
	// A chunk may have been free when it was walked, and a tensor's by the time that its storage was.
	kept = min(kept, t.lines[Heap])
	t.lines[Heap] -= kept
	t.lines[HeapKept] += kept
	return len(claims) > 0
}

func alignChunk(addr uint64) uint64 { return (addr + 15) &^ 15 }

// findArenaHeaps finds the heaps of every arena but the main one.
func findArenaHeaps(mem *memory, mappings []mapping) []glibcHeap {
	var heaps []glibcHeap
	for _, m := range mappings {
		if !m.anonymous() || !m.perms.Write || m.name == "[heap]" {
			continue
		}
		for addr := mem.nextResident(m.start); addr < m.end; {
			if addr%heapAlignment == 0 {
				if h, ok := readHeapInfo(mem, addr); ok {
					heaps = append(heaps, h)
				}
			}
			addr = mem.nextResident(addr&^(heapAlignment-1) + heapAlignment)
		}
	}
	return heaps
}

func readHeapInfo(mem *memory, addr uint64) (glibcHeap, bool) {
	arena, previous := mem.word(addr+heapArena), mem.word(addr+heapPrevious)
	size, protected := mem.word(addr+heapSize), mem.word(addr+heapProtected)
	// An arena follows the heap_info of its first heap, which gives away that struct's size.
	infoSize := arena % heapAlignment
	holdsArena := arena-infoSize == addr
	if infoSize != oldHeapInfo && infoSize != newHeapInfo ||
		previous%heapAlignment != 0 || holdsArena != (previous == 0) ||
		size == 0 || size > protected || protected > heapAlignment || (size|protected)%pageSize != 0 {
		return glibcHeap{}, false
	}
	h := glibcHeap{span: span{addr, addr + protected}, first: addr + infoSize, arena: arena}
	if holdsArena {
		h.first = alignChunk(arena + arenaSize)
	}
	h.limit = func() uint64 {
		if now := mem.word(addr + heapSize); now > 0 && now <= heapAlignment && now%pageSize == 0 {
			size = now
		}
		return addr + size
	}
	return h, true
}

// findMainArena looks through libc's data for a malloc_state whose top is in
// the brk area. Its last bin is never used, and so points to itself.
func findMainArena(mem *memory, mappings []mapping, area span) uint64 {
	maxData := max(64<<10, 4*pageSize)
	for _, m := range mappings {
		name := path.Base(m.name)
		isLibc := strings.HasPrefix(name, "libc.so.6") || strings.HasPrefix(name, "libc-2.")
		if !isLibc || !m.perms.Write || m.size() > maxData {
			continue
		}
		// Downwards, for any empty bin looks the same.
		for bin := m.end - 16; bin >= m.start+arenaLastBin; bin -= 16 {
			if mem.nextResident(bin) != bin {
				continue
			}
			next, previous, _ := mem.pair(bin)
			arena := bin - arenaLastBin
			if next == bin-16 && previous == next && area.contains(mem.word(arena+arenaTop)) {
				return arena
			}
		}
	}
	return 0
}
