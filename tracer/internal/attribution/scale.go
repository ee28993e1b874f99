package attribution

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/memphase/memphase/tracer/internal/caching"
)

// The smaller activations of a long batch fit in the cache, and have sizes that no window has seen. But the batch has
// scaled them as it has the larger ones, for which the driver was called.

// A scale is how many times their usual size the blocks of a phase may be.
type scale struct {
	phase *phaseProfile
	ratio float64
}

type scales []scale

// scalesOf takes the stacks that have just made blocks of some sizes.
func scalesOf(stacks map[int64]uint32, lineOf func(stack uint32) Line) (all scales) {
	// The largest blocks are least changed by rounding.
	const mostSizes = 16
	sizes := slices.Sorted(maps.Keys(stacks))
	for _, size := range sizes[max(0, len(sizes)-mostSizes):] {
		if line := lineOf(stacks[size]); line.size > 0 {
			// Attention grows with the square of the length, and other tensors with the length.
			ratio := float64(size) / float64(line.size)
			all = append(all, scale{line.phase, ratio}, scale{line.phase, math.Sqrt(ratio)})
		}
	}
	return all
}

// change reports whether the blocks of a line's phase have other sizes than usual.
func (all scales) change(line Line) bool {
	return slices.ContainsFunc(all, func(s scale) bool { return s.phase == line.phase && math.Abs(s.ratio-1) > 2.0/tolerance })
}

// keepersOf returns the likeliest lines to have kept blocks of a size, or nil. Sizes are round numbers, so several groups
// of lines can fit. The group wins that keeps most blocks, counted once for each scale that it fits.
func (all scales) keepersOf(size int64) (best []keeper) {
	votes, most := make(map[uint32]int64), int64(0)
	for _, s := range all {
		group := s.phase.keepersOf(int64(float64(size) / s.ratio))
		for _, k := range group {
			if votes[group[0].stack] += k.blocks; votes[group[0].stack] > most {
				best, most = group, votes[group[0].stack]
			}
		}
	}
	return best
}

// deal gives the wanted blocks in turn to the likeliest lines for their size.
func (all scales) deal(blocks []caching.Block, births []Birth, wanted func(index int) bool) {
	bySize := make(map[int64][]int)
	for i, b := range blocks {
		if size := cmp.Or(b.Requested, b.Size); wanted(i) {
			bySize[size] = append(bySize[size], i)
		}
	}
	for size, indexes := range bySize {
		keepers := all.keepersOf(size)
		for n := 0; keepers != nil && n < len(indexes); n++ {
			births[indexes[n]].Stack = keepers[n%len(keepers)].stack
		}
	}
}
