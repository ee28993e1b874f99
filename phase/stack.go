package phase

import (
	"fmt"
	"path"
	"slices"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// A callStack is a stack, outermost frame first, with what the rules say of it.
// It does not depend on a plan.
type callStack struct {
	// frames are Python's, if the stack has any, and else native.
	frames []frame
	native bool
	ranges []openRange
	// control is the number of outer frames that are the job's control flow. The
	// rest are inside an import or one of PyTorch's phases, whose loops are no
	// steps and whose functions are no phases.
	control int
	// entry is the index of the job's function that a framework has called, or -1.
	entry int
	// torchPhase is the outermost of PyTorch's phases.
	torchPhase string
	// optimizer is the index of the frame of an optimizer's step, or -1.
	optimizer  int
	inBackward bool
	// inTick is set in a scheduler's tick, which is no step.
	inTick bool
	// unreadable is set if some frames of the job's control flow are not known.
	unreadable bool
	importing  bool
	// awaiting is set for an event loop that is running none of the job's code.
	awaiting bool
	// shell is inCell if the frames begin with a statement of a notebook's cell. Those of IPython are then left out.
	shell shellState
}

type frame struct {
	record.Frame
	*functionInfo
}

func (f frame) inLoop() bool {
	return slices.ContainsFunc(f.Function.Loops, func(l record.Loop) bool { return l.Contains(f.Position) })
}

// statementRule returns the strongest rule that makes a phase of the frame's statement, or nil.
func (f frame) statementRule() *rules.Rule {
	if i := slices.IndexFunc(f.statementRules, func(rule *rules.Rule) bool { return rule.MatchesStatement(f.Frame) }); i >= 0 {
		return f.statementRules[i]
	}
	return nil
}

// An openRange is a mark, or a range of NVTX or record_function, that a stack is in.
type openRange struct {
	*record.Function
	// depth is the number of frames outside the range.
	depth int
}

func newCallStack(r *Rules, stack *record.Stack) *callStack {
	kind := language(stack)
	s := &callStack{frames: make([]frame, 0, len(stack.Frames)), optimizer: -1, native: kind == record.NativeCode && len(stack.Frames) > 0}
	for _, f := range slices.Backward(stack.Frames) {
		switch f.Function.Kind {
		case record.Range, record.Mark:
			s.ranges = append(s.ranges, openRange{f.Function, len(s.frames)})
		case kind:
			info := r.infoOf(f.Function)
			if info.startsChild {
				// The frames so far are where the parent forked.
				s.frames, s.ranges, s.shell = nil, nil, noShell
			} else if s.beginsCell(f.Function, info) {
				s.frames, s.ranges, s.shell = nil, nil, inCell
			}
			s.shell = max(s.shell, info.shell)
			s.frames = append(s.frames, frame{f, info})
		}
	}

	s.control = len(s.frames)
	for i, f := range s.frames {
		s.importing = s.importing || f.imports
		if f.torchPhase != "" && !f.isWorkerLoop || s.importing {
			s.control = min(s.control, i)
		}
		if s.torchPhase == "" {
			s.torchPhase = f.torchPhase
		}
		if f.isOptimizerStep && s.optimizer < 0 {
			s.optimizer = i
		}
		s.inBackward = s.inBackward || f.torchPhase == backward
		s.inTick = s.inTick || f.isTick
		s.unreadable = s.unreadable || i < s.control && !s.native && f.Function.Name == record.UnknownFunction
	}
	if i := slices.IndexFunc(s.frames, func(f frame) bool { return f.inEventLoop }); i >= 0 {
		s.awaiting = !slices.ContainsFunc(s.frames[i:], func(f frame) bool { return f.owner != library })
	}
	s.entry = s.findEntry(ownCode)
	if s.entry < 0 {
		s.entry = s.findEntry(installedPackage)
	}
	return s
}

// showsProgress reports whether the stack tells how far the job's code has got.
func (s *callStack) showsProgress() bool {
	return !s.unreadable && !s.awaiting
}

// findEntry returns the index of the first function of an owner that is called by
// code further from the user: by a package or a library, for the user's own. It
// returns -1 if the owner's code is looping above that call.
func (s *callStack) findEntry(of owner) int {
	called := true
	for i, f := range s.frames[:s.control] {
		switch {
		case f.isWorkerLoop:
			return -1
		case f.owner > of:
			called = true
		case f.Function.Wrapper:
		case called && f.owner == of && phaseName(f.Function) != "" && !s.startsEventLoop(i):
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
func (s *callStack) startsEventLoop(index int) bool {
	inner := s.frames[index+1:]
	if next := slices.IndexFunc(inner, func(f frame) bool { return f.owner == ownCode }); next >= 0 {
		inner = inner[:next]
	}
	return s.frames[index].owner == ownCode && !s.frames[index].inLoop() && slices.ContainsFunc(inner, func(f frame) bool { return f.inEventLoop })
}

// firstMatch returns the index of the outermost frame that a rule of some kind in a set matches, or -1.
func (s *callStack) firstMatch(kind rules.Kind, set *rules.Set) int {
	return slices.IndexFunc(s.frames, func(f frame) bool { return f.matches(kind, set) })
}

// callee returns the index of the first function from an index on that can
// name a phase, or -1.
func (s *callStack) callee(from int) int {
	for i := from; i < s.control; i++ {
		if f := s.frames[i]; f.owner != library && !f.isWorkerLoop && phaseName(f.Function) != "" {
			return i
		}
	}
	return -1
}

// findLoop returns the index of the frame that is in a loop, or -1.
func (s *callStack) findLoop(loop loopID) int {
	return slices.IndexFunc(s.frames[:s.control], func(f frame) bool {
		return f.Function == loop.function && loop.Contains(f.Position)
	})
}

// A loopID is one for or while statement.
type loopID struct {
	function *record.Function
	record.Loop
}

func (l loopID) String() string {
	return fmt.Sprintf("the loop at %s:%d", path.Base(l.function.File), l.Line)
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
