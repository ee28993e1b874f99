package phase

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

const (
	// maxLookDepth is how many frames below a loop are compared to see it go round.
	maxLookDepth = 8
	// A step of plain training has up to fewUpdates of the weights, and one of
	// reinforcement learning up to manyUpdates. More than that make an epoch.
	fewUpdates, manyUpdates = 8, 256
	// fewEpochs is the most iterations at which a loop in another function is still taken for the epochs.
	fewEpochs = 4
	// A loop dispatches once a call in it has changed its target minSwitches times,
	// and once in every iterationsPerSwitch. Fewer changes are a warm-up or a rare branch.
	minSwitches, iterationsPerSwitch = 4, 4
	// rivalRatio is how many times longer than a better loop another may be, and still lose to it.
	rivalRatio = 4
	// A loop spins once so many of its turns in a row have been this short. The kernel side soon logs only some of them.
	spinningTurns, shortTurn = 12, 100 * time.Microsecond
)

// A candidate is the evidence on one loop, which may be the loop of steps.
type candidate struct {
	loopID
	// outer is the next loop outwards, and path the frames down to this one.
	outer *candidate
	path  []frame

	// thread began the latest iteration.
	thread int
	// time is how long threads have spent in the loop, and lastSeen when one last was.
	time     time.Duration
	lastSeen time.Time
	// jumps counts the times that the loop was seen to go round, by how many frames
	// below the loop's own that showed. iterations also counts the times that it was entered.
	jumps      [maxLookDepth + 1]int
	iterations int
	// surveyed counts the iterations that show what the loop usually does. An [iterationCount] goes by this count.
	surveyed int
	// shortTurns counts the latest jumps that came soon after the one before, which was at jumpedAt. It stops at spinningTurns.
	shortTurns int
	jumpedAt   time.Time

	// hasBody is unset for a comprehension, or any loop on one line.
	hasBody bool
	// The loop has these anywhere in it.
	hasBackward, hasOptimizer bool
	// The loop is the innermost around an optimizer, a mark of a step, a
	// DataLoader, or the step functions of some rules.
	nextToOptimizer, nextToMark, readsLoader bool
	nextToStep                               []*rules.Set
	// allocates is set once memory has been born in the loop, and failed once the driver has refused some.
	allocates, failed bool
	// startedThreads counts the threads that the loop has started.
	startedThreads int
	isScheduler    bool
	// inCell is set for a loop under a notebook's cell.
	inCell bool
	// callsMethods is set for a framework's loop that calls the job's methods, and
	// runsTorch if the loop runs PyTorch outside any such method.
	callsMethods, runsTorch bool

	// rollouts counts the iterations that ran a model before their inner loop of updates.
	rollouts iterationCount
	// updatedIn is the last iteration that ran an optimizer.
	updatedIn int

	// callees has a nil key for the loop's own calls into PyTorch's phases.
	callees     map[*record.Function]*callee
	firstCallee *record.Function
	// targets holds the function that the call at each position last went to. switches
	// counts how often a target changed, and firstTarget is the first that was replaced.
	targets     map[int]*record.Function
	switches    int
	firstTarget *record.Function
}

// A callee is a function that a loop calls.
type callee struct {
	iterationCount
	// position is where the loop was first seen to call it.
	position int
	callees  map[*record.Function]*iterationCount
}

// An iterationCount counts the iterations in which something happened.
type iterationCount struct{ count, last int }

func (c *iterationCount) note(iteration int) {
	if c.last != iteration {
		c.count, c.last = c.count+1, iteration
	}
}

// isUsual reports whether the count is more than half of some iterations.
func (c *iterationCount) isUsual(iterations int) bool { return 2*c.count > iterations }

func newCandidate(id loopID, outer *candidate, path []frame) *candidate {
	return &candidate{loopID: id, outer: outer, path: path, callees: make(map[*record.Function]*callee), targets: make(map[int]*record.Function)}
}

// begin notes that a thread has begun an iteration. In a pause most short calls pass unseen, and
// would soon seem to be rare. So such an iteration is surveyed only if there are few others.
func (c *candidate) begin(thread int, paused bool) {
	const enough = 8
	c.iterations, c.thread = c.iterations+1, thread
	if !paused || c.surveyed < enough {
		c.surveyed++
	}
}

