package attribution

import "cmp"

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
}

func (h *sizeHints) learn(kept, freed []SizeCount) {
	// A window that is cut short sees nothing, and disproves nothing.
	if len(kept)+len(freed) > 0 {
		h.outlivedWindow, h.outlivedInterval = majorities(kept), majorities(freed)
	}
}

func (h *sizeHints) grew(size int64, stack uint32) {
	// A job whose batches vary has new sizes for ever.
	const most = 4096
	if h.neededDriver == nil || len(h.neededDriver) == most {
		h.neededDriver = make(map[int64]uint32)
	}
	h.neededDriver[size] = stack
}

// ofLasting returns the stack of a block that has been in two lists, or zero.
func (h *sizeHints) ofLasting(size int64) uint32 {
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
