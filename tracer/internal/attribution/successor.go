package attribution

import "slices"

// A buffer that is made anew at another size, such as a table of positions that has become too short, leaves no clue in its
// size, and may need no call to the driver. But so many long-lived blocks of one line die just as so many new ones are born.

// longLived is how many lists a block must have been in to count as that. Activations are in a few by chance.
const longLived = 5

// A death is that of a long-lived block, which the list with some number was the first to lack.
type death struct {
	stack uint32
	list  int
}

// findSuccessors gives lines to the blocks that have just become long-lived, and have none.
func (t *Table) findSuccessors(store Store) {
	// A list can fall between two of the births or deaths.
	first := t.lists - longLived
	t.deaths = slices.DeleteFunc(t.deaths, func(d death) bool { return d.list < first-1 })
	died := make(map[uint32]int)
	for _, d := range t.deaths {
		if d.list <= first+1 {
			died[d.stack|inferred]++
		}
	}
	if len(died) == 0 {
		return
	}
	born := make(map[int64][]entry)
	for _, e := range t.blocks {
		if e.recent && !e.HasStack() && (e.lists == longLived || e.lists == longLived+1) {
			born[e.Size] = append(born[e.Size], e)
		}
	}

	// Only counts that are equal, and unlike all others, are evidence.
	stacks, groups := make(map[int][]uint32), make(map[int]int)
	for stack, count := range died {
		stacks[count] = append(stacks[count], stack)
	}
	for _, group := range born {
		groups[len(group)]++
	}
	for _, group := range born {
		if n := len(group); len(stacks[n]) == 1 && groups[n] == 1 {
			for _, e := range group {
				t.blocks[e.Address] = t.enter(e, Birth{stacks[n][0], e.Interval}, store)
			}
		}
	}
}