// noteJump notes that the loop has gone round, which showed so many frames below its own.
func (c *candidate) noteJump(below int, at time.Time) {
	c.jumps[below]++
	switch {
	case c.shortTurns == spinningTurns:
	case at.Sub(c.jumpedAt) < shortTurn:
		c.shortTurns++
	default:
		c.shortTurns = 0
	}
	c.jumpedAt = at
}

// spins reports whether the loop is too fast to make good steps. One that runs a model may only have skipped some batches.
func (c *candidate) spins() bool { return c.shortTurns == spinningTurns && c.rollouts.count == 0 }

// noteContents notes what a stack, whose frame at some depth is the loop's, shows to be in the loop.
func (c *candidate) noteContents(s *callStack, depth int) {
	f := s.frames[depth]
	c.hasBody = c.hasBody || f.Line != c.Line && f.Function.PlainName() != "<listcomp>"
	c.hasBackward, c.inCell = c.hasBackward || s.inBackward, c.inCell || s.shell == inCell
	c.hasOptimizer = c.hasOptimizer || s.optimizer >= 0
	c.isScheduler = c.isScheduler || s.inTick && f.owner != ownCode
	if s.entry > depth {
		c.callsMethods = true
	} else if s.torchPhase != "" {
		c.runsTorch = true
	}
}

// noteTraining notes a rollout or an update in the current iteration. inner are the stack's loops within this one.
func (c *candidate) noteTraining(s *callStack, depth int, inner []openLoop) {
	updating := slices.ContainsFunc(inner, func(loop openLoop) bool { return loop.hasOptimizer })
	evaluating := c.hasOptimizer && slices.ContainsFunc(s.frames[depth+1:s.control], func(f frame) bool { return f.isHousekeeping })
	if s.torchPhase == forward && !updating && !evaluating && c.updatedIn != c.iterations {
		c.rollouts.note(c.surveyed)
	}
	if s.optimizer >= 0 {
		c.updatedIn = c.iterations
	}
}

// noteCallees notes the function that the loop calls in the current iteration, and the one which that calls.
func (c *candidate) noteCallees(s *callStack, depth int) {
	position := s.frames[depth].Position
	var function *record.Function
	first := s.callee(depth + 1)
	if first >= 0 {
		function = s.frames[first].Function
	} else if s.torchPhase == "" || s.torchPhase == data {
		return
	}
	if first == depth+1 && !isSpecial(function) {
		c.noteTarget(position, function)
	}

	called := c.callees[function]
	if called == nil {
		called = &callee{position: position, callees: make(map[*record.Function]*iterationCount)}
		c.callees[function], c.firstCallee = called, cmp.Or(c.firstCallee, function)
	}
	called.note(c.surveyed)
	if first < 0 {
		return
	}
	if second := s.callee(first + 1); second >= 0 {
		function = s.frames[second].Function
		if called.callees[function] == nil {
			called.callees[function] = &iterationCount{}
		}
		called.callees[function].note(c.surveyed)
	}
}

func (c *candidate) noteTarget(position int, function *record.Function) {
	if last := c.targets[position]; last != nil && last != function {
		c.switches, c.firstTarget = c.switches+1, cmp.Or(c.firstTarget, last)
	}
	c.targets[position] = function
}

func (c *candidate) outermost() *candidate {
	for c.outer != nil {
		c = c.outer
	}
	return c
}

// orOneLinerAround returns a loop on one line in which this loop, which may be nil, is only a detail. Otherwise it returns this loop.
func (c *candidate) orOneLinerAround() *candidate {
	for outer := c; outer != nil; outer = outer.outer {
		fewTurnsEach := outer.iterations >= minSuccessorJumps && c.iterations <= fewUpdates*outer.iterations
		if !outer.hasBody && outer.goesRound() && (fewTurnsEach || !c.rivals(outer)) {
			return outer
		}
	}
	return c
}

func (c *candidate) totalJumps() (n int) {
	for _, jumps := range c.jumps {
		n += jumps
	}
	return n
}

// rivals reports whether the loop took enough time to be chosen over a longer one.
func (c *candidate) rivals(other *candidate) bool {
	return c.time > other.time/rivalRatio
}

// repeats is goesRound for a loop of more than one line.
func (c *candidate) repeats() bool {
	return c.hasBody && c.goesRound()
}

