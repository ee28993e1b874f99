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

// scales are those of one list of blocks.
type scales struct {
	all []scale
	// likeliest has what keepersOf has found for each size.
	likeliest map[int64][]keeper
}

// scalesOf takes the stacks that have just made blocks of some sizes.
func scalesOf(stacks map[int64]uint32, lineOf func(stack uint32) Line) scales {
	var all []scale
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
	return scales{all, make(map[int64][]keeper)}
}

// change reports whether the blocks of a line's phase have other sizes than usual.
func (ss scales) change(line Line) bool {
	return slices.ContainsFunc(ss.all, func(s scale) bool { return s.phase == line.phase && math.Abs(s.ratio-1) > 2.0/tolerance })
}

// keepersOf returns the likeliest lines to have kept a block, or else some others.
func (ss scales) keepersOf(b *caching.Block, otherwise []keeper) []keeper {
	size := cmp.Or(b.Requested, b.Size)
	keepers, known := ss.likeliest[size]
	if !known {
		keepers = ss.elect(size)
		ss.likeliest[size] = keepers
	}
	if keepers == nil {
		return otherwise
	}
	return keepers
}

// elect picks among the groups of lines that fit a size, which can be several as sizes are round
// numbers. The group wins that fits most scales, and then the one that keeps most blocks.
func (ss scales) elect(size int64) (best []keeper) {
	votes, mostVotes, mostBlocks := make(map[uint32]int), 0, int64(0)
	for _, s := range ss.all {
		group := s.phase.keepersOf(int64(float64(size) / s.ratio))
		if group == nil {
			continue
		}
		var blocks int64
		for _, k := range group {
			blocks += k.blocks
		}
		votes[group[0].stack]++
		if n := votes[group[0].stack]; n > mostVotes || n == mostVotes && blocks > mostBlocks {
			best, mostVotes, mostBlocks = group, n, blocks
		}
	}
	return best
}
