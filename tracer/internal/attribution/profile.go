package attribution

import (
	"cmp"
	"maps"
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
	// atOnce is the most blocks that it has kept from one interval.
	atOnce int64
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
	s.atOnce = max(s.atOnce, change.Born-change.Died)
	p.stacks[stack] = s
}

// IsEmpty reports whether no stack has allocated.
func (p *Profile) IsEmpty() bool { return len(p.stacks) == 0 }

// Reset forgets all stacks.
func (p *Profile) Reset() { clear(p.stacks) }

// A Line is what a window has shown of a stack: the mean size of its larger blocks, and its phase. Its zero value is of an unknown stack.
type Line struct {
	size  int64
	phase *phaseProfile
}

// A phaseProfile has the stacks of a phase that keep blocks, by their mean size.
type phaseProfile struct {
	keepers []keeper
	// bytes is what those have kept.
	bytes int64
	// forward is set only for the backward pass. It is the other phase that keeps most.
	forward *phaseProfile
}

// A keeper has an inferred stack.
type keeper struct {
	stack                uint32
	size, blocks, atOnce int64
}

// Lines returns what is known of each stack. label gives a stack's phase, and backward is a stack that has called a backward pass, or zero.
func (p *Profile) Lines(label func(stack uint32) uint32, backward uint32) map[uint32]Line {
	lines, phases := make(map[uint32]Line, len(p.stacks)), make(map[uint32]*phaseProfile)
	for stack, s := range p.stacks {
		phase := cmp.Or(phases[label(stack)], new(phaseProfile))
		lines[stack], phases[label(stack)] = Line{max(s.kept.mean(), s.temporary.mean()), phase}, phase
		// An interval that is cut by a drain or by the pause leaves a few temporaries looking kept.
		if 4*s.kept.blocks > s.temporary.blocks {
			phase.keepers = append(phase.keepers, keeper{stack | inferred, s.kept.mean(), s.kept.blocks, s.atOnce})
			phase.bytes += s.kept.bytes
		}
	}
	for _, phase := range phases {
		slices.SortFunc(phase.keepers, func(a, b keeper) int { return cmp.Or(cmp.Compare(a.size, b.size), cmp.Compare(a.stack, b.stack)) })
	}
	if pass := phases[label(backward)]; pass != nil && backward != 0 && len(phases) > 1 {
		delete(phases, label(backward))
		pass.forward = slices.MaxFunc(slices.Collect(maps.Values(phases)), func(a, b *phaseProfile) int { return cmp.Compare(a.bytes, b.bytes) })
	}
	return lines
}

// peers returns the stacks of the line's phase that keep blocks of the same size as its larger ones. Sizes vary with
// the batch, but stay equal to each other. A line that keeps its larger blocks is among its own peers.
func (l Line) peers() []keeper {
	if l.phase == nil {
		return nil
	}
	return l.phase.keepersOf(l.size)
}

// Intervals that were cut make equal mean sizes differ by up to one part in tolerance.
const tolerance = 100

// keepersOf returns the stacks that keep blocks of a size.
func (p *phaseProfile) keepersOf(size int64) (found []keeper) {
	// This bounds the work for a program that is one long list of like lines.
	const most = 32
	first := sort.Search(len(p.keepers), func(i int) bool { return p.keepers[i].size >= size-size/tolerance })
	for _, k := range p.keepers[first:min(first+most, len(p.keepers))] {
		if k.size <= size+size/tolerance {
			found = append(found, k)
		}
	}
	return found
}
