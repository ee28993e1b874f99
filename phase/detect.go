package phase

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// maxReach is how many calls below a loop its turns are looked for.
const maxReach = 8

// A detector gathers evidence on every loop that a process runs, in order to
// tell which is the loop of its steps.
type detector struct {
	rules   *Rules
	stacks  map[*record.Stack]*sighting
	threads map[int]*threadState
	loops   map[loopID]*candidate
	// order lists the loops as they were first seen, so outer ones first.
	order []*candidate

	server server
	// latest is the last stack of any thread.
	latest *sighting

	mainThread int
	python     bool
	// optimizerThread last ran an optimizer's step.
	optimizerThread int
	// announced is set once the job has said that a step begins.
	announced bool
	matched   map[*rules.Rule]bool
	// steppers holds the sets of rules whose step functions were seen, in that order.
	steppers []*stepper
}

// A stepper is the evidence that a set of rules marks the steps.
type stepper struct {
	set *rules.Set
	// inside lists the sets whose step functions have called this one's.
	inside []*stepper
	time   time.Duration
}

// A sighting is a stack, and the loops that it is in, outermost first.
type sighting struct {
	*view
	loops []enclosure
	// steppers have a step function on the stack, outermost first.
	steppers []*stepper
}

type enclosure struct {
	*candidate
	// depth is the index of the loop's frame.
	depth int
}

type threadState struct {
	at    *sighting
	trail trail
	since time.Time
}

// A candidate is a loop that may be the loop of steps.
type candidate struct {
	loopID
	// outer is the next loop outwards, and path the frames down to this one.
	outer  *candidate
	path   []frame
	thread int
	time   time.Duration
	// lastSeen is when a thread was last in it.
	lastSeen time.Time

	// turns counts the turns by how many calls below the loop they were seen.
	turns      [maxReach + 1]int
	iterations int
	// hasBody is unset for a comprehension, or any loop on one line.
	hasBody bool
	// What the loop encloses, and whether it is the innermost loop to do so.
	hasBackward, hasOptimizer bool
	nextToOptimizer           bool
	nextToMark                bool
	nextToStep                []*rules.Set
	readsLoader               bool
	// allocates is set once memory has been born in it, and failed once the driver has refused some.
	allocates, failed bool
	// ticks is set for a scheduler's loop.
	ticks bool
	// carriesCalls is set for a framework's loop that calls the job's methods, and
	// worksItself if it also runs PyTorch outside them.
	carriesCalls, worksItself bool
	// rollouts counts the iterations that ran a model before their inner loop of updates.
	rollouts regularity
	// updatedIn is the last iteration that ran an optimizer.
	updatedIn   int
	callees     map[*record.Function]*callee
	firstCallee *record.Function
	// switches counts how often one call has gone to another function than the
	// last time, and dispatched is the first that such a call went to.
	switches   int
	dispatched *record.Function
	lastCalls  map[int]*record.Function
}

// A callee is a function that a loop calls. That of a nil function stands for
// calls into PyTorch's phases.
type callee struct {
	regularity
	// position is where the loop was first seen to call it.
	position int
	callees  map[*record.Function]*regularity
}

// A regularity counts the iterations in which something happened.
type regularity struct{ count, last int }

func (r *regularity) note(iteration int) {
	if r.last != iteration {
		r.count, r.last = r.count+1, iteration
	}
}

func (r *regularity) usual(iterations int) bool { return 2*r.count > iterations }

func newDetector(r *Rules, process *record.Process) *detector {
	return &detector{
		mainThread: process.PID,
		rules:      r,
		server:     newServer(),
		stacks:     make(map[*record.Stack]*sighting),
		threads:    make(map[int]*threadState),
		loops:      make(map[loopID]*candidate),
		matched:    make(map[*rules.Rule]bool),
	}
}

func (d *detector) observe(interval *record.Interval) {
	d.python = d.python || interval.Stack != nil && language(interval.Stack) == record.PythonCode
	if d.optimizerThread == 0 {
		d.noteBirths(interval.Changes)
	}
	defer d.noteFailures(interval.Calls)
	if interval.Stack == nil {
		return
	}
	now := d.sighting(interval.Stack)
	d.latest = now
	if announcesStep(interval) {
		if d.announced = true; len(now.loops) > 0 {
			now.loops[len(now.loops)-1].nextToMark = true
		}
	}
	if !now.unreadable {
		d.server.observe(now.view, interval)
	}
	if !now.placesThread() {
		return
	}
	thread := d.threads[interval.Thread]
	if thread == nil {
		thread = &threadState{at: &sighting{view: &view{}}}
		d.threads[interval.Thread] = thread
	}
	before := thread.at
	for _, loop := range before.loops {
		loop.time += interval.Start.Sub(thread.since)
	}
	for _, s := range before.steppers {
		s.time += interval.Start.Sub(thread.since)
	}
	thread.at, thread.since = now, interval.Start

	if now.optimizer >= 0 {
		d.optimizerThread = interval.Thread
	}

	turn, turned := thread.trail.moveTo(now.frames, now.own, interval.Cause)
	fresh := false
	for i, loop := range now.loops {
		if turned && turn.loop == loop.loopID && turn.seen-turn.depth <= maxReach {
			loop.turns[turn.seen-turn.depth]++
			fresh = true
		}
		// A loop starts afresh when it is entered, or one around it turns.
		fresh = fresh || i >= len(before.loops) || before.loops[i].candidate != loop.candidate
		if fresh {
			loop.iterations++
			loop.thread = interval.Thread
		}
		loop.lastSeen = interval.Start
		loop.noteWork(now, i)
	}
}

