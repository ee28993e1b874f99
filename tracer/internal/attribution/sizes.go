package attribution

import (
	"cmp"
	"slices"
)

// A SizeCount is how many blocks of one size a stack was seen to make.
type SizeCount struct {
	Size  int64
	Stack uint32
	Count int
}

// sizeHints say which stack makes the blocks of each size. Their stacks are marked as inferred.
type sizeHints struct {
	// The first two are from blocks of the last window, and the third from blocks of a pause.
	outlivedWindow, outlivedInterval, neededDriver map[int64]uint32
	// piling has the stacks that any window has seen keep blocks from several intervals, as a leak or a buffer does.
	// A size that several stacks pile up alike has zero.
	piling map[int64]uint32
}

// mostSizes bounds the hints, for a job whose batches vary has new sizes for ever.
const mostSizes = 4096

// learn takes the blocks of a window that are still live, and counts of those that are not.
func (h *sizeHints) learn(kept []Block, freed []SizeCount) {
	// A window that is cut short sees nothing, and disproves nothing.
	if len(kept)+len(freed) == 0 {
		return
	}
	counts := make([]SizeCount, len(kept))
	for i, b := range kept {
		counts[i] = SizeCount{b.Size, b.Stack, 1}
	}
	h.outlivedWindow, h.outlivedInterval = majorities(counts), majorities(freed)
	if h.piling == nil || len(h.piling) > mostSizes {
		h.piling = make(map[int64]uint32)
	}
	counts = piles(kept)
	stacks := majorities(counts)
	for _, pile := range counts {
		h.piling[pile.Size] = stacks[pile.Size]
	}
}

// piles counts the blocks of each size and stack that come from several intervals. The activations or gradients of one step come from one.
func piles(blocks []Block) (counts []SizeCount) {
	const several = 3
	intervals := make(map[SizeCount][]uint32)
	for _, b := range blocks {
		key := SizeCount{Size: b.Size, Stack: b.Stack}
		intervals[key] = append(intervals[key], b.Interval)
	}
	for pile, born := range intervals {
		pile.Count = len(born)
		if slices.Sort(born); len(slices.Compact(born)) >= several {
			counts = append(counts, pile)
		}
	}
	return counts
}

func (h *sizeHints) grew(size int64, stack uint32) {
	if h.neededDriver == nil || len(h.neededDriver) == mostSizes {
		h.neededDriver = make(map[int64]uint32)
	}
	h.neededDriver[size] = stack
}

// ofLasting returns the stack of a block that has been in two lists, or zero.
func (h *sizeHints) ofLasting(size int64) uint32 {
	// The weaker hints would give the piles of all those stacks to one.
	if stack, piles := h.piling[size]; piles {
		return stack
	}
	return cmp.Or(h.outlivedWindow[size], h.neededDriver[size], h.outlivedInterval[size])
}

// ofNew returns the stack of a block that has been in no list before, or zero.
func (h *sizeHints) ofNew(size int64) uint32 {
	return cmp.Or(h.outlivedInterval[size], h.neededDriver[size], h.outlivedWindow[size])
}

// majorities returns, for each size, the stack that has made more than half of its blocks, if any has.
func majorities(counts []SizeCount) map[int64]uint32 {
	type key struct {
		size  int64
		stack uint32
	}
	byStack, bySize := make(map[key]int), make(map[int64]int)
	for _, c := range counts {
		byStack[key{c.Size, c.Stack}] += c.Count
		bySize[c.Size] += c.Count
	}
	stacks := make(map[int64]uint32)
	for k, count := range byStack {
		if 2*count > bySize[k.size] {
			stacks[k.size] = k.stack | inferred
		}
	}
	return stacks
}
