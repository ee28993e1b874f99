package phase

import (
	"path"
	"slices"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// maxSuggestions is as many rules as a user will look through.
const maxSuggestions = 16

// A RuleCheck says what the rules make of a process, and what more they could.
type RuleCheck struct {
	Process record.Process
	// NoLoop is set if it has no steps but windows of time. Source is that of the process's [Plan], and Notes are from [Detector.Notes].
	NoLoop bool
	Source string
	Notes  []string
	// Matched lists the rules that some stack has matched, strongest first.
	Matched []Match
	// Suggested are lines for a file of rules, which name what is now only inferred.
	Suggested []string
}

// A Match is the matching rules of one set, as a file would have them.
type Match struct {
	// Origin says in words whose rules they are.
	Origin string
	Rules  []string
}

// CheckRules tries the rules on a history.
func CheckRules(r *Rules, history *record.History) *RuleCheck {
	d := Detect(r, history)
	p := d.Plan()
	c := &RuleCheck{Process: history.Process, NoLoop: p.NoLoop() && !p.Cells(), Source: p.Source(), Notes: d.Notes(p)}
	for _, set := range r.sets() {
		match := Match{Origin: r.describe(set)}
		for _, rule := range set.Rules {
			if d.matches.matched[rule] && (set == &r.user || d.matches.showsFramework(rule)) {
				match.Rules = append(match.Rules, rule.String())
			}
		}
		if match.Rules != nil {
			c.Matched = append(c.Matched, match)
		}
	}
	c.suggestStep(p)
	c.suggestPhases(NewClassifier(p), history.Intervals)
	return c
}

// suggestStep suggests the rules that mark the same steps as inference has found.
func (c *RuleCheck) suggestStep(p Plan) {
	step := p.stepFunction()
	if step == nil {
		return
	}
	c.suggest(rules.Rule{Kind: rules.Step}, step)
	// The function may be called several times a step.
	if p.source == fromTrainingLoop || p.round.updates {
		i := slices.IndexFunc(rules.Base().Rules, func(rule *rules.Rule) bool { return rule.Kind == rules.Update })
		c.Suggested = append(c.Suggested, rules.Base().Rules[i].String())
	} else if p.round.closer != nil {
		c.suggest(rules.Rule{Kind: rules.Update}, p.round.closer)
	}
}

// suggestPhases suggests a rule for each function whose name has been taken for a phase.
func (c *RuleCheck) suggestPhases(stacks *Classifier, intervals []record.Interval) {
	for _, interval := range intervals {
		if interval.Stack == nil {
			continue
		}
		if pl := stacks.Place(interval.Stack); slices.Contains(pl.nameSources, byFunctions) && !pl.importing {
			function := pl.frames[pl.nameFrame].Function
			c.suggest(rules.Rule{Kind: rules.Phase, Phase: commonName(phaseName(function))}, function)
		}
	}
}

// suggest adds a rule for a function, unless no pattern can name the function.
func (c *RuleCheck) suggest(rule rules.Rule, function *record.Function) {
	pattern, err := rules.ParsePattern(path.Base(function.File) + ":" + function.Name)
	if err != nil {
		return
	}
	rule.Pattern = pattern
	if line := rule.String(); rule.Matches(function) && !slices.Contains(c.Suggested, line) && len(c.Suggested) < maxSuggestions {
		c.Suggested = append(c.Suggested, line)
	}
}

// stepFunction returns a function that begins each inferred step, or nil.
func (p Plan) stepFunction() *record.Function {
	switch {
	case p.source == fromCalls:
		return p.round.opener
	case !p.byIterations():
		return nil
	case p.opener != nil:
		return p.opener
	}
	var first *record.Function
	for function, c := range p.loop.callees {
		innermost, _ := innermostLoop(p.loop.function, c.position, c.position)
		once := innermost == p.loop.loopID || p.source == fromTrainingLoop
		if function != nil && once && c.isUsual(p.loop.surveyed) && (first == nil || c.position < p.loop.callees[first].position) {
			first = function
		}
	}
	return first
}
