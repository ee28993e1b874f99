package peak

import (
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
)

// A pass is a part of training. Most phases lie in none.
type pass string

const (
	forward   pass = "forward"
	backward  pass = "backward"
	optimizer pass = "optimizer"
)

// passOf returns the innermost pass that a phase lies in. A forward pass inside a backward one, which recomputes, is a part of that.
func passOf(phase string) (innermost pass) {
	for part := range strings.SplitSeq(phase, "/") {
		if p := pass(part); innermost != backward && (p == forward || p == backward || p == optimizer) {
			innermost = p
		}
	}
	return innermost
}

func inFile(f record.Frame, part string) bool { return strings.Contains(f.Function.File, part) }

func passesThrough(stack *record.Stack, part string) bool {
	return stack != nil && slices.ContainsFunc(stack.Frames, func(f record.Frame) bool { return inFile(f, part) })
}

// Files of PyTorch's.
const (
	modulesFolder  = "torch/nn/modules/"
	linearFile     = "torch/nn/modules/linear.py"
	checkpointFile = "torch/utils/checkpoint.py"
	engineFile     = "torch/autograd/graph.py"
	fsdpFolder     = "torch/distributed/fsdp/"
)

func callsModule(f record.Frame) bool {
	return f.Function.PlainName() == "_call_impl" && inFile(f, modulesFolder)
}

// recomputes reports whether a stack of a backward pass is running a checkpointed forward pass again.
func recomputes(stack *record.Stack) bool {
	i := slices.IndexFunc(stack.Frames, func(f record.Frame) bool { return inFile(f, checkpointFile) || inFile(f, engineFile) })
	return i >= 0 && inFile(stack.Frames[i], checkpointFile)
}

// gathers reports whether a stack is where FSDP puts together the parameters that a pass is about to use.
func gathers(stack *record.Stack) bool {
	return slices.ContainsFunc(stack.Frames, func(f record.Frame) bool {
		return strings.Contains(f.Function.Name, "unshard") && inFile(f, fsdpFolder)
	})
}

// layerCall returns the frames that lead to the outermost loop in a model's forward pass, if a stack
// is in a module that such a loop calls. The first of them has the loop.
func layerCall(stack *record.Stack) []record.Frame {
	inModel := false
	for i, f := range slices.Backward(stack.Frames) {
		inModel = inModel || callsModule(f)
		if inModel && slices.ContainsFunc(f.Function.Loops, func(l record.Loop) bool { return l.Contains(f.Position) }) {
			if slices.ContainsFunc(stack.Frames[:i], callsModule) {
				return stack.Frames[i:]
			}
			return nil
		}
	}
	return nil
}
