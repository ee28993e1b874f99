package python

import (
	"cmp"
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
)

// findLoops returns the loops of a function, which are its backward jumps, and
// the position at which its out-of-line exception handlers start. Those jump
// back too, but only to resume. So from 3.12 a loop is missed if only an
// exception can lead to it, or round it.
func (r *release) findLoops(bytecode []byte, lines lineTable) (loops []record.Loop, handlers int) {
	position, argument := 0, 0
	for position < len(bytecode)/2 {
		op := bytecode[2*position]
		if slices.Contains(r.handlers, op) {
			break
		}
		argument = argument<<8&0xffffffff | int(bytecode[2*position+1])
		position += 1 + strings.IndexByte("0123456789abcdef", r.caches[op])
		if slices.Contains(r.backwardJumps, op) && argument <= position {
			loops = append(loops, record.Loop{First: position - argument, Last: position - 1})
		}
		if !slices.Contains(r.extendedArg, op) {
			argument = 0
		}
	}

	loops = mergeJumps(loops)
	for i, loop := range loops {
		// The test of a while loop is compiled at its end.
		loops[i].Line = min(lines.at(loop.First), lines.at(loop.Last))
	}
	return loops, position
}

// mergeJumps makes one loop of the jumps that belong to it: each continue, and
// each branch that ends the body, has its own.
func mergeJumps(jumps []record.Loop) []record.Loop {
	slices.SortFunc(jumps, func(a, b record.Loop) int {
		return cmp.Or(cmp.Compare(a.First, b.First), cmp.Compare(b.Last, a.Last))
	})
	var loops []record.Loop
	var enclosing []int
	for _, jump := range jumps {
		for len(enclosing) > 0 && !loops[enclosing[len(enclosing)-1]].Contains(jump.First) {
			enclosing = enclosing[:len(enclosing)-1]
		}
		if len(enclosing) > 0 {
			if outer := &loops[enclosing[len(enclosing)-1]]; jump.First == outer.First || jump.Last > outer.Last {
				outer.Last = max(outer.Last, jump.Last)
				continue
			}
		}
		enclosing = append(enclosing, len(loops))
		loops = append(loops, jump)
	}
	return loops
}
