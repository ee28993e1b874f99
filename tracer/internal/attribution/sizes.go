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
	// kept is from the blocks of the last window that outlived it, and freed from those that outlived only their interval.
	kept, freed map[int64]uint32
	// grown is from the blocks that have needed the driver in a pause.
	grown map[int64]uint32
}

func (h *sizeHints) learn(kept, freed []SizeCount) {
	// A window that is cut short sees nothing, and disproves nothing.
	if len(kept)+len(freed) > 0 {
		h.kept, h.freed = majorities(kept), majorities(freed)
	}
}

func (h *sizeHints) grew(size int64, stack uint32) {
	// A job whose batches vary has new sizes for ever.
	const most = 4096
	if h.grown == nil || len(h.grown) == most {
		h.grown = make(map[int64]uint32)
	}
	h.grown[size] = stack
}

// ofLasting returns the stack of a block that has been in two lists, or zero.
func (h *sizeHints) ofLasting(size int64) uint32 {
	return cmp.Or(h.kept[size], h.grown[size], h.freed[size])
}

// ofNew returns the stack of a block that has been in no list before, or zero.
func (h *sizeHints) ofNew(size int64) uint32 {
	return cmp.Or(h.freed[size], h.grown[size], h.kept[size])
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
