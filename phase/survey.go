package phase

import (
	"path"
	"slices"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// A Survey says what the rules make of a process, and what more they could.
type Survey struct {
	Process  record.Process
	Timeline *Timeline
	// Matched lists the rules that some stack has matched, strongest first.
	Matched []Match
	// Suggested are lines for a file of rules, which name what is now only inferred.
	Suggested []string
}

// A Match is the rules of one origin, as a file would have them.
type Match struct {
	Origin string
	Rules  []string
}

// NewSurvey surveys a history.
func NewSurvey(r *Rules, history *record.History) *Survey {
	d, timeline := build(r, history)
	s := &Survey{Process: history.Process, Timeline: timeline}
	for _, set := range r.sets() {
		match := Match{Origin: r.origin(set)}
		for _, rule := range set.Rules {
			if d.matched[rule] && (rule.Kind != rules.Library || set == &r.user) {
				match.Rules = append(match.Rules, rule.String())
			}
		}
		if match.Rules != nil {
			s.Matched = append(s.Matched, match)
		}
	}

	p := timeline.plan
	if step := p.stepFunction(); step != nil {
		s.suggest(rules.Rule{Kind: rules.Step}, step)
		// The function may be called several times a step.
		if p.source == fromTrainingLoop || p.round.updates {
			i := slices.IndexFunc(rules.Base().Rules, func(rule *rules.Rule) bool { return rule.Kind == rules.Update })
			s.Suggested = append(s.Suggested, rules.Base().Rules[i].String())
		} else if p.round.closer != nil {
			s.suggest(rules.Rule{Kind: rules.Update}, p.round.closer)
		}
	}
	for _, interval := range history.Intervals {
		if interval.Stack == nil {
			continue
		}
		if pl := timeline.place(interval.Stack); slices.Contains(pl.origins, byFunctions) && !pl.importing {
			function := pl.frames[pl.named].Function
			s.suggest(rules.Rule{Kind: rules.Phase, Phase: commonName(phaseName(function))}, function)
		}
	}
	return s
}

// stepFunction returns a function that begins each inferred step, or nil.
func (p plan) stepFunction() *record.Function {
	switch {
	case p.source == fromCalls:
		return p.round.opener
	case p.source != fromLoop && p.source != fromTrainingLoop:
		return nil
	case p.opener != nil:
		return p.opener
	}
	var first *record.Function
	for function, c := range p.loop.callees {
		innermost, _ := innermostLoop(p.loop.function, c.position, c.position)
		once := innermost == p.loop.loopID || p.source == fromTrainingLoop
		if function != nil && once && c.usual(p.loop.iterations) && (first == nil || c.position < p.loop.callees[first].position) {
			first = function
		}
	}
	return first
}

func (s *Survey) suggest(rule rules.Rule, function *record.Function) {
	const most = 16
	var err error
	rule.Pattern, err = rules.ParsePattern(path.Base(function.File) + ":" + function.Name)
	if line := rule.String(); err == nil && rule.Matches(function) && !slices.Contains(s.Suggested, line) && len(s.Suggested) < most {
		s.Suggested = append(s.Suggested, line)
	}
}
