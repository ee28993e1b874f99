package phase

import (
	"maps"
	"slices"
	"time"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// A program has only so many of these, unless it makes code or threads as it
// runs. The bounds are for such a program, which may be traced for weeks.
const (
	keptStacks  = 8192
	keptLoops   = 2048
	keptMethods = 2048
	keptThreads = 1024
)

// A Detector gathers evidence on what marks the steps of a process: the loops
// that it runs, the rules that it matches, and the methods that a framework calls.
type Detector struct {
	rules      *Rules
	mainThread int

	loops    loopTable
	matches  ruleMatches
	methods  methodTable
	notebook notebook
	compiled *compiledCalls

	stacks  map[*record.Stack]*loopStack
	threads map[int]*threadState
	// latest is the last stack of any thread.
	latest *loopStack

	// python is set once any stack has had a Python frame.
	python bool
	// optimizerThread last ran an optimizer's step.
	optimizerThread int
	// announced is set once the job has said that a step begins.
	announced bool
	// detail is how the process's tensors have been watched.
	detail record.Gauge[record.Detail]
}

// A loopStack is a stack, and the evidence that it bears on.
type loopStack struct {
	*callStack
	// loops are those that the stack is in, outermost first.
	loops []openLoop
	// stepSets have a step function on the stack, outermost first.
	stepSets []*stepSet
}

// An openLoop is a loop that a stack is in.
type openLoop struct {
	*candidate
	// depth is the index of the loop's frame.
	depth int
}

// A threadState is where a thread was last seen, and when.
type threadState struct {
	at     *loopStack
	cursor cursor
	since  time.Time
}

// NewDetector returns a detector for a process that has no intervals yet.
func NewDetector(r *Rules, process *record.Process) *Detector {
	return &Detector{
		rules:      r,
		mainThread: process.PID,
		loops:      newLoopTable(),
		matches:    newRuleMatches(),
		methods:    newMethodTable(),
		notebook:   newNotebook(process),
		stacks:     make(map[*record.Stack]*loopStack),
		threads:    make(map[int]*threadState),
	}
}

// Detect returns a detector that has observed a whole history.
func Detect(r *Rules, history *record.History) *Detector {
	d := NewDetector(r, &history.Process)
	for i := range history.Intervals {
		d.Observe(&history.Intervals[i])
	}
	return d
}

// Observe adds the evidence of the process's next interval.
func (d *Detector) Observe(interval *record.Interval) {
	// With an optimizer, the choice of a loop does not depend on which ones allocate.
	if d.optimizerThread == 0 {
		d.noteAllocations(interval.Changes)
	}
	if interval.Stack != nil {
		d.observeStack(interval)
	}
	d.noteFailures(interval.Calls)
	d.detail.Extend(interval.Probing.Detail)
}

func (d *Detector) observeStack(interval *record.Interval) {
	d.python = d.python || language(interval.Stack) == record.PythonCode
	s := d.lookUp(interval.Stack)
	d.latest = s
	d.notebook.observe(s.callStack)
	if announcesStep(interval) {
		d.announced = true
		if len(s.loops) > 0 {
			s.loops[len(s.loops)-1].nextToMark = true
		}
	}
	if !s.unreadable {
		d.methods.observe(s.callStack, interval)
	}
	if !s.showsProgress() {
		return
	}
	if s.optimizer >= 0 {
		d.optimizerThread = interval.Thread
	}
	thread := d.threads[interval.Thread]
	if thread == nil {
		thread = &threadState{at: &loopStack{callStack: &callStack{}}}
		d.threads[interval.Thread] = thread
	}
	thread.moveTo(s, interval, d.detail.Last == record.Paused)
}

// moveTo credits the time since the thread was last seen to where it was then,
// and counts the iterations that it has begun on its way to a new stack.
func (t *threadState) moveTo(now *loopStack, interval *record.Interval, paused bool) {
	before, elapsed := t.at, interval.Start.Sub(t.since)
	for _, loop := range before.loops {
		loop.time += elapsed
	}
	for _, set := range before.stepSets {
		set.time += elapsed
	}
	t.at, t.since = now, interval.Start

	jump, jumped := t.cursor.moveTo(now.frames, now.control, interval.Cause)
	// An iteration begins when a loop is entered, or when it or one around it goes round.
	begins := false
	for i, loop := range now.loops {
		if below := jump.moved - jump.depth; jumped && jump.loop == loop.loopID && below <= maxLookDepth {
			loop.noteJump(below, interval.Start)
			begins = true
		}
		entered := i >= len(before.loops) || before.loops[i].candidate != loop.candidate
		begins = begins || entered
		if begins {
			loop.begin(interval.Thread, paused)
		}
		loop.lastSeen = interval.Start
		loop.noteTraining(now.callStack, loop.depth, now.loops[i+1:])
		loop.noteCallees(now.callStack, loop.depth)
	}
}

// noteFailures notes the loops in which a call into CUDA has failed.
func (d *Detector) noteFailures(calls []record.Call) {
	if d.latest != nil && slices.ContainsFunc(calls, func(c record.Call) bool { return c.Failed > 0 }) {
		for _, loop := range d.latest.loops {
			loop.failed = true
		}
	}
}

// noteAllocations notes the loops that allocate, or start threads. Python's arenas do not count, as any code can come to need one.
func (d *Detector) noteAllocations(changes []record.Change) {
	for _, c := range changes {
		threads := c.Pool.View == record.StartedThreads
		if c.Stack == nil || c.Bytes <= 0 || c.Pool.Layer == record.Python || c.Pool.IsView() && !threads {
			continue
		}
		for _, loop := range d.lookUp(c.Stack).loops {
			if threads {
				loop.startedThreads += int(c.Blocks)
			} else {
				loop.allocates = true
			}
		}
	}
}

// lookUp finds the loops of a stack. The first time, it notes what the stack shows of them and of the rules.
func (d *Detector) lookUp(stack *record.Stack) *loopStack {
	if s := d.stacks[stack]; s != nil {
		return s
	}
	s := &loopStack{callStack: newCallStack(d.rules, stack)}
	d.stacks[stack] = s
	s.stepSets, d.compiled = d.matches.note(s.callStack), d.compiled.with(s.callStack)
	if !s.showsProgress() {
		return s
	}
	s.loops = d.loops.note(s.callStack)
	for _, found := range s.stepSets {
		step := s.firstMatch(rules.Step, found.set)
		for _, loop := range slices.Backward(s.loops) {
			if loop.depth < step {
				if !slices.Contains(loop.nextToStep, found.set) {
					loop.nextToStep = append(loop.nextToStep, found.set)
				}
				break
			}
		}
	}
	return s
}

// Plan returns the best reading of the evidence so far. The user's rules come
// first, then the job's marks, then a framework's rules, and then inference.
func (d *Detector) Plan() Plan {
	p := Plan{rules: d.rules, python: d.python}
	switch set := d.matches.stepRules(&d.rules.user); {
	case set != nil && (set == &d.rules.user || !d.announced):
		p.source, p.steps = fromRule, set
		p.loop = d.loops.longest(func(c *candidate) bool { return slices.Contains(c.nextToStep, set) })
	case d.announced:
		p.source = fromMarks
		p.loop = d.loops.longest(func(c *candidate) bool { return c.nextToMark })
	case d.notebook.exists():
		p = d.inferInNotebook()
	default:
		p = d.infer()
	}
	p.notebook = d.notebook.exists()
	return d.describeLoop(p)
}

// describeLoop completes a plan with what is known of its loop, and of the calls in that.
func (d *Detector) describeLoop(p Plan) Plan {
	p.compiled = d.compiled
	if loop := p.loop; loop != nil {
		p.lookDepth, p.soleCallee, p.byLine = loop.lookDepth(), loop.soleCallee(), loop.callsNothing()
		p.recurs = d.methods.around(loop) != nil
	}
	return p
}

// infer finds the steps of code that no rule knows.
func (d *Detector) infer() Plan {
	p := Plan{rules: d.rules, python: d.python}
	trains := d.optimizerThread != 0
	var loop *candidate
	if trains {
		loop = d.loops.trainingLoop()
	} else {
		loop = d.loops.mainLoop(d.mainThread)
	}
	switch r := d.methods.round(); {
	case r.opener != nil && r.updates == trains && d.methods.outranks(loop, r):
		p.source, p.round = fromCalls, r
	case trains && loop != nil:
		p.source, p.loop, p.thread = fromTrainingLoop, loop, loop.thread
	case trains:
		p.source, p.thread = fromOptimizer, d.optimizerThread
	case loop != nil:
		p.source, p.loop, p.thread, p.opener = fromLoop, loop, loop.thread, loop.opener()
	}
	return p
}

// OtherLoops returns a plan for each loop outside the steps of a plan that is worth judging, in order of time.
func (d *Detector) OtherLoops(p Plan) (plans []Plan) {
	loops := d.loops.others(p.loop)
	if p.source == fromCells {
		loops = d.loops.inNotebook()
	}
	for _, loop := range loops {
		other := Plan{rules: d.rules, python: d.python, notebook: p.notebook, source: fromTrainingLoop, loop: loop, thread: loop.thread}
		if !loop.hasOptimizer {
			other.source, other.opener = fromLoop, loop.opener()
		}
		plans = append(plans, d.describeLoop(other))
	}
	return plans
}

// Notes says which of the user's rules have come to nothing.
func (d *Detector) Notes(p Plan) (notes []string) {
	if hasUpdates(&d.rules.user) && d.rules.userSteps() == "" {
		notes = append(notes, "an update rule has no effect without a step rule")
	}
	for _, rule := range d.rules.user.Rules {
		if !d.matches.matched[rule] && (rule.Kind != rules.Step || p.source != fromMarks) {
			notes = append(notes, d.rules.texts[rule]+" matched no function")
		}
	}
	return notes
}

// Forget bounds the detector's memory. It drops the evidence that is least likely
// to matter, and keeps the loop of the plan in use.
func (d *Detector) Forget(inUse Plan) {
	// The cached stacks point to their loops, so they must go with them.
	droppedLoops := d.loops.forget(inUse.loop)
	if droppedLoops || len(d.stacks) > keptStacks {
		clear(d.stacks)
	}
	if len(d.threads) > keptThreads {
		d.forgetThreads()
	}
	d.methods.forget()
}

// forgetThreads keeps the threads that were seen last.
func (d *Detector) forgetThreads() {
	times := make([]time.Time, 0, len(d.threads))
	for _, thread := range d.threads {
		times = append(times, thread.since)
	}
	slices.SortFunc(times, time.Time.Compare)
	oldest := times[len(times)-keptThreads/2]
	maps.DeleteFunc(d.threads, func(_ int, thread *threadState) bool { return thread.since.Before(oldest) })
	d.methods.forgetThreads(func(id int) bool { return d.threads[id] == nil })
}

// announcesStep reports whether the job itself opened an interval, to say that a step begins.
func announcesStep(interval *record.Interval) bool {
	return interval.Cause == record.ByStep || interval.Cause == record.ByNumberedStep
}
