package phase

import (
	"github.com/memphase/memphase/record"
)

// plan returns the best reading of the evidence so far.
func (d *detector) plan() plan {
	p := plan{rules: d.rules}
	var loop *candidate
	switch {
	case d.stepThread != 0:
		p.source, p.thread = fromRule, d.stepThread
		loop = d.longest(func(c *candidate) bool { return c.nextToStep })
	case d.optimizerThread != 0:
		p.source, p.thread = fromOptimizer, d.optimizerThread
		if loop = d.trainingLoop(); loop != nil {
			p.source, p.thread = fromTrainingLoop, loop.thread
		}
	default:
		loop = d.mainLoop()
		if loop != nil {
			p.source, p.thread = fromLoop, loop.thread
		}
	}
	if loop != nil {
		p.loop, p.reach, p.through = loop, loop.reach(), loop.soleCallee()
		if p.source == fromLoop && loop.dispatches() {
			p.opener = loop.firstCallee
		}
	}
	return p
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
		if later := d.successor(loop); later != nil && later.time > loop.time/4 {
			loop = later
		}
	}
	// A loop that does little but go through a loader is one of epochs.
	batches := d.longest(func(c *candidate) bool { return c.outer == loop && c.repeats() && c.readsLoader })
	if loop != nil && batches != nil && batches.time > loop.time/2 {
		return batches
	}
	return loop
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

// dispatches reports whether a loop is the whole body of another, and calls a
// different function in each turn. The turns of the outer one cannot be seen.
func (c *candidate) dispatches() bool {
	return c.outer != nil && c.outer.function == c.function && c.outer.totalTurns() == 0 && len(c.callees) > 1 &&
		c.firstCallee != nil && 2*c.callees[c.firstCallee].count <= c.iterations+1 && c.usualCallees() <= 1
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

// partOf tells the updates within a step from the steps within an epoch.
func (c *candidate) partOf(outer *candidate) bool {
	const fewUpdates, manyUpdates = 8, 256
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
		return perIteration <= fewUpdates && outer.usualCallees() > 1
	}
}

func (c *candidate) totalTurns() (n int) {
	for _, turns := range c.turns {
		n += turns
	}
	return n
}

func (c *candidate) repeats() bool {
	return c.hasBody && c.totalTurns() >= 2 && !c.builds()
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
