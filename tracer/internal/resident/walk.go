package resident

import "slices"

// A chunk begins with the size of the one before, if that is free, and then its own size and flags.
const (
	chunkHeader = 16
	minChunk    = 32

	previousInUse = 1
	isMmapped     = 2
	nonMainArena  = 4
	chunkFlags    = 7
)

const (
	// A failed step is tried again from 1, 2, 4 and so on chunks back.
	maxRetries  = 8
	trailLength = 1 << maxRetries
	// So many sound chunks in a row do not occur by chance.
	convincingChain = 8
)

// A walker follows the chunks of one heap, while the process changes them.
type walker struct {
	mem     *memory
	heap    glibcHeap
	fast    []uint64
	untaken func(span) int64
	// resident counts pages whatever else they were taken for.
	resident func(span) int64
	tensors  *tensorFinder

	limit uint64
	sums
	trail [trailLength]position
}

// A position is where the walk has been, and can return to.
type position struct {
	addr uint64
	sums
}

// sums are what the walk has found so far.
type sums struct {
	kept      int64 // resident bytes in free chunks
	untouched int64 // the other bytes of chunks in use
}

// walk returns sorted claims: Heap for what it walked, of which w.kept bytes
// are free, and noLine for the gaps. It returns none if the heap is not
// glibc's. With strict, any gap is taken as proof that it is not.
func (w *walker) walk(strict bool) []claim {
	var claims []claim
	w.refresh()
	walked := false
	for start, addr := w.heap.start, w.heap.first; start < w.heap.end; {
		end := w.follow(addr)
		if strict && end < w.heap.end {
			return nil
		}
		if end > addr {
			claims, walked = append(claims, claim{span{start, end}, Heap}), true
		} else {
			end = start
		}
		addr = w.nextChain(max(end, addr) + chunkHeader)
		if end < addr {
			claims = append(claims, claim{span{end, addr}, noLine})
			w.tensors.missed()
		}
		start = addr
	}
	if !walked {
		return nil
	}
	return claims
}

func (w *walker) refresh() {
	w.mem.forget()
	w.limit = w.heap.limit()
}

// follow walks from the chunk at addr, and returns how far it got.
func (w *walker) follow(addr uint64) uint64 {
	var steps, oldest, retries int
	var stuck position // the furthest point of failure
	for addr < w.heap.end {
		w.trail[steps%trailLength] = position{addr, w.sums}
		oldest = max(oldest, steps-trailLength+1)
		// This comes first, so that pages are read in order.
		tensor := w.tensors.tensorAt(w.mem, addr)
		next, free, ok := w.step(addr)
		if ok {
			if next >= w.limit { // what lies past the top is being given back
				next = w.heap.end
			}
			chunk := span{addr, min(next, w.heap.end)}
			if free || w.inFastbin(addr) {
				w.kept += w.untaken(chunk)
			} else if chunk.size() > pageSize && w.resident != nil {
				w.untouched += int64(chunk.size()) - w.resident(chunk)
			} else if tensor.Size > 0 {
				w.tensors.Tensors = append(w.tensors.Tensors, tensor)
			}
			addr = next
			steps++
			continue
		}

		if addr > stuck.addr {
			stuck, retries = position{addr, w.sums}, 0
		}
		if retries == maxRetries || w.mem.budget <= 0 {
			w.sums = stuck.sums
			return stuck.addr
		}
		// The chunk may have been merged into an earlier one, and its header overwritten.
		steps = max(oldest, steps-1<<retries)
		addr, w.sums = w.trail[steps%trailLength].addr, w.trail[steps%trailLength].sums
		retries++
		w.refresh()
	}
	return w.heap.end
}

// step checks the chunk at addr against the header that follows it.
func (w *walker) step(addr uint64) (next uint64, free, ok bool) {
	if addr >= w.limit {
		return 0, false, false
	}
	if w.limit-addr <= minChunk { // the least top, or the fence that ends a full heap
		return w.limit, true, true
	}
	_, header, ok := w.mem.pair(addr)
	size := header &^ chunkFlags
	if !ok || !w.plausible(addr, header) {
		return 0, false, false
	}
	next = addr + size
	if next == w.limit {
		return next, true, header&previousInUse != 0 // the top
	}
	footer, nextHeader, ok := w.mem.pair(next)
	if !ok {
		return 0, false, false
	}
	atFence := w.limit-next <= minChunk
	// A pair of bare headers ends the chunks where someone else has called sbrk.
	atBreak := w.heap.main && nextHeader&^previousInUse == chunkHeader
	if !atFence && !atBreak && !w.plausible(next, nextHeader) {
		return 0, false, false
	}
	if nextHeader&previousInUse == 0 {
		// Free neighbours are always merged.
		return next, true, footer == size && header&previousInUse != 0
	}
	return next, false, w.heap.main || atFence || header&nonMainArena != 0
}

func (w *walker) plausible(addr, header uint64) bool {
	size := header &^ chunkFlags
	return size >= minChunk && size%16 == 0 && size <= w.limit-addr &&
		header&isMmapped == 0 && (!w.heap.main || header&nonMainArena == 0)
}

func (w *walker) inFastbin(addr uint64) bool {
	if len(w.fast) == 0 {
		return false
	}
	_, found := slices.BinarySearch(w.fast, addr)
	return found
}

// nextChain returns the first address from addr on at which chunks resume, or the heap's end.
func (w *walker) nextChain(addr uint64) uint64 {
	for ; w.mem.budget > 0; addr += chunkHeader {
		if !w.mem.cached.contains(addr) {
			addr = w.mem.nextResident(addr)
		}
		if addr >= min(w.heap.end, w.limit-minChunk) {
			break
		}
		if _, header, ok := w.mem.pair(addr); ok && w.plausible(addr, header) && w.beginsChain(addr) {
			return addr
		}
	}
	return w.heap.end
}

func (w *walker) beginsChain(addr uint64) bool {
	for range convincingChain {
		next, _, ok := w.step(addr)
		if !ok || next == w.limit {
			return ok
		}
		addr = next
	}
	return true
}
