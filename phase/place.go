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
	// step is the index of the frame whose call begins a step, or -1.
	step int
	// works is set in the call that makes a step one, if the plan has such.
	works bool
	// outside is set if the stack is not under the outermost function of the loop's.
	// Then the loop's thread has returned from it, and is exiting.
	outside bool
	phase   string
	// origins say where the parts of the phase come from.
	origins []string
}

func (p plan) place(stack *record.Stack) *place {
	pl := &place{view: p.rules.view(stack), named: -1, step: -1}
	switch p.source {
	case fromRule:
		pl.step = pl.first(rules.Step, p.steps)
		pl.works = pl.first(rules.Update, p.steps) >= 0 || pl.step >= 0 && !hasUpdates(p.steps)
	case fromCalls:
		if pl.entry >= 0 {
			method := pl.frames[pl.entry].Function
			if method == p.round.opener {
				pl.step = pl.entry
			}
			pl.works = p.round.updates && pl.optimizer >= 0 || !p.round.updates && method == cmp.Or(p.round.closer, p.round.opener)
		}
	}
	pl.outside = len(pl.frames) == 0 || p.loop != nil && !pl.unreadable && pl.frames[0].Function != p.loop.path[0].Function
	p.name(pl, p.locate(pl))
	return pl
}

// idles reports whether an event loop is waiting for calls, and not within a step's loop.
func (p plan) idles(pl *place) bool {
	return pl.awaiting && p.loop == nil && (p.source == fromCalls || p.source == fromRule)
}

func (p plan) byFramework() bool {
	return p.steps != nil && p.steps != &p.rules.user
}

// isOwn reports whether a frame is the job's, and not the framework's. That may be
// run from a checkout, and is then known only by the files of its rules.
func (p plan) isOwn(pl *place, index int) bool {
	f := pl.frames[index]
	return f.source == ownCode && !slices.ContainsFunc(p.steps.Rules, func(rule *rules.Rule) bool { return rule.MatchesFile(f.Function.File) })
}

// locate sets the region of a place, and returns the phase that the job's own
// functions give it, if any.
func (p plan) locate(pl *place) string {
	name := func(from int) string {
		i := pl.callee(from)
		// What a framework's rules leave out of its code is no phase.
		for i >= 0 && p.byFramework() && !p.isOwn(pl, i) {
			i = pl.callee(i + 1)
		}
		if i < 0 {
			return ""
		}
		pl.named = i
		return phaseName(pl.frames[i].Function)
	}
	if pl.awaiting || pl.native && p.python {
		return ""
	}
	switch {
	case p.source == fromCalls && pl.entry < 0 && pl.torchPhase == "":
		return ""
	case p.source == fromRule && p.loop == nil && pl.step >= 0 && pl.callee(pl.step+1) >= 0:
		return name(pl.step + 1)
	case p.source == fromRule && p.loop == nil && pl.step >= 0:
		return name(pl.step)
	case pl.native && pl.entry >= 0 && pl.callee(pl.entry+1) >= 0 && !slices.ContainsFunc(pl.frames, func(f frame) bool { return f.Function.Name == "main" }):
		// What main is to a program, the function that it starts with is to a thread.
		return name(pl.entry + 1)
	case p.loop == nil:
		return name(max(pl.entry, 0))
	}

	if pl.depth = pl.find(p.loop.loopID); pl.depth >= 0 {
		pl.region = inside
		outer := name(pl.depth + 1)
		if outer != "" && pl.frames[pl.named].Function == p.through {
			return path.Join(outer, name(pl.named+1))
		}
		return outer
	}

	if p.recurs && !pl.outside {
		pl.region = around
		if pl.entry < 0 {
			return ""
		}
		return name(pl.entry)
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
