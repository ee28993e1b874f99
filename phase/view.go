package phase

import (
	"fmt"
	"path"
	"slices"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// A view is a stack, outermost frame first, with what the rules say of it.
type view struct {
	// frames are Python's, if the stack has any, and else native.
	frames []frame
	native bool
	ranges []openRange
	// own is the number of outer frames that are the job's own control flow. The
	// rest are inside an import or one of PyTorch's phases, whose loops are no
	// steps and whose functions are no phases.
	own int
	// entry is the index of the function that a framework has called, or -1.
	entry int
	// torchPhase is the outermost of PyTorch's phases.
	torchPhase string
	// optimizer is the index of the frame of an optimizer's step, or -1.
	optimizer  int
	inBackward bool
	// ticks is set in a scheduler's tick, which is no step.
	ticks bool
	// unreadable is set if some of the job's own frames are not known.
	unreadable bool
	importing  bool
	// awaiting is set for an event loop that is running none of the job's code.
	awaiting bool
}

// placesThread reports whether the view tells how far the job's code has got.
func (v *view) placesThread() bool {
	return !v.unreadable && !v.awaiting
}

type frame struct {
	record.Frame
	*role
}

func (f frame) inLoop() bool {
	return slices.ContainsFunc(f.Function.Loops, func(l record.Loop) bool { return l.Contains(f.Position) })
}

type openRange struct {
	*record.Function
	// depth is the number of frames outside it.
	depth int
}

func (r *Rules) view(stack *record.Stack) *view {
	kind := language(stack)
	v := &view{frames: make([]frame, 0, len(stack.Frames)), optimizer: -1, native: kind == record.NativeCode && len(stack.Frames) > 0}
	for _, f := range slices.Backward(stack.Frames) {
		if !f.Function.Kind.IsCode() {
			v.ranges = append(v.ranges, openRange{f.Function, len(v.frames)})
		} else if f.Function.Kind == kind {
			ro := r.role(f.Function)
			if ro.startsChild {
				// The frames so far are where the parent forked.
				v.frames, v.ranges = nil, nil
			}
			v.frames = append(v.frames, frame{f, ro})
		}
	}

	v.own = len(v.frames)
	for i, f := range v.frames {
		v.importing = v.importing || f.imports
		if f.torchPhase != "" && !f.serves || v.importing {
			v.own = min(v.own, i)
		}
		if v.torchPhase == "" {
			v.torchPhase = f.torchPhase
		}
		if f.isOptimizerStep && v.optimizer < 0 {
			v.optimizer = i
		}
		v.inBackward, v.ticks = v.inBackward || f.torchPhase == backward, v.ticks || f.ticks
		v.unreadable = v.unreadable || i < v.own && !v.native && f.Function.Name == record.UnknownFunction
	}
	if i := slices.IndexFunc(v.frames, func(f frame) bool { return f.inEventLoop }); i >= 0 {
		v.awaiting = !slices.ContainsFunc(v.frames[i:], func(f frame) bool { return f.source != library })
	}
	if v.entry = v.findEntry(ownCode); v.entry < 0 {
		v.entry = v.findEntry(installedPackage)
	}
	return v
}

// findEntry returns the index of the first function of a source that lower code
// has called, or -1 if code of that source is looping above it.
func (v *view) findEntry(of source) int {
	called := true
	for i, f := range v.frames[:v.own] {
		switch {
		case f.serves:
			return -1
		case f.source > of:
			called = true
		case f.Function.Wrapper:
		case called && f.source == of && phaseName(f.Function) != "" && !v.startsEventLoop(i):
			return i
		case f.inLoop():
			return -1
		default:
			called = false
		}
	}
	return -1
}

// startsEventLoop reports whether a frame only waits for an event loop, which calls the tasks.
func (v *view) startsEventLoop(index int) bool {
	inner := v.frames[index+1:]
	if next := slices.IndexFunc(inner, func(f frame) bool { return f.source == ownCode }); next >= 0 {
		inner = inner[:next]
	}
	return v.frames[index].source == ownCode && !v.frames[index].inLoop() && slices.ContainsFunc(inner, func(f frame) bool { return f.inEventLoop })
}

// first returns the index of the outermost frame that a rule of some kind in a set matches, or -1.
func (v *view) first(kind rules.Kind, set *rules.Set) int {
	return slices.IndexFunc(v.frames, func(f frame) bool { return f.is(kind, set) })
}

// callee returns the index of the first function from an index on that can
// name a phase, or -1.
func (v *view) callee(from int) int {
	for i := from; i < v.own; i++ {
		if f := v.frames[i]; f.source != library && !f.serves && phaseName(f.Function) != "" {
			return i
		}
	}
	return -1
}

// A loopID is one for or while statement.
type loopID struct {
	function *record.Function
	record.Loop
}

func (l loopID) String() string {
	return fmt.Sprintf("the loop at %s:%d", path.Base(l.function.File), l.Line)
}

// find returns the index of the frame that is in a loop, or -1.
func (v *view) find(loop loopID) int {
	return slices.IndexFunc(v.frames[:v.own], func(f frame) bool {
		return f.Function == loop.function && loop.Contains(f.Position)
	})
}

// diverge returns the index of the first frame at which two lists differ.
func diverge(a, b []frame) int {
	i := 0
	for i < min(len(a), len(b)) && a[i].Function == b[i].Function && a[i].Position == b[i].Position {
		i++
	}
	return i
}

// innermostLoop returns the innermost loop of a function around two positions.
func innermostLoop(f *record.Function, a, b int) (loopID, bool) {
	for _, loop := range slices.Backward(f.Loops) {
		if loop.Contains(a) && loop.Contains(b) {
			return loopID{f, loop}, true
		}
	}
	return loopID{}, false
}
