package phase

import (
	"cmp"
	"slices"
	"time"
)

// minSuccessorJumps tells a later loop of real work from one that only tidies up.
const minSuccessorJumps = 8

// A loopTable holds every loop that a process was seen in, and chooses among them.
type loopTable struct {
	byID map[loopID]*candidate
	// all lists the loops as they were first seen, so outer ones first.
	all []*candidate
}

func newLoopTable() loopTable {
	return loopTable{byID: make(map[loopID]*candidate)}
}

// note records what a stack shows of the loops that it is in, and returns them, outermost first.
func (t *loopTable) note(s *callStack) (open []openLoop) {
	var inner *candidate
	for depth, f := range s.frames[:s.control] {
		// A loop that is only traced for a compiler does no work.
		if f.compiles() {
			break
		}
		for _, loop := range f.Function.Loops {
			if f.owner == library || !loop.Contains(f.Position) {
				continue
			}
			c := t.candidate(loopID{f.Function, loop}, inner, s.frames[:depth+1])
			if slices.ContainsFunc(open, func(o openLoop) bool { return o.candidate == c }) {
				continue // Recursion.
			}
			c.noteContents(s, depth)
			open, inner = append(open, openLoop{c, depth}), c
		}
	}
	if inner != nil {
		inner.nextToOptimizer = inner.nextToOptimizer || s.optimizer >= 0
		inner.readsLoader = inner.readsLoader || s.torchPhase == data
	}
	return open
}

// candidate returns the entry for a loop, which it adds if need be.
func (t *loopTable) candidate(id loopID, outer *candidate, path []frame) *candidate {
	c := t.byID[id]
	if c == nil {
		c = newCandidate(id, outer, path)
		t.byID[id], t.all = c, append(t.all, c)
	}
	return c
}

// longest returns the eligible loop that took most time, or nil. Of nested loops,
// the outermost wins.
func (t *loopTable) longest(eligible func(*candidate) bool) *candidate {
	var best *candidate
	for _, c := range t.all {
		if eligible(c) && (best == nil || c.time > best.time) {
			best = c
		}
	}
	return best
}

// where returns a table of the eligible loops, which only serves to choose among them.
func (t *loopTable) where(eligible func(*candidate) bool) *loopTable {
	return &loopTable{all: slices.DeleteFunc(slices.Clone(t.all), func(c *candidate) bool { return !eligible(c) })}
}

// trainingLoop starts from the loop next to the optimizer, and moves outwards
// for as long as the loop is only a part of a step.
func (t *loopTable) trainingLoop() *candidate {
	loop := t.longest(func(c *candidate) bool { return c.nextToOptimizer })
	for loop != nil && loop.outer != nil && loop.isPartOfStep() {
		loop = loop.outer
	}
	return loop
}

// mainLoop chooses among the loops of a job that has no optimizer. A loop that runs a
// model comes first, as loading one or preparing data can take longer than all
// that was seen of their use.
func (t *loopTable) mainLoop(mainThread int) *candidate {
	loop := t.longest(func(c *candidate) bool { return c.repeats() && c.rollouts.count > 0 })
	if loop == nil {
		loop = t.busiestLoop(mainThread).orOneLinerAround()
	}
	if loop == nil {
		// A job that runs out of memory in step 2 has had no time to repeat itself.
		loop = t.longest(func(c *candidate) bool { return c.failed && c.hasBody && !c.inConstructor() })
	}
	if loop == nil {
		// It may be written on one line.
		return t.longest(func(c *candidate) bool { return c.goesRound() && c.firstCallee != nil })
	}
	batches := t.longest(func(c *candidate) bool { return c.outer == loop && c.repeats() && !c.spins() && c.isEpoch() })
	if batches != nil && batches.time > loop.time/2 {
		return batches
	}
	return loop
}

