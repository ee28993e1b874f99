package phase

import (
	"strings"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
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
	// fromMarks is the job's own word.
	fromMarks
	// fromCalls is for an actor or a server.
	fromCalls
)

// A plan says how to read the stacks of one process. It uses nothing of its
// loop that changes, so it is safe for concurrent use.
type plan struct {
	rules *Rules
	// python is set for a process whose phases are in Python. Its native threads only help.
	python bool
	source stepSource
	// steps holds the rules that mark the steps, and round the methods that do.
	steps *rules.Set
	round round
	// thread runs the steps. If it is zero, any thread may.
	thread int
	loop   *candidate
	reach  int
	// through is the loop's only callee, whose own callees are phases too.
	through *record.Function
	// opener, if set, begins each step of a loop that calls a list of stages in turn.
	opener *record.Function
	// byLine is set if the loop calls nothing to name its phases after.
	byLine bool
	// recurs is set if the loop is in a method that is called again, so that nothing lies before or after it.
	recurs bool
}

// sameSteps reports whether two plans differ only in how they find and name the parts of a step.
func (p plan) sameSteps(q plan) bool {
	return p.source == q.source && p.steps == q.steps && p.round == q.round && p.loop == q.loop && p.opener == q.opener
}

func (p plan) String() string {
	switch p.source {
	case fromRule:
		if p.steps != &p.rules.user {
			return p.rules.origin(p.steps)
		}
		return "calls of " + p.rules.userSteps()
	case fromMarks:
		if steps := p.rules.userSteps(); steps != "" {
			return "calls of " + steps
		}
		return byMarks
	case fromCalls:
		if p.round.closer == nil && !p.round.updates {
			return "calls of " + p.round.opener.Name
		}
		return "rounds of calls that begin with " + p.round.opener.Name
	case fromTrainingLoop, fromLoop:
		if p.opener != nil && p.loop.isWholeBody() {
			return p.loop.outer.String()
		}
		return p.loop.String()
	case fromOptimizer:
		return "the optimizer's steps"
	default:
		return "windows of time, as no loop was found"
	}
}

func (r *Rules) userSteps() string {
	var patterns []string
	for _, rule := range r.user.Rules {
		if rule.Kind == rules.Step {
			patterns = append(patterns, rule.Pattern.String())
		}
	}
	return strings.Join(patterns, " or ")
}
