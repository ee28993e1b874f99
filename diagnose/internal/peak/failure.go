package peak

import (
	"cmp"
	"maps"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// ExplainFailures adds the roles and the savings to the post-mortems of a process's failures on a GPU.
func ExplainFailures(p *observed.Process, findings []diagnose.Finding) {
	for _, f := range findings {
		m := f.Postmortem
		if m == nil || m.Scope != record.DeviceScope || m.InPause {
			continue
		}
		i := slices.IndexFunc(p.Snapshots, func(s record.Snapshot) bool { return s.Trigger == record.AtFailure && s.Time.Equal(f.Failure) })
		if i < 0 {
			continue
		}
		s := &p.Snapshots[i]
		t := newTensors(p, record.CUDATensor.On(s.Pool.Device), s.Time)
		at := t.inSnapshot(s, s.Level(t.pool))
		roles := t.rolesAt(at)
		m.Roles, m.Savings = roles.list(), t.savings(at, roles, m.Wanted)
		m.Estimates = t.estimateFailedStep(at, roles, s.Level(record.CUDACache.On(s.Pool.Device)), m)
	}
}

// estimateFailedStep is for a failure in a batch that is larger than those of earlier steps. It scales an earlier
// step up, to tell what the whole of the failed one would have needed, as it is and after each change.
func (t *tensors) estimateFailedStep(at *instant, roles *split, cache int64, m *diagnose.Postmortem) []diagnose.Estimate {
	if t.step == nil || m.Limit == 0 {
		return nil
	}
	var now, usual int64
	for _, o := range at.origins {
		if saved, ok := t.step.saved[o.Stack]; ok {
			now, usual = now+o.Bytes, usual+o.Blocks*saved.mean()
		}
	}
	if usual == 0 || 10*now < 11*usual || 2*now < roles.bytes[record.Activation] {
		return nil
	}
	before := t.rolesAfterStep()
	state := before.bytes[record.OptimizerState]
	pr := t.newProfile(state)
	pr.reshape(t.step.saved, t.savedAt(at))
	for i := range pr.points {
		pr.points[i].bytes += max(0, roles.bytes[record.OtherRole]-before.bytes[record.OtherRole])
	}
	// The tensors can have what they hold, the cache and the GPU's free memory.
	room := float64(at.bytes + cache + m.Limit - m.Used)
	unchanged := pr.estimate(diagnose.Unchanged, 0, room)
	if unchanged.LargestBatch >= 1 {
		// Something else was in the way, such as fragmentation.
		return nil
	}
	changes := t.estimateChanges(pr, state, unchanged.Bytes, room)
	slices.SortStableFunc(changes, func(a, b diagnose.Estimate) int { return cmp.Compare(a.Bytes, b.Bytes) })
	return append([]diagnose.Estimate{unchanged}, changes...)
}

// savedAt returns what a whole forward pass would save with the batch of an instant. The
// lines that the pass has not reached are taken to grow as the middle one of the others.
func (t *tensors) savedAt(at *instant) holdings {
	factors := make(map[*record.Stack]float64)
	for _, o := range at.origins {
		if usual := t.step.saved[o.Stack].mean(); usual > 0 && o.Blocks > 0 {
			factors[o.Stack] = float64(o.Bytes) / float64(o.Blocks*usual)
		}
	}
	sorted, saved := slices.Sorted(maps.Values(factors)), make(holdings)
	for stack, usual := range t.step.saved {
		factor := cmp.Or(factors[stack], sorted[len(sorted)/2])
		saved[stack] = amount{int64(factor * float64(usual.bytes)), usual.blocks}
	}
	return saved
}

// savings returns what each change would have freed at an instant, with its request, the largest first.
func (t *tensors) savings(at *instant, roles *split, wanted int64) (savings []diagnose.Saving) {
	add := func(change diagnose.JobChange, shards int, bytes int64) {
		if bytes > at.bytes/negligiblePart {
			savings = append(savings, diagnose.Saving{Change: change, Ranks: shards, Bytes: bytes})
		}
	}
	now, activations := passOf(at.phase), roles.bytes[record.Activation]
	if activations > 0 && now != optimizer {
		add(diagnose.HalfBatch, 0, (activations+roles.bytes[record.Temporary]+wanted)/2)
		l := findLayers(t.fromForward(at))
		add(diagnose.Checkpointing, 0, min(l.saving(), activations))
	}
	if state := roles.bytes[record.OptimizerState]; t.hasWholeState(state) {
		var update int64
		if now == optimizer {
			update = roles.bytes[record.Temporary] + wanted
		}
		add(diagnose.EightBitOptimizer, 0, state-state/eightBitRatio+update)
		if !t.isFullySharded() {
			add(diagnose.ShardedOptimizer, t.shards(), scale(state+update, int64(t.shards()-1), int64(t.shards())))
		}
	}
	if now != backward && now != optimizer {
		add(diagnose.EarlyZeroGrad, 0, min(t.staleGradients(at), roles.bytes[record.Gradient]))
	}
	slices.SortStableFunc(savings, func(a, b diagnose.Saving) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return savings
}

func (t *tensors) fromForward(at *instant) holdings {
	made := make(holdings)
	for _, o := range at.origins {
		if o.Stack != nil && o.Bytes > 0 && passOf(t.p.Timeline.Stacks.PhaseOf(o.Stack)) == forward && !gathers(o.Stack) {
			made.add([]record.Change{o.Change})
		}
	}
	return made
}

// staleGradients returns what backward passes have made before the latest update. A block's date does not always tell, for in a pause it can be too late.
func (t *tensors) staleGradients(at *instant) (bytes int64) {
	updates := &t.p.Timeline.Optimizer
	for _, o := range at.origins {
		if t.isFromBackward(o.Stack) && (updates.UpdatedSinceBackward(at.time) || updates.UpdatedBetween(o.Latest, at.time)) {
			bytes += o.Bytes
		}
	}
	return bytes
}
