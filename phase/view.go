package phase

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
)

// A view is a stack, outermost frame first, with what the rules say of it.
type view struct {
	frames []frame
	// own is the number of outer frames that are the job's own control flow. The
	// rest are inside an import or one of PyTorch's phases, whose loops are no
	// steps and whose functions are no phases.
	own int
	// step is the index of the frame that matches --step, or -1.
	step int
	// torchPhase is the outermost of PyTorch's phases.
	torchPhase string
	// optimizer is the index of the frame of an optimizer's step, or -1.
	optimizer  int
	inBackward bool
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

func (r *Rules) view(stack *record.Stack) *view {
	v := &view{own: len(stack.Frames), step: -1, optimizer: -1}
	seen := 0
	for _, f := range slices.Backward(stack.Frames) {
		ro := r.role(f.Function)
		if ro.startsChild {
			// The frames so far are where the parent forked.
			*v = view{own: len(stack.Frames) - seen, step: -1, optimizer: -1}
		}
		i := len(v.frames)
		seen++
		v.frames = append(v.frames, frame{f, ro})

		v.importing = v.importing || strings.HasPrefix(f.Function.File, "<frozen importlib")
		if ro.torchPhase != "" && !ro.serves || v.importing {
			v.own = min(v.own, i)
		}
		if v.torchPhase == "" {
			v.torchPhase = ro.torchPhase
		}
		if ro.isStep && v.step < 0 {
			v.step = i
		}
		if ro.isOptimizerStep && v.optimizer < 0 {
			v.optimizer = i
		}
		v.inBackward = v.inBackward || ro.torchPhase == backward
		v.unreadable = v.unreadable || i < v.own && f.Function.Name == record.UnknownFunction
	}
	if i := slices.IndexFunc(v.frames, func(f frame) bool { return strings.Contains(f.Function.File, "/asyncio/") }); i >= 0 {
		v.awaiting = !slices.ContainsFunc(v.frames[i:], func(f frame) bool { return f.source != library })
	}
	return v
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