// noteFailures notes the loops in which a call into CUDA has failed.
func (d *detector) noteFailures(calls []record.Call) {
	if d.latest != nil && slices.ContainsFunc(calls, func(c record.Call) bool { return c.Failed > 0 }) {
		for _, loop := range d.latest.loops {
			loop.failed = true
		}
	}
}

// noteBirths notes the loops that allocate. Any code can come to need an arena.
func (d *detector) noteBirths(changes []record.Change) {
	for _, c := range changes {
		if c.Stack == nil || c.Bytes <= 0 || c.Pool.Layer == record.Python || c.Pool.Layer.IsView() {
			continue
		}
		for _, loop := range d.sighting(c.Stack).loops {
			loop.allocates = true
		}
	}
}

// noteWork notes what the loop, which is the i-th of a sighting, does in this iteration.
func (loop enclosure) noteWork(s *sighting, i int) {
	updating := slices.ContainsFunc(s.loops[i+1:], func(inner enclosure) bool { return inner.hasOptimizer })
	evaluating := slices.ContainsFunc(s.frames[loop.depth+1:s.own], func(f frame) bool { return f.chore })
	if s.torchPhase == forward && !updating && (!evaluating || !loop.hasOptimizer) && loop.updatedIn != loop.iterations {
		loop.rollouts.note(loop.iterations)
	}
	if s.optimizer >= 0 {
		loop.updatedIn = loop.iterations
	}

	var function *record.Function
	first := s.callee(loop.depth + 1)
	if first >= 0 {
		function = s.frames[first].Function
		loop.noteCall(s.frames[loop.depth].Position, function, first == loop.depth+1)
	} else if s.torchPhase == "" || s.torchPhase == data {
		return
	}
	c := loop.callees[function]
	if c == nil {
		c = &callee{position: s.frames[loop.depth].Position, callees: make(map[*record.Function]*regularity)}
		loop.callees[function], loop.firstCallee = c, cmp.Or(loop.firstCallee, function)
	}
	c.note(loop.iterations)
	if second := s.callee(first + 1); first >= 0 && second >= 0 {
		function = s.frames[second].Function
		if c.callees[function] == nil {
			c.callees[function] = &regularity{}
		}
		c.callees[function].note(loop.iterations)
	}
}

func (c *candidate) noteCall(position int, function *record.Function, direct bool) {
	if !direct || isSpecial(function) {
		return
	}
	if last := c.lastCalls[position]; last != nil && last != function {
		c.switches, c.dispatched = c.switches+1, cmp.Or(c.dispatched, last)
	}
	c.lastCalls[position] = function
}

func announcesStep(interval *record.Interval) bool {
	return interval.Cause == record.ByStep || interval.Cause == record.ByNumberedStep
}

// sighting notes, once for each stack, what it shows of the loops that it is in.
func (d *detector) sighting(stack *record.Stack) *sighting {
	if s := d.stacks[stack]; s != nil {
		return s
	}
	s := &sighting{view: d.rules.view(stack)}
	d.stacks[stack] = s
	d.noteRules(s)
	if !s.placesThread() {
		return s
	}

	var inner *candidate
	for depth, f := range s.frames[:s.own] {
		for _, loop := range f.Function.Loops {
			if f.source == library || !loop.Contains(f.Position) {
				continue
			}
			c := d.candidate(loopID{f.Function, loop}, inner, s.frames[:depth+1])
			if slices.ContainsFunc(s.loops, func(e enclosure) bool { return e.candidate == c }) {
				continue // Recursion.
			}
			c.hasBody = c.hasBody || f.Line != loop.Line && f.Function.PlainName() != "<listcomp>"
			c.hasBackward = c.hasBackward || s.inBackward
			c.hasOptimizer = c.hasOptimizer || s.optimizer >= 0
			c.ticks = c.ticks || s.ticks && f.source != ownCode
			if s.entry > depth {
				c.carriesCalls = true
			} else if s.torchPhase != "" {
				c.worksItself = true
			}
			s.loops, inner = append(s.loops, enclosure{c, depth}), c
		}
	}
	if inner != nil {
		inner.nextToOptimizer = inner.nextToOptimizer || s.optimizer >= 0
		inner.readsLoader = inner.readsLoader || s.torchPhase == data
	}
	for _, stepper := range s.steppers {
		step := s.first(rules.Step, stepper.set)
		for _, loop := range slices.Backward(s.loops) {
			if loop.depth < step {
				if !slices.Contains(loop.nextToStep, stepper.set) {
					loop.nextToStep = append(loop.nextToStep, stepper.set)
				}
				break
			}
		}
	}
	return s
}

// noteRules notes the rules that match a sighting. A native step is probed, and announces itself.
func (d *detector) noteRules(s *sighting) {
	for _, f := range s.frames {
		for _, rule := range f.matched {
			if d.matched[rule] = true; rule.Kind != rules.Step || s.native {
				continue
			}
			i := slices.IndexFunc(d.steppers, func(s *stepper) bool { return s.set == rule.Set })
			if i < 0 {
				i, d.steppers = len(d.steppers), append(d.steppers, &stepper{set: rule.Set})
			}
			if found := d.steppers[i]; !slices.Contains(s.steppers, found) {
				for _, outer := range s.steppers {
					if !slices.Contains(found.inside, outer) {
						found.inside = append(found.inside, outer)
					}
				}
				s.steppers = append(s.steppers, found)
			}
		}
	}
}

func (d *detector) candidate(id loopID, outer *candidate, path []frame) *candidate {
	c := d.loops[id]
	if c == nil {
		c = &candidate{loopID: id, outer: outer, path: path, callees: make(map[*record.Function]*callee), lastCalls: make(map[int]*record.Function)}
		d.loops[id], d.order = c, append(d.order, c)
	}
	return c
}
