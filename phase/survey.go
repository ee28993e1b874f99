package phase

import (
	"path"
	"regexp"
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

// stepFunction returns a function that each inferred step calls once, or nil.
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
		if function != nil && c.usual(p.loop.iterations) && (first == nil || c.position < p.loop.callees[first].position) {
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

// vocabulary holds the names of the built-in rules, and the words that hint at each.
var vocabulary = []struct {
	name  string
	words *regexp.Regexp
}{
	{"ref_logprob", regexp.MustCompile(`ref.*log_?prob`)},
	{"logprob", regexp.MustCompile(`log_?prob`)},
	{"rollout", regexp.MustCompile(`rollout|generat`)},
	{"eval", regexp.MustCompile(`eval|validat`)},
	{"checkpoint", regexp.MustCompile(`checkpoint|ckpt`)},
	{"offload", regexp.MustCompile(`offload`)},
	{"sync", regexp.MustCompile(`(^|_)sync|refit|(push|update|broadcast)_weights`)},
	{train, regexp.MustCompile(`train|learn`)},
	{"log", regexp.MustCompile(`(^|_)log(_|$)`)},
}

func commonName(name string) string {
	for _, entry := range vocabulary {
		if entry.words.MatchString(name) {
			return entry.name
		}
	}
	return name
}
