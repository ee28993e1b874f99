package detect

import (
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// keepsPasses reports whether the forward passes of a snapshot have more blocks than they were
// seen to have in any earlier step, and not larger ones. A larger batch has as many, and larger ones.
func keepsPasses(p *observed.Process, s *record.Snapshot, pool record.Pool) bool {
	t := p.Timeline
	now, usual := activationsIn(t, s, pool), activationsOfOutline(t, pool)
	for i := range p.Snapshots {
		if earlier := &p.Snapshots[i]; t.StepAt(earlier.Time) < t.StepAt(s.Time) && !lacksOrigins(p, earlier, pool) {
			usual = usual.orLarger(activationsIn(t, earlier, pool))
		}
	}
	return usual.blocks >= pileBlocks && now.blocks >= spikeFactor*usual.blocks && now.bytes/now.blocks < 3*usual.bytes/usual.blocks/2
}

// activations are the live blocks that forward passes have made.
type activations struct{ bytes, blocks int64 }

func (a *activations) add(t *series.Timeline, c record.Change) {
	if c.Stack != nil && phase.Ends(t.Stacks.PhaseOf(c.Stack), "forward") {
		a.bytes, a.blocks = a.bytes+c.Bytes, a.blocks+c.Blocks
	}
}

func (a *activations) orLarger(other activations) activations {
	if other.bytes > a.bytes {
		return other
	}
	return *a
}

func activationsIn(t *series.Timeline, s *record.Snapshot, pool record.Pool) (sum activations) {
	for _, k := range s.ByOrigin {
		if k.Pool == pool {
			sum.add(t, k.Change)
		}
	}
	return sum
}

// activationsOfOutline returns them at their most in one of the first steps.
func activationsOfOutline(t *series.Timeline, pool record.Pool) (most activations) {
	outline := t.Outlines.Of(pool)
	if outline == nil {
		return most
	}
	var level activations
	for _, stage := range outline.Stages {
		for _, c := range stage.Changes {
			level.add(t, c)
		}
		most = most.orLarger(level)
	}
	return most
}
