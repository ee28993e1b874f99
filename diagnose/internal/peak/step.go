package peak

import (
	"slices"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// A trainingStep is an outline that has a backward pass, and what that shows of the job.
type trainingStep struct {
	*series.Outline
	// stages have each backward pass as one.
	stages []series.Stage
	// saved is what the step has made and still holds as its fullest backward pass begins, and savedIn the phases that made it.
	saved   holdings
	savedIn map[string]bool
	// piled is what those stacks hold besides from earlier steps, as a buffer does.
	piled holdings
	// reloaded has the stacks outside forward passes that make many tensors in each step, which that
	// backward pass then leaves. Weights that come back from the host are such. They are not in saved.
	reloaded map[*record.Stack]bool
	// workspace is what backward passes have made for good, and gradients the rest of what the last one leaves.
	workspace, gradients amount
}

// holdings is the live blocks of each stack.
type holdings map[*record.Stack]amount

func (h holdings) add(changes []record.Change) {
	for _, c := range changes {
		h[c.Stack] = h[c.Stack].plus(amount{c.Bytes, c.Blocks})
	}
}

func (h holdings) bytes() (sum int64) {
	for _, a := range h {
		sum += a.bytes
	}
	return sum
}

// newTrainingStep returns nil if the outline is, or has no backward pass.
func newTrainingStep(t *tensors, outline *series.Outline) *trainingStep {
	if outline == nil {
		return nil
	}
	s := &trainingStep{Outline: outline, stages: joinBackward(outline.Stages)}
	fullest := -1
	for i, stage := range s.stages {
		if passOf(stage.Phase) == backward && (fullest < 0 || stage.Peak > s.stages[fullest].Peak) {
			fullest = i
		}
	}
	if fullest < 0 {
		return nil
	}
	s.findGradients(t)
	s.findSaved(t, fullest)
	s.findReloaded(t, fullest)
	return s
}

// heldAfter returns the holdings after so many stages.
func (s *trainingStep) heldAfter(stages int) holdings {
	held := make(holdings)
	held.add(s.Start)
	for _, stage := range s.stages[:stages] {
		held.add(stage.Changes)
	}
	return held
}

// startLevel returns the pool's level as the step began.
func (s *trainingStep) startLevel() int64 {
	level := s.stages[0].Live
	for _, c := range s.stages[0].Changes {
		level -= c.Bytes
	}
	return level
}

// findGradients goes by the least and the most that backward passes have left at any time in the step.
func (s *trainingStep) findGradients(t *tensors) {
	var now amount
	advance := func(changes []record.Change) {
		for _, c := range changes {
			if t.isFromBackward(c.Stack) {
				now = now.plus(amount{c.Bytes, c.Blocks})
			}
		}
	}
	advance(s.Start)
	least, most := now, now
	for _, stage := range s.stages {
		if advance(stage.Changes); now.bytes < least.bytes {
			least = now
		} else if now.bytes > most.bytes {
			most = now
		}
	}
	s.workspace, s.gradients = least, most.minus(least)
	// Gradients that are only ever zeroed stay as a workspace does. They are no more than the parameters.
	if least.bytes == most.bytes && most.blocks > workingBlocks {
		s.workspace, s.gradients = amount{}, most
		if t.search != nil {
			s.gradients.bytes = min(most.bytes, t.search.totals[record.Parameter].bytes)
			s.workspace.bytes = most.bytes - s.gradients.bytes
		}
	}
}

func (s *trainingStep) findSaved(t *tensors, backwardStage int) {
	made := make(map[*record.Stack]int64)
	for _, stage := range s.stages[:backwardStage] {
		for _, c := range stage.Changes {
			if c.Stack != nil && c.Bytes > 0 && passOf(stage.Phase) != optimizer && !t.isFromBackward(c.Stack) && !gathers(c.Stack) {
				made[c.Stack] += c.Bytes
			}
		}
	}
	s.saved, s.piled, s.savedIn = make(holdings), make(holdings), make(map[string]bool)
	start, held := s.heldAfter(0), s.heldAfter(backwardStage)
	for stack, bytes := range made {
		var piled amount
		// An output that waits to be replaced is as large as the next.
		if start[stack].bytes > bytes+bytes/2 {
			piled = start[stack]
		}
		if saved := held[stack].minus(piled); saved.bytes > 0 {
			s.saved[stack], s.piled[stack], s.savedIn[t.p.Timeline.Stacks.PhaseOf(stack)] = saved, piled, true
		}
	}
}

func (s *trainingStep) findReloaded(t *tensors, backwardStage int) {
	// A line that brings a batch makes its inputs, a mask and its labels. One that makes more is small beside the model.
	const batchBlocks = 3
	s.reloaded = make(map[*record.Stack]bool)
	left := s.heldAfter(backwardStage + 1)
	for stack, saved := range s.saved {
		if saved.blocks > batchBlocks && 4*saved.bytes > s.gradients.bytes && passOf(t.p.Timeline.Stacks.PhaseOf(stack)) != forward && left[stack].bytes >= saved.bytes {
			s.reloaded[stack] = true
			delete(s.saved, stack)
			delete(s.piled, stack)
		}
	}
}

// joinBackward makes one stage of each run of stages in a backward pass.
func joinBackward(stages []series.Stage) (joined []series.Stage) {
	for _, s := range stages {
		n := len(joined)
		if n == 0 || passOf(s.Phase) != backward || passOf(joined[n-1].Phase) != backward {
			s.Changes = slices.Clip(s.Changes)
			joined = append(joined, s)
			continue
		}
		last := &joined[n-1]
		last.Peak, last.Live, last.Changes = max(last.Peak, s.Peak), s.Live, append(last.Changes, s.Changes...)
	}
	return joined
}

// saves reports whether a stack makes what the backward pass needs. An inferred one is known only by its phase.
func (s *trainingStep) saves(stack *record.Stack, phase string) bool {
	_, saved := s.saved[stack]
	return saved || stack.Inferred() && s.savedIn[phase]
}

// highestEnd returns the end of the stage that leaves most.
func (s *trainingStep) highestEnd() *instant {
	highest := 0
	for i, stage := range s.stages {
		if stage.Live > s.stages[highest].Live {
			highest = i
		}
	}
	return s.endOf(highest)
}

func (s *trainingStep) endOf(last int) *instant {
	at := &instant{bytes: s.stages[last].Live, step: s.Step, phase: s.stages[last].Phase}
	var sums record.ChangeSet
	sums.Add(s.Start...)
	for _, stage := range s.stages[:last+1] {
		sums.Add(stage.Changes...)
	}
	for _, c := range sums.List() {
		o := record.LiveMemory{Change: c}
		if _, saved := s.saved[c.Stack]; saved {
			o.Latest = s.stages[last].Start
		}
		at.origins = append(at.origins, o)
	}
	return at
}
