package chart

import (
	"cmp"
	"maps"
	"slices"

	"github.com/memphase/memphase/record"
)

// jumps returns up to so many steps, in order, whose peak in some pool is far from that of the step before.
// A point that covered both would show the higher for the lower.
func (s *Subject) jumps(most int) []int {
	// A jump is at least the pool's peak over leastPart, and usualTimes the usual difference.
	const leastPart, usualTimes = 50, 4
	steps := s.Process.Observed.Timeline.Steps
	peaks := make(map[record.Pool][]int64)
	for i, step := range steps {
		for _, u := range step.Usage {
			if !hasStacks(u.Pool) && !u.Pool.View.IsResident() {
				continue
			}
			if peaks[u.Pool] == nil {
				peaks[u.Pool] = make([]int64, len(steps))
			}
			peaks[u.Pool][i] = u.Peak
		}
	}
	sizes := make(map[int]int64)
	for _, levels := range peaks {
		differences := make([]int64, len(levels))
		for i := 1; i < len(levels); i++ {
			differences[i] = distance(levels[i], levels[i-1])
		}
		least := max(slices.Max(levels)/leastPart, usualTimes*slices.Sorted(slices.Values(differences))[len(levels)/2])
		for i, d := range differences {
			if d > least {
				sizes[steps[i].Number] = max(sizes[steps[i].Number], d)
			}
		}
	}
	jumps := slices.SortedFunc(maps.Keys(sizes), func(a, b int) int { return cmp.Or(cmp.Compare(sizes[b], sizes[a]), a-b) })
	return slices.Sorted(slices.Values(jumps[:min(len(jumps), most)]))
}