// goesRound reports whether the loop has gone round more than once, and is of a kind that can make steps.
func (c *candidate) goesRound() bool {
	return !c.isScheduler && (c.totalJumps() >= 2 || c.dispatches()) && !c.inConstructor()
}

// inConstructor reports whether the loop runs in an __init__, where a model's layers are made.
func (c *candidate) inConstructor() bool {
	return slices.ContainsFunc(c.path, func(f frame) bool { return f.Function.PlainName() == "__init__" && f.owner != library })
}

// dispatches reports whether one call in the loop keeps going to different functions.
func (c *candidate) dispatches() bool {
	return c.switches >= minSwitches && iterationsPerSwitch*c.switches >= c.iterations
}

// isWholeBody reports whether the loop is all that its outer loop does. The outer one is then never seen to go round.
func (c *candidate) isWholeBody() bool {
	return c.outer != nil && c.outer.function == c.function && c.outer.totalJumps() == 0
}

// isEpoch reports whether the loop goes through the data, once in each iteration of its outer loop.
func (c *candidate) isEpoch() bool {
	if c.readsLoader || strings.Contains(c.function.PlainName(), "epoch") && c.function != c.outer.function {
		return true
	}
	// A job has few epochs of many batches, and many steps of a few parts.
	epochs := c.outer.iterations
	return !c.callsNothing() && c.iterations >= epochs*max(epochs, fewUpdates) && (c.function == c.outer.function || epochs <= fewEpochs)
}

// isPartOfStep reports whether the loop, which runs an optimizer, goes over the updates
// within one step of its outer loop, rather than over the steps within an epoch.
func (c *candidate) isPartOfStep() bool {
	outer := c.outer
	perIteration := c.iterations / max(outer.iterations, 1)
	switch {
	case outer.hasBackward && !c.hasBackward:
		// It goes over several optimizers.
		return true
	case c.readsLoader || outer.totalJumps() == 0:
		return false
	case c.totalJumps() == 0:
		return true
	case outer.rollouts.count >= 2 && outer.rollouts.isUsual(outer.surveyed):
		// Reinforcement learning: fresh samples, then some updates on them.
		return perIteration <= manyUpdates
	default:
		return perIteration <= fewUpdates && outer.usualCallees()-outer.usualHousekeeping() > 1
	}
}

// opener returns the function that begins each step of a loop whose iterations call
// different ones, as a list of stages or a server's requests do. Otherwise it is nil.
func (c *candidate) opener() *record.Function {
	if c.dispatches() {
		return c.firstTarget
	}
	if c.isWholeBody() && len(c.callees) > 1 && c.firstCallee != nil &&
		2*c.callees[c.firstCallee].count <= c.surveyed+1 && c.usualCallees() <= 1 {
		return c.firstCallee
	}
	return nil
}

// lookDepth returns how many frames below the loop's must be compared to see it go
// round. The frame of a loop that makes a single call never moves itself.
func (c *candidate) lookDepth() int {
	first := slices.IndexFunc(c.jumps[:], func(jumps int) bool { return jumps > 0 })
	return max(first, 1)
}

// callsNothing reports whether the loop's usual work is done by its own lines and PyTorch.
func (c *candidate) callsNothing() bool {
	for function, callee := range c.callees {
		if function != nil && callee.isUsual(c.surveyed) {
			return false
		}
	}
	return !c.dispatches()
}

func (c *candidate) usualCallees() (n int) {
	for _, callee := range c.callees {
		if callee.isUsual(c.surveyed) {
			n++
		}
	}
	return n
}

// usualHousekeeping counts the usual callees that are no part of the training.
func (c *candidate) usualHousekeeping() (n int) {
	for function, callee := range c.callees {
		if function != nil && callee.isUsual(c.surveyed) && isHousekeeping(function) {
			n++
		}
	}
	return n
}

// soleCallee returns the function that does all of the loop's work, if that function
// has parts of its own. Otherwise it is nil.
func (c *candidate) soleCallee() *record.Function {
	if c.usualCallees() != 1 {
		return nil
	}
	for function, callee := range c.callees {
		parts := 0
		for _, part := range callee.callees {
			if part.isUsual(c.surveyed) {
				parts++
			}
		}
		if parts > 1 {
			return function
		}
	}
	return nil
}
