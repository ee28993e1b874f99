package phase

import (
	"fmt"
	"slices"
	"strings"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// LoopBody is the phase of the lines of the main loop that are in no function.
const LoopBody = "loop"

// LinePrefix and a number name the phases of a loop that calls no function.
const LinePrefix = "line "

// The phases of what lies outside the loop.
const (
	setup     = "setup"
	exit      = "exit"
	idle      = "idle"
	unplanned = "other"
)

// Where names come from, in words.
const (
	byUser      = "your rules"
	byMarks     = "the job's marks"
	byRanges    = "NVTX or record_function ranges"
	byFunctions = "the names of the job's functions"
	byLines     = "the loop's lines"
)

// A pathPart is a part of a phase's path.
type pathPart struct {
	name string
	// source says in words where the name comes from. It is empty for a name of memphase's own.
	source string
	// depth is the number of frames outside the part.
	depth int
	// set holds the rule that gave the name, if one did.
	set *rules.Set
}

// declaredParts returns what rules, marks and ranges say of a stack, outermost first.
func declaredParts(r *Rules, s *callStack) (parts []pathPart) {
	ruled := false
	for i, f := range s.frames {
		for _, rule := range [...]*rules.Rule{f.phaseRule, f.statementRule()} {
			if rule != nil {
				parts = append(parts, pathPart{name: rule.Phase, source: r.describe(rule.Set), depth: i, set: rule.Set})
				ruled = ruled || rule.Set != rules.Base()
			}
		}
	}
	for _, open := range s.ranges {
		source := byRanges
		if open.Kind == record.Mark {
			source = byMarks
		} else if opener := ownerOf(open.Function); opener == library || opener != ownCode && ruled {
			// A framework's ranges only repeat what its rules say.
			continue
		}
		at := slices.IndexFunc(parts, func(part pathPart) bool {
			return part.depth > open.depth || part.depth == open.depth && part.set != nil
		})
		if at < 0 {
			at = len(parts)
		}
		parts = slices.Insert(parts, at, pathPart{name: open.Name, source: source, depth: open.depth})
	}
	return parts
}

// pathParts returns the parts of a place's phase. inferred is what the job's own functions say, if anything.
func (p Plan) pathParts(pl *Place, inferred string) []pathPart {
	declared := declaredParts(p.rules, pl.callStack)
	switch {
	case inferred != "" && (p.source == fromCells || !p.overrules(pl, declared)):
		outermost := pathPart{name: inferred}
		if pl.nameFrame >= 0 {
			outermost.source = byFunctions
		}
		return slices.Insert(declared, 0, outermost)
	case len(declared) > 0:
		return declared
	case p.recurs && pl.region == around && pl.entry < 0:
		return []pathPart{{name: idle}}
	case pl.region == inside && p.byLine && !p.byFramework():
		return []pathPart{{name: fmt.Sprint(LinePrefix, pl.frames[pl.loopFrame].Line), source: byLines}}
	case pl.region == inside || pl.region == around || pl.stepFrame >= 0:
		return []pathPart{{name: LoopBody}}
	case p.source == fromCalls && pl.entry < 0 && !pl.native || p.idles(pl):
		return []pathPart{{name: idle}}
	default:
		return []pathPart{{name: unplanned}}
	}
}

// overrules reports whether some declared parts replace the inferred name of a place. If not, they nest inside it.
func (p Plan) overrules(pl *Place, declared []pathPart) bool {
	for i, part := range declared {
		switch {
		case p.byFramework() && pl.nameFrame >= 0 && part.set != rules.Base():
			return true
		case part.source == byUser || part.source == byMarks || part.source == byRanges && i == 0:
			return true
		case part.set == rules.Base():
			if pl.frames[part.depth].isWorkerLoop {
				return true
			}
		case part.set != nil && pl.nameFrame >= 0:
			// The job's own loop may call a framework from several phases.
			if part.depth <= pl.nameFrame || pl.frames[pl.nameFrame].owner != ownCode {
				return true
			}
		}
	}
	return false
}

// joinPath returns the path that some parts make, with no name twice, and the sources of its names.
func joinPath(parts []pathPart) (path string, sources []string) {
	isTraining := func(part pathPart) bool { return part.name == train || part.name == forward || part.name == backward }
	// Compiling is no part of the phase that it interrupts, and the passes that it traces do no work.
	if i := slices.IndexFunc(parts, func(part pathPart) bool { return part.name == compile && part.set == rules.Base() }); i >= 0 {
		parts = parts[i : i+1]
	}
	var names []string
	for i, part := range parts {
		// An optimizer may run the whole step, as a closure.
		if part.name == optimizer && part.set != nil && slices.ContainsFunc(parts[i+1:], isTraining) {
			continue
		}
		for name := range strings.SplitSeq(part.name, "/") {
			if name == forward && part.set != nil && (slices.Contains(names, backward) || slices.Contains(names, recompute)) {
				name = recompute
			}
			// A reference pass is made by the same function as any other.
			if !slices.Contains(names, name) && !slices.Contains(names, "ref_"+name) {
				names = append(names, name)
			}
		}
		if part.source != "" && !slices.Contains(sources, part.source) {
			sources = append(sources, part.source)
		}
	}
	return strings.Join(names, "/"), sources
}

// MakesOptimizerState reports whether a stack, which may be nil, is where one of PyTorch's optimizers makes its state.
func MakesOptimizerState(stack *record.Stack) bool {
	return stack != nil && slices.ContainsFunc(stack.Frames, func(f record.Frame) bool { return f.Function.PlainName() == "_init_group" })
}
