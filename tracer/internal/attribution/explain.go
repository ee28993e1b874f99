package attribution

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/tracer/internal/caching"
)

// A Request is an allocation that has failed.
type Request struct {
	Size int64
	Birth
}

// Explain completes the births of a list's blocks, given those that the Store knows. Blocks that are
// new get the interval of failed, whose size and stack are zero if no request has failed.
func (t *Table) Explain(blocks []caching.Block, births []Birth, failed Request) {
	fresh := t.bySegment(blocks)
	// What has just needed the driver says most about other new blocks of the same size.
	latest := make(map[int64]uint32)
	for i := range blocks {
		if birth, ok := fresh[i]; ok {
			latest[blocks[i].Size] = birth.Stack
		}
	}
	if _, ok := latest[failed.Size]; !ok && failed.HasStack() {
		latest[failed.Size] = failed.Stack | inferred
	}

	bySize := make(map[int]bool)
	for i := range blocks {
		b := &blocks[i]
		birth, isFresh := fresh[i]
		e, known := t.find(b)
		switch {
		// The Store's entry may be of an earlier block, if the segment was given back and got again.
		case isFresh && int32(birth.Interval-births[i].Interval) > 0, isFresh && births[i].Stack == 0:
			births[i] = birth
		case b.State != caching.Allocated || births[i].Stack != 0:
		case known && !e.stored:
			births[i] = t.birthOfLasting(&e)
		case latest[b.Size] != 0 && t.listed:
			births[i] = Birth{latest[b.Size], failed.Interval}
		case t.listed:
			births[i], bySize[i] = Birth{t.sizes.ofNew(b.Size), failed.Interval}, true
		}
	}
	if t.LineOf != nil {
		t.shareOut(blocks, births, latest, bySize, failed)
		if line := t.LineOf(failed.Stack | inferred); line.phase != nil && line.phase.forward != nil {
			t.findActivations(blocks, births, line)
		}
	}
	t.followSeen(blocks, births)
}

// shareOut deals the blocks whose stacks are doubtful to the lines that keep blocks of their size. latest has the stacks
// that have just asked for blocks of some sizes, and bySize the indexes of the blocks whose only clue was their size.
func (t *Table) shareOut(blocks []caching.Block, births []Birth, latest map[int64]uint32, bySize map[int]bool, failed Request) {
	scales, dealers := scalesOf(latest, t.LineOf), make(dealers)
	for i := range blocks {
		b, line := &blocks[i], t.LineOf(births[i].Stack)
		var keepers []keeper
		switch {
		// The line that called the driver may have made a temporary, whose place this block has taken.
		case latest[b.Size] != 0 && births[i].Stack&inferred != 0:
			if peers := line.peers(); peers != nil && !t.isOperand(b, failed) {
				keepers = scales.keepersOf(b, peers)
			}
		// A line's usual size says nothing once the batch has changed the sizes of its phase.
		case births[i].Stack == 0 && t.isYoung(b), bySize[i] && scales.change(line):
			keepers = scales.keepersOf(b, nil)
		}
		if keepers != nil {
			births[i].Stack = dealers.of(b.Size, keepers).next()
		}
	}
}

// isYoung reports whether a block has been allocated since the last list but one.
func (t *Table) isYoung(b *caching.Block) bool {
	e, known := t.find(b)
	return b.State == caching.Allocated && t.listed && (!known || e.recent && e.lists < 2)
}

// isOperand reports whether a block is likely to be what a request of the same size is computed from, as it is in the
// latest segment. It may be a temporary, but it has not yet given its place to a block that is kept.
func (t *Table) isOperand(b *caching.Block, request Request) bool {
	return len(t.segments) > 0 && b.Size == request.Size && b.Address == t.segments[len(t.segments)-1].start
}

// followSeen is for a pause that has just ended. The blocks that have been seen since, such as those of a
// model's later layers, say more than any other clue about the young ones of the same size from before,
// unless those were put down to another phase.
func (t *Table) followSeen(blocks []caching.Block, births []Birth) {
	seen := make(map[int64][]Birth)
	for i, b := range blocks {
		if e, known := t.find(&b); births[i].HasStack() && births[i].Stack&inferred == 0 && (!known || !e.stored) {
			seen[b.Size] = append(seen[b.Size], births[i])
		}
	}
	for _, all := range seen {
		slices.SortFunc(all, func(a, b Birth) int { return cmp.Compare(a.Stack, b.Stack) })
	}
	young := make(map[int64][]int)
	for i, b := range blocks {
		if !t.isYoung(&b) || seen[b.Size] == nil {
			continue
		}
		if births[i].Stack == 0 || births[i].Stack&inferred != 0 && t.inOnePhase(births[i].Stack, seen[b.Size][0].Stack) {
			young[b.Size] = append(young[b.Size], i)
		}
	}
	// Each line gets the same share of the young blocks as it has of the seen ones.
	for size, indexes := range young {
		for n, i := range indexes {
			model := seen[size][(2*n+1)*len(seen[size])/(2*len(indexes))]
			births[i].Stack = model.Stack | inferred
		}
	}
}

// inOnePhase reports whether the last window saw two stacks in the same phase, or saw neither.
func (t *Table) inOnePhase(a, b uint32) bool {
	return t.LineOf == nil || t.LineOf(a|inferred).phase == t.LineOf(b|inferred).phase
}

// Commit adds to a Store the blocks that Explain has given stacks, so that a search for their holders finds those.
// The next list drops the ones that are gone.
func (t *Table) Commit(blocks []caching.Block, births []Birth, store Store) {
	for i, b := range blocks {
		e, known := t.find(&b)
		if b.State != caching.Allocated || births[i].Stack&inferred == 0 || known && e.stored && e.Birth == births[i] {
			continue
		}
		if e.stored {
			store.Drop(e.Block)
		}
		block := Block{b.Address, b.Size, births[i]}
		t.blocks[b.Address] = entry{Block: block, stored: store.Add(block), recent: true}
	}
}

// Inferred returns the allocated blocks whose stacks are inferred.
func Inferred(blocks []caching.Block, births []Birth) (found []Block) {
	for i, b := range blocks {
		if b.State == caching.Allocated && births[i].Stack&inferred != 0 {
			found = append(found, Block{b.Address, b.Size, births[i]})
		}
	}
	return found
}
