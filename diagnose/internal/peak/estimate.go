package peak

import (
	"math"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

const (
	// defaultShards is the GPUs of one machine, for a job that has only one rank.
	defaultShards = 8
	// An 8-bit optimizer has a byte in the place of four.
	eightBitRatio = 4
	// negligiblePart divides a peak, to give the size up to which a saving is left out.
	negligiblePart = 50
	// usableShare of the room is taken to serve tensors. The rest is lost between the blocks of PyTorch's segments.
	usableShare = 0.95
	// Segments that cannot expand may instead lose as much as the largest activation, and all but this share of the room.
	usableBesideLargest = 0.98
)

// estimates returns the peak as it is, with twice the batch, and after each change that applies to the job.
func (t *tensors) estimates(peak *diagnose.Peak, high series.High, roles *split) []diagnose.Estimate {
	if t.step == nil || t.failedIn(high.Step) {
		return nil
	}
	state := t.rolesAfterStep().bytes[record.OptimizerState]
	pr := t.newProfile(state)
	pr.stranded = t.strandedCache()
	t.reachTrainingPeak(pr, high)
	pr.reach(t, high, peak.Bytes, roles.bytes[record.Activation]+roles.bytes[record.Temporary])

	room := float64(record.Unknown)
	if headroom := peak.Headroom(); headroom != record.Unknown {
		room = float64(peak.Bytes + headroom)
	}
	unchanged := pr.estimate(diagnose.Unchanged, 0, room)
	unchanged.Bytes, unchanged.Phase = peak.Bytes, peak.Phase
	estimates := []diagnose.Estimate{unchanged, pr.estimate(diagnose.DoubleBatch, 0, record.Unknown)}
	estimates = append(estimates, t.estimateChanges(pr, state, peak.Bytes, room)...)
	for i := range estimates {
		// The present batch has been seen to fit.
		if e := &estimates[i]; e.LargestBatch != record.Unknown && float64(e.Bytes) <= room {
			e.LargestBatch, e.UnfragmentedBatch = max(e.LargestBatch, 1), max(e.UnfragmentedBatch, 1)
		}
	}
	return estimates
}

func (t *tensors) rolesAfterStep() *split {
	end := t.withUncounted(t.step.endOf(len(t.step.stages) - 1))
	end.bytes += t.uncounted
	return t.rolesAt(end)
}

// estimateChanges applies each change that saves memory, and suits a job with so many bytes of optimizer state and at its peak.
func (t *tensors) estimateChanges(pr *profile, state, bytes int64, room float64) (estimates []diagnose.Estimate) {
	if pr.layers.saving() > 0 {
		estimates = append(estimates, pr.estimate(diagnose.Checkpointing, 0, room))
	}
	if t.hasWholeState(state) && state > bytes/negligiblePart {
		estimates = append(estimates, pr.estimate(diagnose.EightBitOptimizer, 0, room))
		if !t.isFullySharded() {
			estimates = append(estimates, pr.estimate(diagnose.ShardedOptimizer, t.shards(), room))
		}
	}
	if slices.ContainsFunc(pr.points, func(pt point) bool { return pt.stale > 0 && pt.batch > 0 && passOf(pt.phase) != "" }) {
		estimates = append(estimates, pr.estimate(diagnose.EarlyZeroGrad, 0, room))
	}
	return estimates
}

// reachTrainingPeak raises a profile to the highest backward pass, if the run's peak lies elsewhere, as in an evaluation.
// Later steps may have had longer batches than the profile's step, and more beside them.
func (t *tensors) reachTrainingPeak(pr *profile, high series.High) {
	if pass := passOf(high.Phase); pass == forward && t.mayTrain(high.Phase) || pass == backward {
		return
	}
	// A batch shows in how far a backward pass stands above the start of its step.
	var largestRise int64
	steps := t.p.WatchedSteps()
	for i := 1; i < len(steps); i++ {
		if steps[i-1].Number == steps[i].Number-1 {
			largestRise = max(largestRise, t.backwardPeak(steps[i].Phases)-steps[i-1].Level(t.pool))
		}
	}
	top := pr.highest(func(path string) bool { return passOf(path) == backward })
	longer := largestRise - (top.bytes - t.uncounted - t.step.startLevel())
	pr.raise(top, t.uncounted+t.backwardPeak(t.p.Timeline.Phases()), top.batch+max(0, longer))
}

// backwardPeak returns the pool's peak in the backward passes among some phases.
func (t *tensors) backwardPeak(phases []series.Phase) (peak int64) {
	for _, ph := range phases {
		for _, u := range ph.Usage {
			if u.Pool == t.pool && passOf(ph.Path) == backward {
				peak = max(peak, u.Peak)
			}
		}
	}
	return peak
}

// batchesVary reports whether the latest steps' backward passes have needed unlike amounts of memory.
func (t *tensors) batchesVary() bool {
	var rises []int64
	for _, step := range t.p.WatchedSteps() {
		if peak, end := t.backwardPeak(step.Phases), step.Level(t.pool); peak > end {
			rises = append(rises, peak-end)
		}
	}
	// The quartiles pass over the first step, and the short batch that ends an epoch.
	slices.Sort(rises)
	return len(rises) >= 4 && 10*rises[len(rises)/4] < 9*rises[3*len(rises)/4]
}

// strandedCache returns the cache that the latest steps could not give back, and did not use either. It may be another stream's.
func (t *tensors) strandedCache() int64 {
	const latest = 16
	steps := t.p.Timeline.Steps
	if len(steps) == 0 {
		return 0
	}
	var peak int64
	for _, step := range steps[max(0, len(steps)-latest):] {
		for _, u := range step.Usage {
			if u.Pool == t.pool {
				peak = max(peak, u.Peak)
			}
		}
	}
	last, device := steps[len(steps)-1], t.pool.Device
	unused := last.Level(t.pool) + last.Level(record.CUDACache.On(device)) - max(peak, t.backwardPeak(t.p.Timeline.Phases()))
	return max(0, min(unused, last.Level(record.CacheFragments.On(device))))
}

// failedIn reports whether an allocation on the pool's GPU failed in a step, which then has not shown all that it needs.
func (t *tensors) failedIn(step int) bool {
	return slices.ContainsFunc(t.p.Snapshots, func(s record.Snapshot) bool {
		return t.p.IsOwnFailure(&s) && s.Pool == t.pool && t.p.Timeline.StepAt(s.Time) == step
	})
}

// isFullySharded reports whether the parameters are shards, and so the optimizer's state too.
func (t *tensors) isFullySharded() bool {
	return t.search != nil && t.search.sharded || t.step != nil && slices.ContainsFunc(t.step.stages, func(s series.Stage) bool {
		return slices.ContainsFunc(s.Changes, func(c record.Change) bool { return passesThrough(c.Stack, fsdpFolder) })
	})
}

// hasWholeState reports whether an optimizer has about a value or more for each gradient, and so is neither sharded nor of 8 bits.
func (t *tensors) hasWholeState(state int64) bool {
	var gradients int64
	if t.step != nil {
		gradients = t.step.gradients.bytes
	}
	if t.search != nil {
		gradients += t.search.unseenGradients
	}
	return state > 0 && 4*state >= 3*gradients
}

func (t *tensors) shards() int {
	if size := t.p.Identity.WorldSize; size > 1 {
		return size
	}
	return defaultShards
}

// estimate applies a change to each point, and takes the highest. room is what tensors can have, or record.Unknown.
func (pr *profile) estimate(change diagnose.JobChange, shards int, room float64) diagnose.Estimate {
	e := diagnose.Estimate{Change: change, Ranks: shards, LargestBatch: record.Unknown, UnfragmentedBatch: record.Unknown}
	var points []point
	for _, pt := range pr.points {
		if pt.recomputes && change != diagnose.Checkpointing {
			continue
		}
		pt = pr.apply(change, shards, pt)
		if points = append(points, pt); pt.bytes > e.Bytes {
			e.Bytes, e.Phase = pt.bytes, pt.phase
		}
	}
	if room == record.Unknown || !slices.ContainsFunc(points, func(pt point) bool { return pt.batch > 0 }) {
		return e
	}
	e.UnfragmentedBatch = largestBatch(points, usableShare*room, 0)
	e.LargestBatch = min(e.UnfragmentedBatch, largestBatch(points, usableBesideLargest*room, pr.hole(change)), largestBatch(points, usableBesideLargest*room-float64(pr.stranded), 0))
	return e
}

// hole returns how much of the cache may be of no use, in segments that cannot expand. It is more where blocks that last come to lie
// in large segments: the activations of a shorter batch, or the inputs of checkpointed layers.
func (pr *profile) hole(change diagnose.JobChange) int64 {
	switch {
	// Jobs with batches of random lengths lost up to four times the largest in 400 steps, and one lost over five in 7,000.
	case pr.batchesVary:
		return 6 * pr.largest
	case pr.checkpointed || change == diagnose.Checkpointing:
		return 2 * pr.largest
	}
	return pr.largest
}

// largestBatch returns the multiple of the batch at which a point fills some room, rounded down. Each point
// also leaves a hole, which grows with the batch.
func largestBatch(points []point, room float64, hole int64) float64 {
	largest := math.Inf(1)
	for _, pt := range points {
		if pt.batch > 0 {
			largest = min(largest, (room-float64(pt.bytes-pt.batch))/float64(pt.batch+min(hole, pt.batch)))
		}
	}
	return math.Floor(100*max(largest, 0)) / 100
}

func (pr *profile) apply(change diagnose.JobChange, shards int, pt point) point {
	switch change {
	case diagnose.DoubleBatch:
		pt.bytes += pt.batch
	case diagnose.Checkpointing:
		l := &pr.layers
		more := scale(l.inputs, pt.layers, l.bytes) - pt.layers
		if pt.recomputes {
			more += l.recomputed
		}
		copies := scale(pr.weightCopies, pt.layers, l.bytes)
		pt.bytes, pt.batch = pt.bytes+more, pt.batch+more+copies
		// Autocast keeps its copies until the forward pass ends.
		if passOf(pt.phase) == forward {
			pt.bytes += copies
		}
	case diagnose.EightBitOptimizer:
		// Such optimizers update in place.
		pt.bytes -= pt.state - pt.state/eightBitRatio + pt.update
	case diagnose.ShardedOptimizer:
		pt.bytes -= scale(pt.state+pt.update, int64(shards-1), int64(shards))
	case diagnose.EarlyZeroGrad:
		pt.bytes -= pt.stale
	}
	return pt
}
