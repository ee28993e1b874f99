package attribution

import (
	"cmp"
	"maps"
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
	piling map[int64]*pile
}

// A pile is the lines that keep blocks of one size for many steps. A graph that is kept has several.
type pile struct {
	lines []SizeCount
	// dealt counts the blocks that each line has been given.
	dealt []int
}

// stackFor returns the stack for a block of the pile that has some stack so far. The lines
// get the same shares of such blocks as they had of those that were seen.
func (p *pile) stackFor(stack uint32) uint32 {
	next := 0
	for i, line := range p.lines {
		if line.Stack == stack {
			return stack
		}
		if (2*p.dealt[i]+1)*p.lines[next].Count < (2*p.dealt[next]+1)*line.Count {
			next = i
		}
	}
	p.dealt[next]++
	return p.lines[next].Stack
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
		h.piling = make(map[int64]*pile)
	}
	maps.Copy(h.piling, piles(kept))
}

// piles returns, by size, the stacks whose blocks come from several intervals. The activations or gradients of one step come from one.
func piles(blocks []Block) map[int64]*pile {
	const several = 3
	intervals := make(map[SizeCount][]uint32)
	for _, b := range blocks {
		key := SizeCount{Size: b.Size, Stack: b.Stack}
		intervals[key] = append(intervals[key], b.Interval)
	}
	bySize := make(map[int64]*pile)
	for _, line := range slices.SortedFunc(maps.Keys(intervals), func(a, b SizeCount) int { return cmp.Compare(a.Stack, b.Stack) }) {
		born := intervals[line]
		line.Stack, line.Count = line.Stack|inferred, len(born)
		if slices.Sort(born); len(slices.Compact(born)) < several {
			continue
		}
		p := cmp.Or(bySize[line.Size], new(pile))
		p.lines, p.dealt, bySize[line.Size] = append(p.lines, line), append(p.dealt, 0), p
	}
	return bySize
}

func (h *sizeHints) grew(size int64, stack uint32) {
	if h.neededDriver == nil || len(h.neededDriver) == mostSizes {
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
