package peak

import (
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// tensors is what is known of the tensors of one pool.
type tensors struct {
	p    *observed.Process
	pool record.Pool
	// search and step are nil if there is none.
	search *search
	step   *trainingStep
	// uncounted is the CPU tensors from before an attach.
	uncounted int64
}

// newTensors takes the search that is nearest to a time.
func newTensors(p *observed.Process, pool record.Pool, at time.Time) *tensors {
	t := &tensors{p: p, pool: pool, search: nearestSearch(p, pool, at)}
	if t.search != nil && p.Late && pool.Layer == record.CPUTensor {
		t.uncounted = t.search.unseen
	}
	t.step = newTrainingStep(t, p.Timeline.Outlines.Of(pool))
	return t
}

// An instant is what a pool held at one time. Its origins may come to less than its bytes.
type instant struct {
	bytes   int64
	time    time.Time
	step    int
	phase   string
	origins []record.LiveMemory
	// hasState is set if the optimizer had made its state, though a snapshot of a slightly lower peak may lack it.
	hasState bool
	// failed is set at a failure, whose traceback keeps all to the end of the step.
	failed bool
}

// inSnapshot returns the instant of a snapshot, at which the pool had so many bytes, or nearly.
func (t *tensors) inSnapshot(s *record.Snapshot, bytes int64) *instant {
	timeline := t.p.Timeline
	at := &instant{bytes: bytes, time: s.Time, step: timeline.StepAt(s.Time), failed: s.Trigger == record.AtFailure}
	if s.Stack != nil {
		at.phase = timeline.Stacks.PhaseOf(s.Stack)
	}
	stale := s.Detail == record.Paused && s.Basis != record.FromBlocks
	for _, o := range s.ByOrigin {
		if o.Pool == t.pool && !stale {
			at.origins = append(at.origins, o)
		}
	}
	return t.withUncounted(at)
}

func (t *tensors) withUncounted(at *instant) *instant {
	if t.uncounted > 0 {
		old := record.Change{Origin: record.Origin{Pool: t.pool}, Bytes: t.uncounted}
		at.origins = append(at.origins, record.LiveMemory{Change: old})
	}
	return at
}

// A split gives the bytes of an instant to roles, each byte once.
type split struct {
	bytes     map[record.Role]int64
	estimated map[record.Role]bool
	// left is what each origin has not given yet, and unlisted what is in no origin. total bounds them all.
	left            map[*record.Stack]int64
	unlisted, total int64
	// older is how much of the total can still be from earlier steps.
	older int64
}

// give gives up to so many bytes of an origin to a role, and returns how many there were.
func (s *split) give(stack *record.Stack, bytes int64, role record.Role) int64 {
	bytes = max(0, min(bytes, s.left[stack], s.total))
	s.left[stack] -= bytes
	s.total -= bytes
	s.bytes[role] += bytes
	return bytes
}

func (s *split) giveUnlisted(bytes int64, role record.Role) {
	bytes = max(0, min(bytes, s.unlisted, s.total))
	s.unlisted -= bytes
	s.total -= bytes
	s.bytes[role] += bytes
}

func (s *split) giveRest(stack *record.Stack, role record.Role) int64 {
	return s.give(stack, s.left[stack], role)
}

func (s *split) list() (roles []diagnose.RoleBytes) {
	for _, role := range diagnose.Roles() {
		if s.bytes[role] > 0 {
			roles = append(roles, diagnose.RoleBytes{Role: role, Bytes: s.bytes[role], Estimated: s.estimated[role]})
		}
	}
	return roles
}

// rolesAt goes by what a search has read, and then by where and when each block was born. All that is left is other.
func (t *tensors) rolesAt(at *instant) *split {
	s := &split{
		bytes: make(map[record.Role]int64), estimated: make(map[record.Role]bool), left: make(map[*record.Stack]int64),
		unlisted: at.bytes, total: at.bytes,
	}
	for _, o := range at.origins {
		s.left[o.Stack] += o.Bytes
		s.unlisted -= o.Bytes
	}
	unseen := s.left[nil]
	if t.search != nil {
		t.search.claim(s, at.hasState)
	}
	s.older = at.bytes
	if before, ok := t.levelAfterPause(at); ok {
		s.older = max(0, before-s.bytes[record.Parameter]-s.bytes[record.OptimizerState])
	}
	var fromBackward []record.LiveMemory
	for _, o := range at.origins {
		if o.Stack == nil {
			continue
		}
		switch place := t.p.Timeline.Stacks.Place(o.Stack); {
		case gathers(o.Stack):
			s.giveRest(o.Stack, record.Parameter)
		case passOf(place.Phase()) == optimizer:
			t.splitOptimizer(s, at, &o)
		case t.isFromBackward(o.Stack):
			fromBackward = append(fromBackward, o)
		case passOf(place.Phase()) == forward, !place.BeforeLoop() && !t.isWeight(o.Stack):
			t.splitStep(s, at, &o)
		case t.search == nil && t.isWeight(o.Stack):
			s.estimated[record.Parameter] = true
			s.giveRest(o.Stack, record.Parameter)
		}
	}
	t.splitBackward(s, at, fromBackward)
	t.splitUnseen(s, at, unseen)
	t.capActivations(s, at)
	s.bytes[record.OtherRole] += s.total
	return s
}

// levelAfterPause returns what PyTorch counted as the step before an instant ended, if that step lay in a gap. The blocks
// of a gap have rough dates or none, so this level is the better guide to how much is old.
func (t *tensors) levelAfterPause(at *instant) (bytes int64, ok bool) {
	timeline := t.p.Timeline
	i := slices.IndexFunc(timeline.Steps, func(step *series.Step) bool { return step.Number == at.step-1 })
	if i < 0 || timeline.Watched(at.step-1) || t.pool.Layer != record.CUDATensor || !t.p.AllocatorRead {
		return 0, false
	}
	return timeline.Steps[i].Level(t.pool), true
}

// capActivations takes from the activations what a forward pass has leaked in a gap. Of what the
// step before left, this step can have freed the gradients and a few outputs.
func (t *tensors) capActivations(s *split, at *instant) {
	before, ok := t.levelAfterPause(at)
	if !ok {
		return
	}
	fresh := max(0, at.bytes-before) + s.bytes[record.Parameter]
	if excess := s.bytes[record.Activation] - fresh; 2*excess > s.bytes[record.Activation] {
		s.bytes[record.Activation], s.estimated[record.Activation] = fresh, true
		s.bytes[record.OtherRole] += excess
	}
}

// isWeight reports whether a module made or moved a tensor outside any pass. That is a parameter, or a buffer.
func (t *tensors) isWeight(stack *record.Stack) bool {
	return passOf(t.p.Timeline.Stacks.PhaseOf(stack)) == "" && passesThrough(stack, modulesFolder) && !slices.ContainsFunc(stack.Frames, callsModule)
}

func (t *tensors) isFromBackward(stack *record.Stack) bool {
	return stack != nil && passOf(t.p.Timeline.Stacks.PhaseOf(stack)) == backward && !recomputes(stack) && !gathers(stack)
}

// splitOptimizer takes what an optimizer keeps from step to step for its state.
func (t *tensors) splitOptimizer(s *split, at *instant, o *record.LiveMemory) {
	lasting := t.p.Timeline.Origins.LiveAfter(o.Origin, at.step)
	if phase.MakesOptimizerState(o.Stack) {
		lasting = o.Bytes
	} else if at.failed && t.search != nil && t.search.totals[record.OptimizerState].bytes > 0 {
		// The search has claimed the state, and the traceback keeps the temporaries.
		lasting = 0
	}
	s.give(o.Stack, lasting-(o.Bytes-s.left[o.Stack]), record.OptimizerState)
	s.giveRest(o.Stack, record.Temporary)
}

// splitStep is for what the loop has made outside the backward pass and the optimizer. What is from earlier steps is other.
func (t *tensors) splitStep(s *split, at *instant, o *record.LiveMemory) {
	timeline := t.p.Timeline
	old := timeline.Origins.LiveAfter(o.Origin, at.step-1)
	if renewed := o.Bytes <= old && timeline.StepAt(o.Latest) >= at.step; renewed {
		old = 0
	}
	if t.search != nil {
		old = max(old, t.search.old[o.Stack])
	}
	if o.Stack.Inferred() {
		old = min(old, max(0, s.older))
	}
	s.older -= s.give(o.Stack, old, record.OtherRole)

	born := timeline.Stacks.PhaseOf(o.Stack)
	switch {
	case t.step != nil && t.step.reloaded[o.Stack]:
	case passOf(at.phase) == backward, t.step != nil && t.step.saves(o.Stack, born), t.step == nil && passOf(born) == forward && t.mayTrain(born),
		at.failed && t.search != nil && t.search.inGraph[born] && passOf(born) == forward:
		s.giveRest(o.Stack, record.Activation)
	// At a failure, what an earlier phase has left is no temporary of the one that fails. The step's end cannot tell.
	case at.failed && phase.Outer(born) != phase.Outer(at.phase) && passOf(born) == "" && (passOf(at.phase) != "" || timeline.StepAt(o.Latest) < at.step):
	case at.failed && t.search != nil, timeline.Origins.LiveAfter(o.Origin, at.step) < o.Bytes:
		s.giveRest(o.Stack, record.Temporary)
	}
}

// mayTrain reports whether a backward pass has been seen beside a forward one or next after it, or no step is complete.
func (t *tensors) mayTrain(path string) bool {
	timeline := t.p.Timeline
	outer, _, _ := strings.Cut(path, string(forward))
	if timeline.Count == 0 || slices.ContainsFunc(timeline.Phases(), func(ph series.Phase) bool { return ph.Path == outer+string(backward) }) {
		return true
	}
	if len(timeline.Steps) == 0 {
		return false
	}
	passed := false
	for _, ph := range timeline.Steps[len(timeline.Steps)-1].Phases {
		if own := strings.HasPrefix(ph.Path, outer+string(forward)); own {
			passed = true
		} else if passed && passOf(ph.Path) != "" {
			return passOf(ph.Path) == backward
		}
	}
	return false
}

// workingBlocks is how many temporaries a backward pass is taken to have at a time.
const workingBlocks = 3

// splitBackward tells gradients from temporaries, which have the same stack, by the number of their blocks.
func (t *tensors) splitBackward(s *split, at *instant, origins []record.LiveMemory) {
	var live, workspace, whole amount
	for _, o := range origins {
		live = live.plus(amount{s.left[o.Stack], o.Blocks})
	}
	switch {
	case t.step != nil:
		workspace, whole = t.step.workspace, t.step.gradients
		if at.step == 1 && !t.p.Late && live.bytes < workspace.bytes {
			workspace = amount{}
		}
	case t.search != nil:
		whole = t.search.totals[record.Parameter]
	case passOf(at.phase) == backward:
		return
	default:
		whole = live
	}
	// The job may train more parameters by now than in the step of the outline.
	if t.search != nil && t.search.totals[record.Gradient].bytes > whole.bytes+whole.bytes/4 {
		whole = t.search.totals[record.Gradient]
	}
	gradients, blocks := whole.bytes, live.blocks-workspace.blocks
	if passOf(at.phase) == backward && blocks < whole.blocks {
		gradients = int64(float64(whole.bytes) * float64(max(0, blocks-workingBlocks)) / float64(whole.blocks))
		s.estimated[record.Gradient], s.estimated[record.Temporary] = true, blocks > workingBlocks
	}
	for _, o := range origins {
		workspace.bytes -= s.give(o.Stack, workspace.bytes, record.OtherRole)
	}
	for _, o := range origins {
		gradients -= s.give(o.Stack, gradients, record.Gradient)
		if passOf(at.phase) == backward {
			s.giveRest(o.Stack, record.Temporary)
		}
	}
}

// splitUnseen is for the blocks that have no stack: those born before an attach, or in a pause. If they were gone when
// the step ended, the pass under way had made them.
func (t *tensors) splitUnseen(s *split, at *instant, unseen int64) {
	timeline := t.p.Timeline
	if t.search != nil {
		s.give(nil, t.search.unseenGradients, record.Gradient)
	}
	inPass := passOf(at.phase) == backward || passOf(at.phase) == forward && t.mayTrain(at.phase)
	if !inPass || timeline.NoLoop || timeline.Count == 0 {
		return
	}
	origin := record.Origin{Pool: t.pool}
	lasting := t.uncounted + timeline.Origins.LiveAfter(origin, min(at.step, timeline.Count))
	// A trifle is not worth making an estimate of all the activations.
	const triflePart = 100
	if passing := max(unseen-lasting, s.left[nil]-max(0, s.older)); passing > at.bytes/triflePart && s.give(nil, passing, record.Activation) > 0 {
		s.estimated[record.Activation] = true
	}
}

// An amount is some blocks.
type amount struct{ bytes, blocks int64 }

func (a amount) plus(b amount) amount { return amount{a.bytes + b.bytes, a.blocks + b.blocks} }

func (a amount) minus(b amount) amount { return amount{a.bytes - b.bytes, a.blocks - b.blocks} }

// mean returns the mean size of the blocks.
func (a amount) mean() int64 { return a.bytes / max(a.blocks, 1) }
