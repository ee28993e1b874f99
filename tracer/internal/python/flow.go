package python

import (
	"slices"
	"strings"
)

// A stretch is the code from the index start to just before end.
type stretch struct{ start, end int }

// A jump leads back. from is the index of its last unit.
type jump struct {
	from, to int
	// onlyHead is set if no jump of the same loop can lead elsewhere.
	onlyHead bool
}

// A flow holds the ways in which a function can leave the order of its bytecode.
type flow struct {
	length int
	// cold is the index from which code is only reached through an exception.
	// Before 3.12 such code stays where it was written, and cold is the length.
	cold   int
	guards []guard
	jumps  []jump
	// awaits are the small loops of await and yield from.
	awaits []stretch
	// asyncEnds holds the handlers that end an async for.
	asyncEnds map[int]bool
	// stores are met on the same walk.
	stores []store
}

func (r *release) readFlow(bytecode []byte, guards []guard) *flow {
	f := &flow{length: len(bytecode) / 2, cold: len(bytecode) / 2, guards: guards, asyncEnds: make(map[int]bool)}
	if r.handlers != nil {
		for _, g := range guards {
			f.cold = min(f.cold, g.handler)
		}
	}

	forHeads := make(map[int]bool)
	back := func(from, to int) jump { return jump{from, to, r.forIter == nil || forHeads[to]} }

	// start is where the instruction begins, with its prefixes.
	start, argument := 0, 0
	var at storePlace
	for next := 0; next < f.length; {
		index := next
		op := bytecode[2*index]
		argument = argument<<8&0xffffffff | int(bytecode[2*index+1])
		next = index + 1 + strings.IndexByte("0123456789abcdef", r.caches[op])
		switch target := next - argument; {
		case slices.Contains(r.extendedArg, op):
			continue
		case slices.Contains(r.handlers, op):
			// The table leaves out a handler that guards nothing.
			f.cold = min(f.cold, index)
		case slices.Contains(r.endAsyncFor, op):
			f.asyncEnds[start] = true
		case slices.Contains(r.forIter, op):
			forHeads[start] = true
		case slices.Contains(r.absoluteJumps, op) && argument>>r.byteShift <= index:
			f.jumps = append(f.jumps, back(index, argument>>r.byteShift))
		case slices.Contains(r.backwardJumps, op) && target >= 0:
			f.jumps = append(f.jumps, back(next-1, target))
		case slices.Contains(r.quietJumps, op) && target >= 0 && (index < f.cold || target >= f.cold):
			f.awaits = append(f.awaits, stretch{target, next})
		case slices.Contains(r.yieldFrom, op) && index > 0:
			// A frame that waits is set back by one, to run this again.
			f.awaits = append(f.awaits, stretch{index - 1, next})
		}
		if at.index = start; !f.addStores(r, op, argument, at) {
			at.run = next
		}
		if slices.Contains(r.statementEnds, op) {
			at.floor = next
		}
		start, argument = next, 0
	}
	return f
}
