package correction

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A job can end before a search has told a copy of its weights from activations of the same sizes. But PyTorch's counters
// say when the copy came. If that was after the step's last update, then no line up to the update has made it.

// correctLateJump takes from the snapshot of a failure or a peak the inferred lines that the counters of
// the step before contradict. Their blocks go to the one later line that has called the driver, if there is one.
func (p *corrector) correctLateJump(snapshot *record.Snapshot) {
	t, pool := p.Timeline, record.CUDATensor.On(snapshot.Pool.Device)
	step := t.StepAt(snapshot.Time) - 1
	jump, ofPasses := p.lateJump(step, pool), p.inPasses("forward", "backward", "optimizer")
	if jump == 0 {
		return
	}
	fromStep := slices.DeleteFunc(slices.Clone(snapshot.ByOrigin), func(k record.LiveMemory) bool {
		return k.Pool != pool || k.Stack == nil || t.StepAt(k.Since) > step || t.StepAt(k.Latest) < step
	})
	slices.SortStableFunc(fromStep, func(a, b record.LiveMemory) int { return cmp.Compare(b.Bytes, a.Bytes) })
	var early, late []record.LiveMemory
	for _, k := range fromStep {
		isEarly := ofPasses(k.Stack) || slices.ContainsFunc(fromStep, func(pass record.LiveMemory) bool { return ofPasses(pass.Stack) && precedes(k.Stack, pass.Stack) })
		switch {
		case !isEarly:
			late, jump = append(late, k), jump-k.Bytes
		case k.Stack.Inferred():
			early = append(early, k)
		}
	}
	var to *record.Stack
	if len(late) > 0 && !slices.ContainsFunc(late, func(k record.LiveMemory) bool {
		return precedes(k.Stack, late[0].Stack) || precedes(late[0].Stack, k.Stack)
	}) {
		to = late[0].Stack
	}
	for _, k := range early {
		blocks := k.Change
		blocks.Bytes, blocks.Blocks = min(k.Bytes, jump), k.Blocks*min(k.Bytes, jump)/max(k.Bytes, 1)
		moveInferred(snapshot, blocks, to, func(stack *record.Stack) bool { return stack == k.Stack })
		jump -= max(blocks.Bytes, 0)
	}
}

// lateJump returns by how much a step of a pause has ended above the one before, if that is much and all came after its last update.
func (p *corrector) lateJump(step int, pool record.Pool) int64 {
	// A smaller part of the level is no cause of a failure.
	const leastPart = 20
	steps := p.Timeline.Steps
	i := slices.IndexFunc(steps, func(s *series.Step) bool { return s.Number == step })
	if i < 1 || steps[i-1].Number != step-1 || p.Timeline.Watched(step) {
		return 0
	}
	jump := steps[i].Level(pool) - steps[i-1].Level(pool)
	now, updates := afterUpdate(steps[i], pool)
	before, updated := afterUpdate(steps[i-1], pool)
	if !updates || !updated || jump < steps[i].Level(pool)/leastPart || now-before > jump/4 {
		return 0
	}
	return jump
}

// afterUpdate returns a pool's level at the end of a step's last update.
func afterUpdate(step *series.Step, pool record.Pool) (level int64, ok bool) {
	var end time.Time
	for _, ph := range step.Phases {
		if phase.Ends(ph.Path, "optimizer") && ph.End.After(end) && ph.Level(pool) > 0 {
			level, end, ok = ph.Level(pool), ph.End, true
		}
	}
	return level, ok
}

// precedes reports whether two stacks part within one function, and the first is then at an earlier line.
func precedes(a, b *record.Stack) bool {
	x, y := a.Calls(), b.Calls()
	for i, j := len(x)-1, len(y)-1; i >= 0 && j >= 0 && x[i].Function == y[j].Function; i, j = i-1, j-1 {
		if x[i].Line != y[j].Line {
			return x[i].Line < y[j].Line
		}
	}
	return false
}
