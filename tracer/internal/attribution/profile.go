package attribution

import (
	"cmp"
	"slices"
	"sort"

	"github.com/memphase/memphase/tracer/internal/bpf"
)

// A Profile has what each stack did with CUDA tensors in the latest window. Its zero value is ready.
//
// It corrects the stacks of the driver's calls. A temporary, such as the scores of attention, often needs the new
// segment, and is gone at once. Its place is then taken by a tensor of the same size that is kept for the backward pass.
type Profile struct {
	stacks map[uint32]stackProfile
}

type stackProfile struct {
	// kept outlived their interval, and temporary did not.
	kept, temporary sum
}

type sum struct{ blocks, bytes int64 }

func (s sum) mean() int64 { return s.bytes / max(s.blocks, 1) }

// Add takes the sums of a stack over an interval in which it has allocated.
func (p *Profile) Add(stack uint32, change *bpf.KernelChange) {
	if !(Birth{Stack: stack}).HasStack() || change.Died > change.Born {
		return
	}
	if p.stacks == nil {
		p.stacks = make(map[uint32]stackProfile)
	}
	s := p.stacks[stack]
	s.temporary = sum{s.temporary.blocks + change.Died, s.temporary.bytes + change.Freed}
	s.kept = sum{s.kept.blocks + change.Born - change.Died, s.kept.bytes + change.Allocated - change.Freed}
	p.stacks[stack] = s
}

// Reset forgets all stacks.
func (p *Profile) Reset() { clear(p.stacks) }

// Keepers returns, for each stack, those that keep blocks of the same mean size as its larger ones, in the same phase. Sizes vary
// with the batch, but stay equal to each other. A stack that keeps its larger blocks is among its own. label gives a stack's phase.
func (p *Profile) Keepers(label func(stack uint32) uint32) map[uint32][]uint32 {
	// An interval that is cut by a drain or by the pause makes the means differ by about so small a part.
	const tolerance = 100
	type keeper struct {
		stack uint32
		size  int64
	}
	byLabel := make(map[uint32][]keeper)
	for stack, s := range p.stacks {
		// The same cut leaves a few temporaries looking kept.
		if 4*s.kept.blocks > s.temporary.blocks {
			byLabel[label(stack)] = append(byLabel[label(stack)], keeper{stack | inferred, s.kept.mean()})
		}
	}
	for _, all := range byLabel {
		slices.SortFunc(all, func(a, b keeper) int { return cmp.Or(cmp.Compare(a.size, b.size), cmp.Compare(a.stack, b.stack)) })
	}

	keepers := make(map[uint32][]uint32)
	for stack, s := range p.stacks {
		// This bounds the work for a program that is one long list of like lines.
		const most = 32
		all, size := byLabel[label(stack)], max(s.kept.mean(), s.temporary.mean())
		first := sort.Search(len(all), func(i int) bool { return all[i].size >= size-size/tolerance })
		for _, k := range all[first:min(first+most, len(all))] {
			if k.size <= size+size/tolerance {
				keepers[stack] = append(keepers[stack], k.stack)
			}
		}
	}
	return keepers
}
