package peak

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
)

// layers is the part of some activations that a model's repeated layers have made.
type layers struct {
	stacks map[*record.Stack]bool
	// bytes is all of it, and inputs what checkpointing each layer would keep in its place.
	bytes, inputs int64
	// recomputed is what the backward pass would need to run the largest layer again.
	recomputed int64
	// casts is what linear layers have made, if they keep copies of their weights, as under autocast.
	casts int64
}

// saving returns what checkpointing would take off the activations, or zero if that is not worth it.
func (all *layers) saving() int64 {
	const leastPart = 10
	if saving := all.bytes - all.inputs - all.recomputed; saving > all.bytes/leastPart {
		return saving
	}
	return 0
}

// findLayers takes each loop over modules for a stack of like layers. Most of its lines then have one block for each
// layer, and the middle size of those blocks is that of the hidden state, which is a layer's input. In a layer that
// is mostly wide, the hidden state is the smaller block that it makes last.
func findLayers(activations holdings) layers {
	loops := make(map[string][]*record.Stack)
	for stack := range activations {
		if passesThrough(stack, checkpointFile) {
			return layers{}
		}
		if frames := layerCall(stack); frames != nil {
			var key strings.Builder
			for _, f := range frames {
				fmt.Fprintln(&key, f.Place())
			}
			loops[key.String()] = append(loops[key.String()], stack)
		}
	}
	all := layers{stacks: make(map[*record.Stack]bool)}
	for _, stacks := range loops {
		all.addLoop(activations, stacks)
	}
	return all
}

func (all *layers) addLoop(activations holdings, stacks []*record.Stack) {
	count := commonestCount(activations, stacks)
	if count < 2 {
		return
	}
	var bytes, largest, linear, doubled int64
	var last amount
	var sizes []int64
	slices.SortFunc(stacks, byOrderOfCalls)
	for _, stack := range stacks {
		a := activations[stack]
		// The loop may also call an embedding or a head, once.
		if 2*a.blocks <= count {
			continue
		}
		all.stacks[stack], bytes, largest = true, bytes+a.bytes, max(largest, a.mean())
		last = a
		// By the time that the backward pass reaches an operation, it has freed what the later ones saved.
		all.recomputed = max(all.recomputed, bytes/count+mostCopies*a.mean())
		isLinear := passesThrough(stack, linearFile)
		if isLinear {
			linear += a.bytes
		}
		// A linear layer that keeps more than its output has cast its weight and its input, whose sizes say nothing of the hidden state.
		if isLinear && a.blocks >= 2*count {
			doubled += a.bytes
		} else {
			sizes = append(sizes, a.mean())
		}
	}
	input := largest
	if slices.Sort(sizes); sizes != nil {
		input = sizes[(len(sizes)-1)/2]
	}
	if 2*last.blocks < 3*count {
		input = min(input, last.mean())
	}
	all.bytes += bytes
	all.inputs += count * input
	if 2*doubled > linear {
		all.casts += linear
	}
}

// mostCopies is [workingCopies] for an operation such as softmax, whose backward pass has a temporary of its own.
const mostCopies = workingCopies + 1

// byOrderOfCalls orders stacks as straight code would reach them.
func byOrderOfCalls(a, b *record.Stack) int {
	outermostFirst := func(s *record.Stack) []record.Frame {
		frames := slices.Clone(s.Frames)
		slices.Reverse(frames)
		return frames
	}
	return slices.CompareFunc(outermostFirst(a), outermostFirst(b), func(x, y record.Frame) int {
		return cmp.Or(cmp.Compare(x.Function.Name, y.Function.Name), cmp.Compare(x.Position, y.Position))
	})
}

// commonestCount returns the number of blocks that most stacks have, or the least of several such.
func commonestCount(activations holdings, stacks []*record.Stack) (commonest int64) {
	votes := make(map[int64]int)
	for _, stack := range stacks {
		if n := activations[stack].blocks; n > 1 {
			votes[n]++
		}
	}
	for _, n := range slices.Sorted(maps.Keys(votes)) {
		if votes[n] > votes[commonest] {
			commonest = n
		}
	}
	return commonest
}
