package peak

import (
	"slices"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A point is a moment at which a step may have its peak, as the job is or after a change.
type point struct {
	phase string
	bytes int64

	// The rest are parts of bytes. batch is what grows with the batch, and layers the repeated layers' activations.
	batch, layers int64
	// state is the optimizer's, and update its temporaries.
	state, update int64
	// stale is the gradients that have had their update.
	stale int64

	// recomputes is set for the points of a backward pass that only a checkpointed job has.
	recomputes bool
}

// workingCopies is the temporaries of one operation's backward pass, in tensors of the
// size of its largest activation: the gradients of its output and of its input.
const workingCopies = 2

// fewBlocks is the most that one call of an operation is taken to save.
const fewBlocks = 4

// A profile is the points of a training step, and what a change needs to know besides.
type profile struct {
	points []point
	layers layers
	// weightCopies is the part of the activations that does not grow with the batch.
	weightCopies int64
	// largest is the size of the largest activation, and stranded is the cache that a larger batch cannot count on.
	largest, stranded         int64
	checkpointed, batchesVary bool
}

// newProfile follows the training step from stage to stage. state is the optimizer's.
func (t *tensors) newProfile(state int64) *profile {
	step := t.step
	pr := &profile{layers: findLayers(step.saved), largest: largestOf(step.saved), batchesVary: t.batchesVary()}
	var saved int64
	for stack, a := range step.saved {
		saved += a.bytes
		pr.checkpointed = pr.checkpointed || passesThrough(stack, checkpointFile)
	}
	if t.search != nil {
		// Autocast's copies have half the bytes of the weights.
		pr.weightCopies = min(t.search.totals[record.Parameter].bytes/2, pr.layers.casts)
	}

	now := point{bytes: t.uncounted, state: state, stale: -step.workspace.bytes}
	if t.search != nil {
		now.stale += t.search.unseenGradients
	}
	advance := func(changes []record.Change) {
		for _, c := range changes {
			now.bytes += c.Bytes
			if _, isSaved := step.saved[c.Stack]; isSaved {
				now.batch += c.Bytes
			}
			if pr.layers.stacks[c.Stack] {
				now.layers += c.Bytes
			}
			if t.isFromBackward(c.Stack) {
				now.stale += c.Bytes
			}
		}
	}
	advance(step.Start)
	for stack, piled := range step.piled {
		if now.batch -= piled.bytes; pr.layers.stacks[stack] {
			now.layers -= piled.bytes
		}
	}
	lastBackward := 0
	for i, stage := range step.stages {
		if passOf(stage.Phase) == backward {
			lastBackward = i
		}
	}
	updated := true
	for i, stage := range step.stages {
		before := pr.settled(now, stage.Phase, updated, saved)
		advance(stage.Changes)
		now.bytes = t.uncounted + stage.Live
		updated = updated && passOf(stage.Phase) != backward
		after, peak := pr.settled(now, stage.Phase, updated, saved), t.uncounted+stage.Peak
		if passOf(stage.Phase) == backward {
			pr.addBackward(before, after, peak)
			continue
		}
		top := after
		if before.bytes > after.bytes {
			top = before
		}
		switch extra := max(0, peak-top.bytes); {
		case passOf(stage.Phase) == optimizer:
			top.update, top.stale, updated = extra, 0, true
		case i < lastBackward:
			top.batch += extra
		}
		top.bytes = peak
		pr.points = append(pr.points, top)
	}
	return pr
}

func largestOf(activations holdings) (largest int64) {
	for stack, a := range activations {
		largest = max(largest, a.mean())
		// A line that runs once, such as that of the loss, makes one large block and a few numbers.
		if layerCall(stack) == nil && a.blocks <= fewBlocks {
			largest = max(largest, a.bytes)
		}
	}
	return largest
}

// settled returns the running sums as a point. Gradients are stale only between an update and the next backward pass.
func (pr *profile) settled(sums point, path string, updated bool, saved int64) point {
	sums.phase = path
	if sums.stale = max(sums.stale, 0); !updated {
		sums.stale = 0
	}
	sums.batch -= scale(pr.weightCopies, sums.layers, max(pr.layers.bytes, 1))
	sums.batch = min(max(sums.batch, 0), saved)
	return sums
}

// addBackward adds the two ends of a backward pass. At first it has all activations and their temporaries,
// and at last all gradients. Only the higher of the two was measured.
func (pr *profile) addBackward(first, last point, peak int64) {
	rise, early, late := max(0, peak-first.bytes), first, last
	switch working := workingCopies * pr.largest; {
	case first.bytes >= last.bytes && !pr.checkpointed || rise <= working:
		early.bytes, early.batch = peak, early.batch+min(rise, working+pr.largest)
	default:
		early.bytes, early.batch = early.bytes+working, early.batch+working
		late.bytes = peak
		if pr.checkpointed {
			late.batch += peak - last.bytes
		}
	}
	pr.points = append(pr.points, early, late)

	// Once the loss and the head are done with, the last layer is run again. The first is at the end.
	first.bytes -= max(0, first.batch+pr.weightCopies-first.layers-last.batch)
	first.batch = last.batch + first.layers - pr.weightCopies
	first.recomputes, last.recomputes = true, true
	pr.points = append(pr.points, first, last)
}

// highest returns the highest point of the job as it is, among the phases that pass a test. It is zero if there is none.
func (pr *profile) highest(test func(path string) bool) (top point) {
	for _, pt := range pr.points {
		if !pt.recomputes && test(pt.phase) && pt.bytes > top.bytes {
			top = pt
		}
	}
	return top
}

// raise brings the profile up to a peak at one of its points, of which so many bytes are activations and temporaries.
// As far as those are more than in the outline, the batch was larger. The rest has piled up.
func (pr *profile) raise(top point, bytes, passing int64) {
	if bytes <= top.bytes {
		return
	}
	if more := min(bytes-top.bytes, passing-top.batch); passOf(top.phase) != optimizer && top.batch > 0 && more > bytes/negligiblePart {
		// No other point can have passed the peak.
		for _, pt := range pr.points {
			if !pt.recomputes && pt.batch > 0 {
				more = min(more, scale(max(0, bytes-pt.bytes), top.batch, pt.batch))
			}
		}
		pr.enlarge(top.batch+more, top.batch)
	}
	piled := bytes
	for _, pt := range pr.points {
		if !pt.recomputes {
			piled = min(piled, max(0, bytes-pt.bytes))
		}
	}
	for i := range pr.points {
		pr.points[i].bytes += piled
	}
}

// reach is raise for a run's peak. A peak in another phase is a point of its own.
func (pr *profile) reach(t *tensors, high series.High, bytes, passing int64) {
	state := pr.points[0].state
	switch top := pr.highest(func(path string) bool { return path == high.Phase }); {
	case top.bytes > 0:
		pr.raise(top, bytes, passing)
	case high.Step > 1:
		pr.points = append(pr.points, point{phase: high.Phase, bytes: bytes, state: state})
	default:
		pr.points = append(pr.points, point{phase: high.Phase, bytes: bytes})
	}
	// Phases that the step did not have, such as an evaluation, keep their peaks.
	for _, ph := range t.p.Timeline.Phases() {
		if slices.ContainsFunc(t.step.Stages, func(s series.Stage) bool { return phase.Within(s.Phase, ph.Path) }) {
			continue
		}
		for _, u := range ph.Usage {
			if u.Pool == t.pool && u.Allocated > 0 && !u.PeakSampled {
				pr.points = append(pr.points, point{phase: ph.Path, bytes: t.uncounted + u.Peak, state: state})
			}
		}
	}
}

// enlarge multiplies the batch by a fraction.
func (pr *profile) enlarge(numerator, denominator int64) {
	times := func(bytes int64) int64 { return scale(bytes, numerator, denominator) }
	for i := range pr.points {
		pt := &pr.points[i]
		pt.bytes, pt.batch, pt.layers = pt.bytes+times(pt.batch)-pt.batch, times(pt.batch), times(pt.layers)
	}
	l := &pr.layers
	pr.largest = times(pr.largest)
	l.bytes, l.inputs, l.recomputed = times(l.bytes), times(l.inputs), times(l.recomputed)
}

// reshape is enlarge for a batch whose activations have grown unevenly, as attention's do with the square of its length.
func (pr *profile) reshape(usual, now holdings) {
	layers, largest := findLayers(now), largestOf(now)
	// What lies outside the layers is the head's activations, and temporaries that are as large as the largest.
	factor := float64(largest) / float64(pr.largest)
	if outside := usual.bytes() - pr.layers.bytes; outside > pr.largest/2 {
		factor = max(factor, float64(now.bytes()-layers.bytes)/float64(outside))
	}
	for i := range pr.points {
		pt := &pr.points[i]
		inLayers := max(0, min(pt.batch, pt.layers-scale(pr.weightCopies, pt.layers, max(pr.layers.bytes, 1))))
		grown := scale(pt.layers, layers.bytes, max(pr.layers.bytes, 1))
		more := grown - pt.layers + int64((factor-1)*float64(pt.batch-inLayers))
		pt.bytes, pt.batch, pt.layers = pt.bytes+more, pt.batch+more, grown
	}
	pr.layers, pr.largest = layers, largest
}

// scale returns bytes times a fraction.
func scale(bytes, numerator, denominator int64) int64 {
	return int64(float64(bytes) * float64(numerator) / float64(denominator))
}
