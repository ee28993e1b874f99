package attribution

import (
	"cmp"
	"maps"
	"slices"

	"github.com/memphase/memphase/tracer/internal/caching"
)

// A backward pass asks for blocks of the sizes of the activations, which are still there. So its requests say
// nothing of who made the other blocks of such a size. They only show how far the batch has scaled the activations.

// workingCopies is how many blocks of one size a backward pass is taken to have itself: the gradients of an output and of an input.
const workingCopies = 2

// findActivations is for a list from within a backward pass. It gives the young blocks that have no
// line, or only the pass's, to the lines that keep blocks for the pass, as far as those have room for them.
func (t *Table) findActivations(blocks []caching.Block, births []Birth, pass Line) {
	doubtful := make(map[int64][]int)
	for i := range blocks {
		b, stack := &blocks[i], births[i].Stack
		isGradient := t.LineOf(t.sizes.outlivedInterval[b.Size]).phase == pass.phase
		if t.isYoung(b) && !isGradient && (stack == 0 || stack&inferred != 0 && t.LineOf(stack).phase == pass.phase) {
			size := cmp.Or(b.Requested, b.Size)
			doubtful[size] = append(doubtful[size], i)
		}
	}
	forward := pass.phase.forward
	ratio := fitRatio(forward, doubtful)
	if ratio == 0 {
		return
	}
	for size, indexes := range doubtful {
		keepers := forward.keepersOf(int64(float64(size) / ratio))
		d := dealer{keepers, make([]int64, len(keepers))}
		for _, i := range indexes[:activationsAmong(len(indexes), keepers)] {
			births[i].Stack = d.next()
		}
	}
}

// activationsAmong returns how many of some blocks of one size are taken to be from the lines that keep that size.
func activationsAmong(blocks int, keepers []keeper) int {
	var room int64
	for _, k := range keepers {
		room += k.atOnce
	}
	return min(blocks, int(room))
}

// fitRatio returns the scale at which the lines of a phase explain most bytes of some blocks, which are by size.
// It returns zero if there are no more of those than a backward pass could have by itself.
func fitRatio(phase *phaseProfile, blocks map[int64][]int) (best float64) {
	// The largest blocks are least changed by rounding. This bounds the work, too.
	const mostSizes, mostKeepers = 16, 64
	bytes := func(size int64) int64 { return size * int64(len(blocks[size])) }
	sizes := slices.SortedFunc(maps.Keys(blocks), func(a, b int64) int { return cmp.Or(cmp.Compare(bytes(b), bytes(a)), cmp.Compare(b, a)) })
	sizes = sizes[:min(len(sizes), mostSizes)]
	lead := slices.IndexFunc(sizes, func(size int64) bool { return len(blocks[size]) > workingCopies })
	if lead < 0 {
		return 0
	}
	var most int64
	// Of two scales that explain as much, the smaller wins.
	for _, k := range slices.Backward(phase.keepers[max(0, len(phase.keepers)-mostKeepers):]) {
		ratio, explained := float64(sizes[lead])/float64(k.size), int64(0)
		for _, size := range sizes {
			explained += size * int64(activationsAmong(len(blocks[size]), phase.keepersOf(int64(float64(size)/ratio))))
		}
		if explained > most {
			best, most = ratio, explained
		}
	}
	return best
}
