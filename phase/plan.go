package phase

import (
	"hash/maphash"
	"path"
	"slices"
	"strings"

	"github.com/memphase/memphase/record"
)

// LoopBody is the phase of the lines of the main loop that are in no function.
const LoopBody = "loop"

// The phases of what lies outside the loop.
const (
	setup     = "setup"
	exit      = "exit"
	unplanned = "other"
)

// A stepSource says what marks the steps.
type stepSource int

const (
	fromClock stepSource = iota
	fromRule
	// fromTrainingLoop counts only the iterations that run an optimizer.
	fromTrainingLoop
	fromLoop
	// fromOptimizer is for a loop that is not in Python, or not in sight.
	fromOptimizer
)

// A plan says how to read the stacks of one process. It uses nothing of its
// loop that changes, so it is safe for concurrent use.
type plan struct {
	rules  *Rules
	source stepSource
	// thread runs the steps.
	thread int
	loop   *candidate
	reach  int
	// through is the loop's only callee, whose own callees are phases too.
	through *record.Function
	// opener, if set, begins each step of a loop that calls a list of stages in turn.
	opener *record.Function
}

func (p plan) String() string {
	switch p.source {
	case fromRule:
		return "calls of " + p.rules.step.text
	case fromTrainingLoop, fromLoop:
		if p.opener != nil {
			return p.loop.outer.String()
		}
		return p.loop.String()
	case fromOptimizer:
		return "the optimizer's steps"
	default:
		return "windows of time, as no loop was found"
	}
}

// A region says where a stack lies in relation to the loop.
type region int

const (
	// elsewhere is code that the loop's thread does not run on its way.
	elsewhere region = iota
	before
	inside
	// around is the rest of a loop that encloses this one, such as an epoch.
	around
	after
)

// A place is a stack, as a plan reads it.
type place struct {
	*view
	region region
	// depth is the index of the loop's frame, if the region is inside.
	depth int
	// named is the index of the innermost frame that the inferred name comes from.
	named int
	phase string
}

func (p plan) place(stack *record.Stack) *place {
	pl := &place{view: p.rules.view(stack), named: -1}
	inferred := p.locate(pl)

	var names []string
	ruled := false
	for _, f := range pl.frames {
		name := f.torchPhase
		if f.user != nil {
			name, ruled = f.user.phase, true
		}
		if name != "" && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	switch {
	case inferred != "" && !ruled && !slices.ContainsFunc(pl.frames, func(f frame) bool { return f.serves && f.torchPhase != "" }):
		// A function called backward need not be followed by torch's.
		if len(names) > 0 && path.Base(inferred) == names[0] {
			names = names[1:]
		}
		names = slices.Insert(names, 0, inferred)
	case len(names) == 0 && (pl.region == inside || pl.region == around):
		names = []string{LoopBody}
	case len(names) == 0:
		names = []string{unplanned}
	}
	pl.phase = strings.Join(names, "/")
	return pl
}

// locate sets the region of a place, and returns the phase that the job's own
// functions give it, if any.
func (p plan) locate(pl *place) string {
	name := func(from int) string {
		i := pl.callee(from)
		if i < 0 {
			return ""
		}
		pl.named = i
		return phaseName(pl.frames[i].Function)
	}
	if pl.awaiting {
		return ""
	}
	if p.loop == nil {
		if pl.step >= 0 && pl.callee(pl.step+1) >= 0 {
			return name(pl.step + 1)
		}
		return name(max(pl.step, 0))
	}

	if pl.depth = pl.find(p.loop.loopID); pl.depth >= 0 {
		pl.region = inside
		outer := name(pl.depth + 1)
		if outer != "" && pl.frames[pl.named].Function == p.through {
			return path.Join(outer, name(pl.named+1))
		}
		return outer
	}

	own, route := pl.frames[:pl.own], p.loop.path
	i := diverge(own, route)
	// A function's variables are freed once it has returned to the call.
	returned := i == len(pl.frames) && i > 0
	if returned {
		i--
	} else if i == len(own) || i == len(route) || own[i].Function != route[i].Function {
		return name(i)
	}
	for depth := i; depth >= 0; depth-- {
		f := own[depth]
		if _, ok := innermostLoop(f.Function, f.Position, route[depth].Position); ok && f.source != library {
			pl.region = around
			return name(i + 1)
		}
	}
	if own[i].Position < route[i].Position {
		pl.region = before
		return setup
	}
	pl.region = after
	return exit
}

// watched returns the outer frames of a place whose moves can begin a step or a
// phase. Until the loop is known, and outside it, any of the job's own can.
func (p plan) watched(pl *place) []frame {
	n := pl.own
	if pl.region == inside {
		n = min(n, max(pl.depth+p.reach, pl.named)+1)
	}
	return pl.frames[:max(n, pl.step+1)]
}

var labelSeed = maphash.MakeSeed()

// label gives one label to the stacks between which neither step nor phase can change.
func (p plan) label(stack *record.Stack) (label uint32, slack int) {
	pl := p.place(stack)
	var hash maphash.Hash
	hash.SetSeed(labelSeed)
	maphash.WriteComparable(&hash, pl.phase)
	maphash.WriteComparable(&hash, pl.optimizer >= 0)

	anchor := 0
	for i, f := range p.watched(pl) {
		if f.source == library && i != pl.step && (i == 0 || !pl.frames[i-1].serves) {
			continue
		}
		if pl.region == inside && i > pl.depth {
			// How often a phase goes round its own loops is of no interest.
			if j := slices.IndexFunc(f.Function.Loops, func(l record.Loop) bool { return l.Contains(f.Position) }); j >= 0 {
				f.Position = f.Function.Loops[j].First
			}
		}
		maphash.WriteComparable(&hash, f.Function)
		maphash.WriteComparable(&hash, f.Position)
		anchor = i
	}
	return uint32(hash.Sum64()), max(0, len(pl.frames)-1-anchor)
}

// Label labels the stacks of a process whose loop is not known yet. See [Tracker.Labeler].
func (r *Rules) Label(stack *record.Stack) (label uint32, slack int) {
	return plan{rules: r}.label(stack)
}
