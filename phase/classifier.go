package phase

import (
	"slices"

	"github.com/memphase/memphase/record"
)

// A Classifier says what a plan makes of each stack. It caches its answers, so it
// is not safe for concurrent use.
type Classifier struct {
	plan   Plan
	places map[*record.Stack]*Place
}

// NewClassifier returns a classifier for a plan.
func NewClassifier(p Plan) *Classifier {
	return &Classifier{plan: p, places: make(map[*record.Stack]*Place)}
}

// Plan returns the classifier's plan.
func (c *Classifier) Plan() Plan {
	return c.plan
}

// Place returns where the plan puts a stack.
func (c *Classifier) Place(stack *record.Stack) *Place {
	pl := c.places[stack]
	if pl == nil {
		pl = c.plan.place(stack)
		c.places[stack] = pl
	}
	return pl
}

// PhaseOf returns the phase in which the memory of a stack is born.
func (c *Classifier) PhaseOf(stack *record.Stack) string {
	return c.Place(stack).phase
}

// OnLoopThread reports whether a stack belongs to the thread that runs the steps.
func (c *Classifier) OnLoopThread(stack *record.Stack) bool {
	return c.plan.loop == nil || c.Place(stack).region != elsewhere
}

// Imports reports whether a stack is inside an import, which runs only once.
func (c *Classifier) Imports(stack *record.Stack) bool {
	return c.Place(stack).importing
}

// Compiles reports whether a stack is inside a framework's compiler.
func (c *Classifier) Compiles(stack *record.Stack) bool {
	return slices.ContainsFunc(c.Place(stack).frames, frame.compiles)
}

// Site returns the innermost frame of a stack outside the standard library and
// torch, or else its innermost. If the site is in an installed package, caller is
// the nearest frame that is not. They are native only if the stack has no Python.
// A frame that does not exist has a nil Function.
func (c *Classifier) Site(stack *record.Stack) (site, caller record.Frame) {
	var innermost record.Frame
	for _, f := range slices.Backward(c.Place(stack).frames) {
		switch {
		case f.owner == ownCode && site.Function == nil:
			return f.Frame, record.Frame{}
		case f.owner == ownCode:
			return site, f.Frame
		case f.owner == installedPackage && !f.isWorkerLoop && site.Function == nil:
			site = f.Frame
		case innermost.Function == nil:
			innermost = f.Frame
		}
	}
	if site.Function == nil {
		return innermost, record.Frame{}
	}
	return site, record.Frame{}
}

// Forget bounds the cache, with room for some more stacks that the caller keeps asking about.
func (c *Classifier) Forget(inUse int) {
	if len(c.places) > keptStacks+inUse {
		clear(c.places)
	}
}
