package phase

import (
	"cmp"
	"path"
	"slices"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// A region says where a stack lies in relation to the loop.
type region int

const (
	// elsewhere is code that the loop's thread does not run on its way.
	elsewhere region = iota
	before
	inside
	// around is the rest of a loop that encloses the loop of steps, such as an epoch.
	around
	after
)

// A Place is where a plan puts a stack.
type Place struct {
	*callStack
	region region
	// loopFrame is the index of the loop's frame, if the region is inside.
	loopFrame int
	// nameFrame is the index of the innermost frame that the inferred name comes from, or -1.
	nameFrame int
	// stepFrame is the index of the frame whose call begins a step, or -1.
	stepFrame int
	// works is set in the call without which a step is not complete, if the plan has such a call.
	works bool
	// outside is set if the stack is not under the outermost function of the loop's path.
	// The loop's thread has then returned from that function, and is exiting.
	outside bool
	phase   string
	// nameSources say in words where the parts of the phase come from.
	nameSources []string
}

// Phase returns the path of the place's phase, such as "train/backward".
func (pl *Place) Phase() string { return pl.phase }

// BeforeLoop reports whether the place is in the job's set-up.
func (pl *Place) BeforeLoop() bool { return pl.region == before }

// InOptimizer reports whether the place is in an optimizer's step.
func (pl *Place) InOptimizer() bool { return pl.optimizer >= 0 }

// NameSources says in words where the parts of the phase come from. It is empty in
// the job's set-up and in imports, whose names say nothing of how steps are divided.
func (pl *Place) NameSources() []string {
	if pl.BeforeLoop() || pl.importing {
		return nil
	}
	return pl.nameSources
}

// place reads a stack. It uses nothing of the plan's loop that changes, so it is safe for concurrent use.
func (p Plan) place(stack *record.Stack) *Place {
	pl := &Place{callStack: newCallStack(p.rules, stack), nameFrame: -1, stepFrame: -1}
	switch {
	case p.source == fromCells:
		pl.works = pl.shell == inCell
	case p.source == fromRule:
		pl.stepFrame = pl.firstMatch(rules.Step, p.steps)
		pl.works = pl.firstMatch(rules.Update, p.steps) >= 0 || pl.stepFrame >= 0 && !hasUpdates(p.steps)
	case p.source == fromCalls && pl.entry >= 0:
		method := pl.frames[pl.entry].Function
		if method == p.round.opener {
			pl.stepFrame = pl.entry
		}
		if p.round.updates {
			pl.works = pl.InOptimizer()
		} else {
			pl.works = method == cmp.Or(p.round.closer, p.round.opener)
		}
	}
	pl.outside = len(pl.frames) == 0 || p.loop != nil && !pl.unreadable && pl.frames[0].Function != p.loop.path[0].Function
	inferred := p.locate(pl)
	pl.phase, pl.nameSources = joinPath(p.pathParts(pl, inferred))
	return pl
}

// idles reports whether a place is an event loop that waits for calls, and is not within a step's loop.
func (p Plan) idles(pl *Place) bool {
	return pl.AwaitsCell() && p.source == fromCells || pl.awaiting && p.loop == nil && (p.source == fromCalls || p.source == fromRule)
}

// locate sets the region of a place, and returns the phase that the job's own
// functions give it, if any.
func (p Plan) locate(pl *Place) (inferred string) {
	inStepFunction := p.source == fromRule && p.loop == nil && pl.stepFrame >= 0
	switch {
	case pl.cell() > 0 && (p.source == fromCells || pl.outside && pl.stepFrame < 0):
		return record.CellName(pl.cell())
	case pl.AwaitsCell():
		return idle
	case pl.shell != noShell && !slices.ContainsFunc(pl.frames, func(f frame) bool { return f.owner == ownCode }):
		return ""
	case pl.awaiting || pl.native && p.python:
		return ""
	case p.source == fromCalls && pl.entry < 0 && pl.torchPhase == "":
		return ""
	case inStepFunction && pl.callee(pl.stepFrame+1) >= 0:
		return p.inferName(pl, pl.stepFrame+1)
	case inStepFunction:
		return p.inferName(pl, pl.stepFrame)
	case pl.native && pl.entry >= 0 && pl.callee(pl.entry+1) >= 0 && !slices.ContainsFunc(pl.frames, func(f frame) bool { return f.Function.Name == "main" }):
		// What main is to a program, the function that it starts with is to a thread.
		return p.inferName(pl, pl.entry+1)
	case p.loop == nil:
		return p.inferName(pl, max(pl.entry, 0))
	}

	pl.loopFrame = pl.findLoop(p.loop.loopID)
	switch {
	case pl.loopFrame >= 0:
		pl.region = inside
		outer := p.inferName(pl, pl.loopFrame+1)
		if outer != "" && pl.frames[pl.nameFrame].Function == p.soleCallee {
			return path.Join(outer, p.inferName(pl, pl.nameFrame+1))
		}
		return outer
	case p.recurs && !pl.outside:
		pl.region = around
		if pl.entry < 0 {
			return ""
		}
		return p.inferName(pl, pl.entry)
	default:
		return p.locateOffLoop(pl)
	}
}

// locateOffLoop is locate for a stack that is not in the loop. It goes by where the stack leaves the path to the loop.
func (p Plan) locateOffLoop(pl *Place) (inferred string) {
	frames, route := pl.frames[:pl.control], p.loop.path
	i := diverge(frames, route)
	// A function's variables are freed once it has returned to the call.
	returned := i == len(pl.frames) && i > 0
	if returned {
		i--
	} else if i == len(frames) || i == len(route) || frames[i].Function != route[i].Function {
		return p.inferName(pl, i)
	}
	for depth := i; depth >= 0; depth-- {
		f := frames[depth]
		if _, ok := innermostLoop(f.Function, f.Position, route[depth].Position); ok && f.owner != library {
			pl.region = around
			return p.inferName(pl, i+1)
		}
	}
	if frames[i].Position < route[i].Position {
		pl.region = before
		return setup
	}
	// A last evaluation or save is still the job's work.
	pl.region = after
	return cmp.Or(p.inferName(pl, i+1), exit)
}

// inferName returns the name of the first function from a frame on that can name a phase,
// and makes its frame the place's nameFrame. It returns "" if there is none.
func (p Plan) inferName(pl *Place, from int) string {
	i := pl.callee(from)
	// What a framework's rules leave out of its code is no phase.
	for i >= 0 && p.byFramework() && !isOutsideFramework(pl.frames[i], p.steps) {
		i = pl.callee(i + 1)
	}
	if i < 0 || slices.ContainsFunc(pl.frames[from:i], frame.compiles) {
		if name := p.compiledName(pl, from-1); name != "" || i < 0 {
			return name
		}
	}
	pl.nameFrame = i
	return phaseName(pl.frames[i].Function)
}

// compiledName is inferName for the compiled function that a frame calls. The name comes from that frame.
func (p Plan) compiledName(pl *Place, caller int) (name string) {
	if caller >= 0 && caller < pl.control {
		name = p.compiled.calledBy(pl.frames[caller])
	}
	if name != "" {
		pl.nameFrame = caller
	}
	return name
}

// isOutsideFramework reports whether a frame is the job's, and not a framework's. A framework
// may be run from a checkout, and is then known only by the files of its rules.
func isOutsideFramework(f frame, framework *rules.Set) bool {
	return f.owner == ownCode && !slices.ContainsFunc(framework.Rules, func(rule *rules.Rule) bool { return rule.MatchesFile(f.Function.File) })
}