// busiestLoop returns the longest loop that repeats, unless a rival is more likely to be the job's work.
func (t *loopTable) busiestLoop(mainThread int) *candidate {
	longest := t.longest((*candidate).repeats)
	// The longest may only look on from another thread, as a logger's or a progress bar's does.
	worker := t.longest(func(c *candidate) bool {
		return c.repeats() && c.thread != longest.thread && c.rivals(longest) &&
			!longest.allocates && (c.allocates || c.thread == mainThread)
	})
	// The time of a loop that many threads run is the sum of theirs. One that keeps starting them has the steps.
	starter := t.longest(func(c *candidate) bool {
		return c.repeats() && c.thread == mainThread && longest.thread != mainThread && c.startedThreads >= max(minSuccessorJumps, c.iterations/2) &&
			c.time > longest.time/time.Duration(rivalRatio*c.startedThreads) && longest.lastSeen.Sub(c.lastSeen) < c.time
	})
	loop := cmp.Or(starter, worker, longest)
	if later := t.successor(loop); later != nil && later.rivals(loop) {
		return later
	}
	return loop
}

// successor returns the longest loop that a thread went on to when it was done with one. Either may be nil.
func (t *loopTable) successor(loop *candidate) *candidate {
	if loop == nil {
		return nil
	}
	return t.longest(func(c *candidate) bool {
		return c.repeats() && c.totalJumps() >= minSuccessorJumps && c.thread == loop.thread &&
			c.lastSeen.After(loop.lastSeen) && c.outermost() != loop.outermost()
	})
}

// others returns the loops that the thread ran apart from one, which may be nil, in order of time: any that came
// later, and earlier ones that train. What an earlier loop of any other kind has collected is the job's set-up.
func (t *loopTable) others(main *candidate) (others []*candidate) {
	if main == nil {
		return nil
	}
	for _, outermost := range t.all {
		if outermost.outer != nil || outermost == main.outermost() || outermost.time < leastOtherTime {
			continue
		}
		eligible := func(c *candidate) bool {
			return c.outermost() == outermost && c.thread == main.thread && c.isWorthJudging()
		}
		loop := t.longest(func(c *candidate) bool { return c.nextToOptimizer && eligible(c) })
		if loop == nil && outermost.lastSeen.After(main.lastSeen) {
			loop = t.longest(eligible)
		}
		if loop != nil {
			others = append(others, loop)
		}
	}
	return latestLoops(others)
}

// inNotebook is others for a process whose steps are cells.
func (t *loopTable) inNotebook() (others []*candidate) {
	for _, outermost := range t.all {
		if outermost.outer != nil || outermost.time < leastOtherTime {
			continue
		}
		if loop := t.longest(func(c *candidate) bool { return c.outermost() == outermost && c.isInNotebook() && c.isWorthJudging() }); loop != nil {
			others = append(others, loop)
		}
	}
	return latestLoops(others)
}

// leastOtherTime is how long a loop that does not have the steps must have run to be judged.
const leastOtherTime = 500 * time.Millisecond

func (c *candidate) isWorthJudging() bool {
	return c.repeats() && !c.spins() && c.totalJumps() >= minSuccessorJumps && c.time >= leastOtherTime
}

// latestLoops returns the last few of some loops, in order of time.
func latestLoops(loops []*candidate) []*candidate {
	const most = 3
	slices.SortStableFunc(loops, func(a, b *candidate) int { return a.lastSeen.Compare(b.lastSeen) })
	return loops[max(0, len(loops)-most):]
}

// forget drops the shorter loops if there are too many, and reports whether it did.
// It keeps the one in use, which may be nil, and the loops around all that it keeps.
func (t *loopTable) forget(inUse *candidate) bool {
	if len(t.all) <= keptLoops {
		return false
	}
	longest := slices.SortedStableFunc(slices.Values(t.all), func(a, b *candidate) int { return cmp.Compare(b.time, a.time) })
	clear(t.byID)
	for _, c := range append(longest[:keptLoops/2], inUse) {
		for ; c != nil; c = c.outer {
			t.byID[c.loopID] = c
		}
	}
	t.all = slices.DeleteFunc(t.all, func(c *candidate) bool { return t.byID[c.loopID] != c })
	return true
}
