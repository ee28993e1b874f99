package detect

import (
	"slices"
	"strings"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

const (
	// A spike has spikeFactor times the temporary memory of a usual step, and the excess is at least the peak over spikePart.
	spikeFactor, spikePart = 2, 4
	// negligiblePart divides a peak, to give the size up to which a site is left out of a spike.
	negligiblePart = 100
	// pileBlocks from one line suggest results that pile up. Fewer are one large computation.
	pileBlocks = 4
)

// spikes proposes the peaks that stand far above what a step usually needs.
func spikes(in *Input) (candidates []candidate) {
	p := in.Process
	for _, x := range in.pressures {
		for _, s := range append(x.peaksBehind(p), x.Snapshot) {
			for _, level := range s.Levels {
				candidates = append(candidates, candidate{spikePriority, func(known *explained) []diagnose.Finding {
					if f, ok := spikeIn(p, s, level, known); ok && x.involves(&f) && !fittedBefore(p, &x, level) {
						return []diagnose.Finding{x.blame(f)}
					}
					return nil
				}})
			}
		}
	}
	for _, s := range peakSnapshots(p) {
		for _, level := range s.Levels {
			candidates = append(candidates, candidate{spikePriority, func(known *explained) []diagnose.Finding {
				if f, ok := spikeIn(p, s, level, known); ok && takesHalfOfLimit(p, level) {
					return ifNoteworthy(f)
				}
				return nil
			}})
		}
	}
	return candidates
}

// fittedBefore reports whether an earlier step took a pool as high as the process's own failure would have. Then something else has changed.
func fittedBefore(p *observed.Process, x *pressure, level record.Level) bool {
	if !x.failed() || !x.own || level.Pool != x.Pool || level.Pool.Layer != record.CUDATensor {
		return false
	}
	failing := p.Timeline.StepAt(x.Time)
	return slices.ContainsFunc(p.Timeline.Steps, func(step *series.Step) bool {
		return step.Number < failing && usageIn(step.Usage, level.Pool).Peak >= level.Bytes+x.Pressure.Wanted
	})
}

// takesHalfOfLimit reports whether a level is half of a known limit. A lower peak does not decide what fits.
func takesHalfOfLimit(p *observed.Process, level record.Level) bool {
	limits := p.Readings.Of(record.CgroupScope)
	if level.Pool.Layer.IsOnDevice() {
		limits = []observed.Series{p.Readings.OfGPU(p.GPUOf(level.Pool))}
	}
	return slices.ContainsFunc(limits, func(s observed.Series) bool {
		return len(s) > 0 && s.Last().Figures[record.Limit] > 0 && 2*level.Bytes >= s.Last().Figures[record.Limit]
	})
}

func spikeIn(p *observed.Process, s *record.Snapshot, level record.Level, known *explained) (diagnose.Finding, bool) {
	t, pool, failed := p.Timeline, level.Pool, s.Trigger == record.AtFailure
	if t.NoLoop || pool.IsView() || pool.Layer == record.Mmap || pool.Layer == record.Python || pool.Layer == record.CUDACache {
		return diagnose.Finding{}, false
	}
	if lacksOrigins(p, s, pool) || pool.Layer.IsTensors() && !t.Origins.Remembers(t.StepAt(s.Time), t.Gaps.First) {
		return diagnose.Finding{}, false
	}
	// Only what comes and goes within the step is part of a spike. A step that gives an optimizer much more state
	// has begun to train more parameters, and all later steps would need as much.
	if failed && t.StepAt(s.Time) > 2 && hasNewOptimizerState(p, s) {
		return diagnose.Finding{}, false
	}
	sites := sitesIn(p, s, inPool(pool))
	for _, u := range sites {
		if failed {
			// The failure's traceback keeps all to the end of the step.
			u.after = 0
		}
		u.Bytes -= max(u.before, u.after)
	}
	sites = slices.DeleteFunc(sites, func(u *siteUsage) bool {
		return u.Bytes <= level.Bytes/negligiblePart || u.Stack.Frames == nil || known.has(&u.Finding)
	})
	if len(sites) == 0 {
		return diagnose.Finding{}, false
	}
	slices.SortStableFunc(sites, largestFirst)
	f, _ := joined(diagnose.Spike, sites)

	// In a pause a block gets its line only after a while, so what has piled up over steps can seem new. The counters know better.
	if inPause(s) && pool.Layer == record.CUDATensor && level.Bytes-levelAround(t, f.FirstStep, failed) < f.Bytes/2 {
		return diagnose.Finding{}, false
	}

	// A single other step may have been cut short, unless it is this step that was.
	neededSteps := 2
	if failed {
		neededSteps = 1
	}
	usual, steps := usualHeight(p, pool, f.FirstStep, f.Phase)
	if steps < neededSteps || f.Bytes < spikeFactor*usual || f.Bytes-usual < level.Bytes/spikePart {
		return diagnose.Finding{}, false
	}

	top := sites[0]
	f.AddEvidence(diagnose.ShortPeak{
		Step: p.StepNumberAt(s.Time), Layer: pool.Layer, Peak: level.Bytes, Temporary: f.Bytes, Usual: usual, SiteBytes: top.Bytes, SiteBlocks: top.blocks,
	})
	if f.Advice = spikeAdvice(t, &f, top.blocks); f.Advice.Remedy == diagnose.CapBatch && keepsPasses(p, s, pool) {
		f.Advice.Remedy = diagnose.BackwardEachPass
	}
	holder.OfMoment(p, &f, s.Time).Apply(&f)
	if failed && f.Holders == nil && top.blocks >= pileBlocks && !inTraining(t, f.Phase) {
		holder.IfTooLate(p).Apply(&f)
	}
	return f, true
}

// levelAround returns the tensors on GPUs as a step began, or as it ended if that is more and it did not fail.
func levelAround(t *series.Timeline, step int, failed bool) int64 {
	var level int64
	if step > 1 {
		level = t.Ends.Of(min(step-1, t.Count)).Tensors
	}
	if !failed && step <= t.Count {
		level = max(level, t.Ends.Of(step).Tensors)
	}
	return level
}

func spikeAdvice(t *series.Timeline, f *diagnose.Finding, blocks int64) diagnose.Advice {
	reduce := diagnose.ReduceResults
	if f.Pool.Layer.IsOnDevice() {
		reduce = diagnose.ReduceOrMoveResults
	}
	switch inForward := phase.Ends(f.Phase, "forward"); {
	case f.Pool.Layer == record.Pinned:
		return diagnose.Advice{Remedy: diagnose.PinOnce}
	case inTraining(t, f.Phase):
		return diagnose.Advice{Remedy: diagnose.CapBatch}
	case inForward && blocks < pileBlocks:
		return diagnose.Advice{Remedy: diagnose.UseNoGrad, More: []diagnose.Remedy{reduce, diagnose.WorkInChunks}}
	case inForward:
		return diagnose.Advice{Remedy: diagnose.UseNoGrad, More: []diagnose.Remedy{reduce}}
	case blocks < pileBlocks:
		return diagnose.Advice{Remedy: diagnose.WorkInChunks}
	}
	return diagnose.Advice{Remedy: reduce}
}

// inTraining reports whether a phase is a backward pass, or the forward pass before one.
func inTraining(t *series.Timeline, path string) bool {
	return phase.Ends(path, "backward", "recompute") || phase.Ends(path, "forward") && hasBackward(t, path)
}

// hasBackward reports whether a backward pass has been seen beside a forward one.
func hasBackward(t *series.Timeline, forward string) bool {
	backward := strings.TrimSuffix(forward, "forward") + "backward"
	return slices.ContainsFunc(t.Phases(), func(ph series.Phase) bool { return ph.Path == backward })
}

// usualHeight returns how far a pool rises within the other steps, and how many such steps there are.
func usualHeight(p *observed.Process, pool record.Pool, except int, born string) (height int64, steps int) {
	// A live timeline keeps at least the latest steps, so a recording gives the same.
	const enough, latest = 3, 500
	if !p.AllocatorRead || pool.Layer != record.CUDATensor {
		return heightIn(p.WatchedSteps(), pool, except, born)
	}
	recent := p.Timeline.Steps[max(0, len(p.Timeline.Steps)-latest):]
	if watched := slices.DeleteFunc(slices.Clone(recent), func(s *series.Step) bool { return !p.Timeline.Watched(s.Number) }); len(watched) >= enough {
		return heightIn(watched, pool, except, born)
	}
	// The job may have changed in a long pause, but a pause's peaks are only samples of PyTorch's counters.
	height, steps = heightIn(recent, pool, except, born)
	older, _ := heightIn(p.Timeline.LastWatched, pool, except, born)
	return max(height, older), steps
}

// heightIn is usualHeight for some steps. A spike may come in every step, outside
// training. So if the steps' training rises less, that is the usual height.
func heightIn(steps []*series.Step, pool record.Pool, except int, born string) (height int64, count int) {
	outer := phase.Outer(born)
	var whole, training []int64
	var before int64
	for _, step := range steps {
		u := usageIn(step.Usage, pool)
		base := max(before, u.Live)
		before = u.Live
		if step.Number == except {
			continue
		}
		whole = append(whole, u.Peak-base)
		trainsElsewhere := slices.ContainsFunc(step.Phases, func(ph series.Phase) bool {
			return phase.Ends(ph.Path, "backward") && !phase.Within(ph.Path, outer)
		})
		if !trainsElsewhere || outer == "forward" || outer == "optimizer" {
			continue
		}
		var highest int64
		for _, ph := range step.Phases {
			if phase.Ends(ph.Path, "forward", "backward", "optimizer") && !phase.Within(ph.Path, outer) {
				highest = max(highest, usageIn(ph.Usage, pool).Peak-base)
			}
		}
		training = append(training, highest)
	}
	height = growth.Median(whole)
	if training != nil {
		height = min(height, growth.Median(training))
	}
	return max(height, 0), len(whole)
}
