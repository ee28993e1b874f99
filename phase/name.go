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

// A term is a part of a phase's path.
type term struct {
	name, origin string
	// depth is the number of frames outside it.
	depth int
	// set holds the rule that gave it, if one did.
	set *rules.Set
}

// terms returns what rules, marks and ranges say of a view, outermost first.
func (p plan) terms(v *view) (terms []term) {
	ruled := false
	for i, f := range v.frames {
		if rule := f.phase; rule != nil {
			terms = append(terms, term{rule.Phase, p.rules.origin(rule.Set), i, rule.Set})
			ruled = ruled || rule.Set != rules.Base()
		}
	}
	for _, r := range v.ranges {
		// A framework's ranges only repeat what its rules say.
		origin := byRanges
		if r.Kind == record.Mark {
			origin = byMarks
		} else if opener := sourceOf(r.Function); opener == library || opener != ownCode && ruled {
			continue
		}
		at := slices.IndexFunc(terms, func(t term) bool { return t.depth > r.depth || t.depth == r.depth && t.set != nil })
		if at < 0 {
			at = len(terms)
		}
		terms = slices.Insert(terms, at, term{name: r.Name, origin: origin, depth: r.depth})
	}
	return terms
}

// name gives a place its phase. inferred is what the job's own functions say, if anything.
func (p plan) name(pl *place, inferred string) {
	terms := p.terms(pl.view)
	switch {
	case inferred != "" && !p.overrules(pl, terms):
		origin := byFunctions
		if pl.named < 0 {
			origin = ""
		}
		terms = slices.Insert(terms, 0, term{name: inferred, origin: origin})
	case len(terms) > 0:
	case p.recurs && pl.region == around && pl.entry < 0:
		terms = []term{{name: idle}}
	case pl.region == inside && p.byLine && !p.byFramework():
		terms = []term{{name: fmt.Sprint(LinePrefix, pl.frames[pl.depth].Line), origin: byLines}}
	case pl.region == inside || pl.region == around || pl.step >= 0:
		terms = []term{{name: LoopBody}}
	case p.source == fromCalls && pl.entry < 0 && !pl.native || p.idles(pl):
		terms = []term{{name: idle}}
	default:
		terms = []term{{name: unplanned}}
	}

	var names []string
	for i, t := range terms {
		// An optimizer may run the whole step, as a closure.
		if t.name == optimizer && t.set != nil && slices.ContainsFunc(terms[i+1:], func(t term) bool {
			return t.name == train || t.name == forward || t.name == backward
		}) {
			continue
		}
		for name := range strings.SplitSeq(t.name, "/") {
			// A reference pass is made by the same function as any other.
			if !slices.Contains(names, name) && !slices.Contains(names, "ref_"+name) {
				names = append(names, name)
			}
		}
		if t.origin != "" && !slices.Contains(pl.origins, t.origin) {
			pl.origins = append(pl.origins, t.origin)
		}
	}
	pl.phase = strings.Join(names, "/")
}

// overrules reports whether some terms replace the inferred name of a place, or only nest inside it.
func (p plan) overrules(pl *place, terms []term) bool {
	for i, t := range terms {
		switch {
		case p.byFramework() && pl.named >= 0 && t.set != rules.Base():
			return true
		case t.origin == byUser || t.origin == byMarks || t.origin == byRanges && i == 0:
			return true
		case t.set == rules.Base():
			if pl.frames[t.depth].serves {
				return true
			}
		case t.set != nil && pl.named >= 0:
			// The job's own loop may call a framework from several phases.
			if t.depth <= pl.named || pl.frames[pl.named].source != ownCode {
				return true
			}
		}
	}
	return false
}
