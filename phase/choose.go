package phase

import (
	"cmp"
	"slices"
	"strings"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// plan returns the best reading of the evidence so far.
func (d *detector) plan() plan {
	p := plan{rules: d.rules, python: d.python}
	var loop *candidate
	switch set := d.stepRules(); {
	case set != nil && (set == &d.rules.user || !d.announced):
		p.source, p.steps = fromRule, set
		loop = d.longest(func(c *candidate) bool { return slices.Contains(c.nextToStep, set) })
	case d.announced:
		p.source = fromMarks
		loop = d.longest(func(c *candidate) bool { return c.nextToMark })
	default:
		loop = d.infer(&p)
	}
	if loop != nil {
		p.loop, p.reach, p.through, p.byLine = loop, loop.reach(), loop.soleCallee(), loop.callsNothing()
		p.recurs = d.server.methodOf(loop) != nil
	}
	return p
}

// stepRules returns the set of rules that marks the steps, or nil. A framework
// that drives another has the say.
func (d *detector) stepRules() *rules.Set {
	works := func(s *stepper) bool {
		return !hasUpdates(s.set) || slices.ContainsFunc(s.set.Rules, func(r *rules.Rule) bool { return r.Kind == rules.Update && d.matched[r] })
	}
	var best *stepper
	for _, s := range d.steppers {
		switch {
		case !works(s):
		case s.set == &d.rules.user:
			return s.set
		case !slices.ContainsFunc(s.inside, works) && (best == nil || s.time > best.time):
			best = s
		}
	}
	if best == nil {
		return nil
	}
	return best.set
}

func hasUpdates(set *rules.Set) bool {
	return slices.ContainsFunc(set.Rules, func(r *rules.Rule) bool { return r.Kind == rules.Update })
}

// infer finds the steps of code that no rule knows, and returns their loop if they have one.
func (d *detector) infer(p *plan) (loop *candidate) {
	if d.optimizerThread != 0 {
		p.source, p.thread = fromOptimizer, d.optimizerThread
		if loop = d.trainingLoop(); loop != nil {
			p.source, p.thread = fromTrainingLoop, loop.thread
		}
	} else if loop = d.mainLoop(); loop != nil {
		p.source, p.thread, p.opener = fromLoop, loop.thread, loop.opener()
	}
	if r := d.server.round(); r.opener != nil && r.updates == (d.optimizerThread != 0) && d.server.outranks(loop, r) {
		*p = plan{rules: d.rules, python: d.python, source: fromCalls, round: r}
		return nil
	}
	return loop
}

// longest returns the loop of some kind that took most time. Of nested ones,
// that is the outermost.
func (d *detector) longest(eligible func(*candidate) bool) *candidate {
	var best *candidate
	for _, c := range d.order {
		if eligible(c) && (best == nil || c.time > best.time) {
			best = c
		}
	}
	return best
}

// mainLoop chooses among the loops of a job that has no optimizer. Loading a
// model, or preparing data, can take longer than all that was seen of their use.
func (d *detector) mainLoop() *candidate {
	loop := d.longest(func(c *candidate) bool { return c.repeats() && c.rollouts.count > 0 })
	if loop == nil {
		loop = d.longest((*candidate).repeats)
		loop = cmp.Or(d.longest(func(c *candidate) bool { return c.repeats() && d.isWatchedBy(c, loop) }), loop)
		if later := d.successor(loop); later != nil && later.time > loop.time/4 {
			loop = later
		}
	}
	if loop == nil {
		// A job that runs out of memory in step 2 has had no time to repeat itself.
		loop = d.longest(func(c *candidate) bool { return c.failed && c.hasBody && !c.builds() })
	}
	if loop == nil {
		// It may be written on one line.
		return d.longest(func(c *candidate) bool { return c.turnsOften() && c.firstCallee != nil })
	}
	batches := d.longest(func(c *candidate) bool { return c.outer == loop && c.repeats() && c.isEpoch() })
	if batches != nil && batches.time > loop.time/2 {
		return batches
	}
	return loop
}

// isWatchedBy reports whether a loop does the work, and a longer one on another thread only looks on.
func (d *detector) isWatchedBy(loop, longer *candidate) bool {
	return loop.thread != longer.thread && loop.time > longer.time/4 && !longer.allocates && (loop.allocates || loop.thread == d.mainThread)
}

// isEpoch reports whether the loop goes through the data, once in each turn of the one around it.
func (c *candidate) isEpoch() bool {
	if c.readsLoader || strings.Contains(c.function.PlainName(), "epoch") && c.function != c.outer.function {
		return true
	}
	// A job has few epochs of many batches, and many steps of a few parts.
	const fewToJudge = 4
	epochs := c.outer.iterations
	return !c.callsNothing() && c.iterations >= epochs*max(epochs, fewUpdates) && (c.function == c.outer.function || epochs <= fewToJudge)
}

// successor returns the longest loop that a thread went on to when it was done with one.
func (d *detector) successor(loop *candidate) *candidate {
	const manyTurns = 8
	return d.longest(func(c *candidate) bool {
		return loop != nil && c.repeats() && c.totalTurns() >= manyTurns && c.thread == loop.thread &&
			c.lastSeen.After(loop.lastSeen) && c.outermost() != loop.outermost()
	})
}

func (c *candidate) outermost() *candidate {
	for c.outer != nil {
		c = c.outer
	}
	return c
}

// opener returns the function that begins each step of a loop whose turns call
// different ones, as a list of stages or a server's requests do. Otherwise it is nil.
func (c *candidate) opener() *record.Function {
	if c.dispatches() {
		return c.dispatched
	}
	if c.isWholeBody() && len(c.callees) > 1 && c.firstCallee != nil &&
		2*c.callees[c.firstCallee].count <= c.iterations+1 && c.usualCallees() <= 1 {
		return c.firstCallee
	}
	return nil
}

// dispatches reports whether one call in the loop keeps going to different functions.
func (c *candidate) dispatches() bool {
	const fewSwitches = 4
	return c.switches >= fewSwitches && 4*c.switches >= c.iterations
}

// isWholeBody reports whether the loop is all that an outer one does, whose turns then cannot be seen.
func (c *candidate) isWholeBody() bool {
	return c.outer != nil && c.outer.function == c.function && c.outer.totalTurns() == 0
}

// callsNothing reports whether the loop's usual work is done by its own lines and PyTorch.
func (c *candidate) callsNothing() bool {
	for function, callee := range c.callees {
		if function != nil && callee.usual(c.iterations) {
			return false
		}
	}
	return !c.dispatches()
}

// trainingLoop starts from the loop next to the optimizer, and moves outwards
// for as long as that is only a part of a step.
func (d *detector) trainingLoop() *candidate {
	loop := d.longest(func(c *candidate) bool { return c.nextToOptimizer })
	for loop != nil && loop.outer != nil && loop.partOf(loop.outer) {
		loop = loop.outer
	}
	return loop
}

// How many updates a step may have.
const fewUpdates, manyUpdates = 8, 256

// partOf tells the updates within a step from the steps within an epoch.
func (c *candidate) partOf(outer *candidate) bool {
	perIteration := c.iterations / max(outer.iterations, 1)
	switch {
	case outer.hasBackward && !c.hasBackward:
		// It goes over several optimizers.
		return true
	case c.readsLoader || outer.totalTurns() == 0:
		return false
	case c.totalTurns() == 0:
		return true
	case outer.rollouts.count >= 2 && outer.rollouts.usual(outer.iterations):
		// Reinforcement learning: fresh samples, then some updates on them.
		return perIteration <= manyUpdates
	default:
		return perIteration <= fewUpdates && outer.usualCallees()-outer.usualChores() > 1
	}
}

func (c *candidate) totalTurns() (n int) {
	for _, turns := range c.turns {
		n += turns
	}
	return n
}

func (c *candidate) repeats() bool {
	return c.hasBody && c.turnsOften()
}

func (c *candidate) turnsOften() bool {
	return !c.ticks && (c.totalTurns() >= 2 || c.dispatches()) && !c.builds()
}

// builds reports whether the loop runs in a constructor, where a model's layers are made.
func (c *candidate) builds() bool {
	for _, f := range c.path {
		if f.Function.PlainName() == "__init__" && f.source != library {
			return true
		}
	}
	return false
}

// reach returns how many calls below the loop one must look to see it turn. A
// loop that makes a single call never moves itself.
func (c *candidate) reach() int {
	seen := c.turns[0]
	for reach := 1; reach <= maxReach; reach++ {
		if seen += c.turns[reach]; seen > 0 {
			return reach
		}
	}
	return 1
}

func (c *candidate) usualCallees() (n int) {
	for _, callee := range c.callees {
		if callee.usual(c.iterations) {
			n++
		}
	}
	return n
}

// usualChores counts the usual callees that are no part of the training.
func (c *candidate) usualChores() (n int) {
	for function, callee := range c.callees {
		if function != nil && callee.usual(c.iterations) && isChore(function) {
			n++
		}
	}
	return n
}

// soleCallee returns the function that does all of the loop's work, if that has
// parts of its own.
func (c *candidate) soleCallee() *record.Function {
	if c.usualCallees() != 1 {
		return nil
	}
	for function, callee := range c.callees {
		parts := 0
		for _, part := range callee.callees {
			if part.usual(c.iterations) {
				parts++
			}
		}
		if parts > 1 {
			return function
		}
	}
	return nil
}
