package phase

import (
	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// A stepSource says what marks the steps.
type stepSource int

const (
	// fromClock is the last resort, when no loop is found: slices of time stand in for steps.
	fromClock stepSource = iota
	// fromRule is the calls of a function that a rule names.
	fromRule
	// fromTrainingLoop is the iterations of a loop, but only those that run an optimizer.
	fromTrainingLoop
	// fromLoop is the iterations of a loop in a job that has no optimizer.
	fromLoop
	// fromOptimizer is an optimizer's steps, for a loop that is not in Python, or not in sight.
	fromOptimizer
	// fromMarks is the job's own word.
	fromMarks
	// fromCalls is the rounds of calls to an actor or a server.
	fromCalls
	// fromCells is the cells of a notebook.
	fromCells
)

// A Plan says how to read the stacks of one process. Two plans that are equal read them alike.
type Plan struct {
	rules *Rules
	// python is set for a process whose phases are in Python. Its native threads only help.
	python bool
	// notebook is set for a process that runs cells, whether or not they are the steps.
	notebook bool
	source   stepSource
	// steps holds the rules that mark the steps, and round the methods that do.
	steps *rules.Set
	round round
	// thread runs the steps. If it is zero, any thread may.
	thread int
	// compiled names the calls that have no frame.
	compiled *compiledCalls

	// loop is nil if the steps have none in sight. The fields that follow describe it.
	loop *candidate
	// lookDepth is how many frames below the loop's must be compared to see it go round.
	lookDepth int
	// soleCallee, if set, is the only function that the loop calls. Its own callees are phases too.
	soleCallee *record.Function
	// opener, if set, begins each step of a loop that calls a list of stages in turn.
	opener *record.Function
	// byLine is set if the loop calls nothing to name its phases after.
	byLine bool
	// recurs is set if the loop is in a method that is called again, so that nothing lies before or after the loop.
	recurs bool
}

// NoLoop reports whether no work was found that repeats, so that slices of time or a notebook's cells stand in for steps.
func (p Plan) NoLoop() bool {
	return p.source == fromClock || p.source == fromCells
}

// Cells reports whether the steps are the cells of a notebook.
func (p Plan) Cells() bool { return p.source == fromCells }

// Notebook reports whether the process runs cells, whether or not they are the steps.
func (p Plan) Notebook() bool { return p.notebook }

// Guessed reports whether neither an optimizer, a rule nor the job vouches for the steps.
func (p Plan) Guessed() bool {
	return p.NoLoop() || p.source == fromLoop || p.source == fromCalls && !p.round.updates
}

// LoopFunction returns the function that has the loop, or nil.
func (p Plan) LoopFunction() *record.Function {
	if p.loop == nil {
		return nil
	}
	return p.loop.function
}

// SameSteps reports whether two plans differ only in how they find and name the parts of a step.
func (p Plan) SameSteps(q Plan) bool {
	return p.source == q.source && p.steps == q.steps && p.round == q.round && p.loop == q.loop && p.opener == q.opener
}

// Source says in words what marks the steps.
func (p Plan) Source() string {
	switch p.source {
	case fromRule:
		if p.byFramework() {
			return p.rules.describe(p.steps)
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
	case fromCells:
		return "the notebook's cells"
	case fromOptimizer:
		return "the optimizer's steps"
	default:
		return "windows of time, as no loop was found"
	}
}

// byFramework reports whether built-in rules mark the steps.
func (p Plan) byFramework() bool {
	return p.steps != nil && p.steps != &p.rules.user
}

// byIterations reports whether the steps are the iterations of an inferred loop.
func (p Plan) byIterations() bool {
	return p.source == fromLoop || p.source == fromTrainingLoop
}
