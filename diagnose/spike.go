package diagnose

import (
	"cmp"
	"fmt"
	"math/bits"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// findSpikes finds the peaks that stand far above what a step usually needs.
func (q *inquiry) findSpikes() {
	for _, x := range q.pressures {
		for _, s := range append(q.peaksBehind(&x), x.Snapshot) {
			for _, level := range s.Levels {
				if f, ok := q.spikeIn(s, level); ok && x.covers(f.Pool) && x.matters(f.Bytes) {
					x.blame(&f)
					q.add(f)
				}
			}
		}
	}
	for _, s := range q.peaks() {
		for _, level := range s.Levels {
			if f, ok := q.spikeIn(s, level); ok && q.nearsLimit(level) {
				q.remark(f)
			}
		}
	}
}

// nearsLimit reports whether a level is half of a known limit. A lower one sets none.
func (q *inquiry) nearsLimit(level record.Level) bool {
	limits := q.Readings.of(record.CgroupScope)
	if onDevice(level.Pool) {
		limits = []series{q.Readings.series[measure{record.DeviceScope, q.GPUOf(level.Pool), record.NoDevice}]}
	}
	return slices.ContainsFunc(limits, func(s series) bool {
		return len(s) > 0 && s[len(s)-1].Figures[record.Limit] > 0 && 2*level.Bytes >= s[len(s)-1].Figures[record.Limit]
	})
}

func (q *inquiry) spikeIn(s *record.Snapshot, level record.Level) (Finding, bool) {
	t, pool := q.Timeline, level.Pool
	if t.Windows || pool.Layer.IsView() || pool.Layer == record.Mmap || pool.Layer == record.Python || pool.Layer == record.CUDACache {
		return Finding{}, false
	}
	if pool.Layer.IsTensors() && (inPause(s) || !t.Remembers(t.StepAt(s.Time))) {
		return Finding{}, false
	}
	// Only what comes and goes within the step is part of it.
	lots := q.lots(s, inPool(pool))
	for _, l := range lots {
		// After a failure, its traceback keeps all.
		l.Bytes -= max(l.before, l.after*flag(s.Occasion != record.AtFailure))
	}
	lots = slices.DeleteFunc(lots, func(l *lot) bool { return l.Bytes <= level.Bytes/100 || l.Stack.Frames == nil || q.isTaken(&l.Finding) })
	if len(lots) == 0 {
		return Finding{}, false
	}
	slices.SortStableFunc(lots, func(a, b *lot) int { return cmp.Compare(b.Bytes, a.Bytes) })
	f, _ := joined(Spike, lots)
	// The one other step may have been cut short, unless it is this one that was.
	usual, steps := q.usualHeight(pool, f.FirstStep, f.Phase)
	if steps < 2-int(flag(s.Occasion == record.AtFailure)) || f.Bytes < 2*usual || f.Bytes-usual < level.Bytes/4 {
		return Finding{}, false
	}

	top := lots[0]
	f.Evidence = fmt.Sprintf("in %s %s reached %s, of which %s was passing, against %s in ordinary work; the peak holds %s in %s from this line",
		q.stepName(s.Time), pool.Layer, size(level.Bytes), size(f.Bytes), size(usual), size(top.Bytes), english.Plural(int(top.blocks), "block", ""))
	f.Advice = q.spikeAdvice(&f, top.blocks)
	return f, true
}

func (q *inquiry) spikeAdvice(f *Finding, blocks int64) string {
	const pile = 4
	inForward := phase.Ends(f.Phase, "forward")
	switch {
	case phase.Ends(f.Phase, "backward") || inForward && q.trainsIn(f.Phase):
		return "this batch needs far more than the others: cap the tokens in a batch, or split it and accumulate gradients, which costs some speed"
	case blocks < pile && !inForward:
		return "do this line's work in chunks, or free what it replaces first; chunks cost some speed"
	}
	advice := "if results pile up until the phase ends, reduce each to what you need as it comes (the metric, or the argmax)"
	if onDevice(f.Pool) {
		advice += ", or move it off the GPU, which costs a copy"
	}
	if inForward {
		advice = noGradAdvice + "; " + advice
	}
	return advice
}

const noGradAdvice = "no backward pass follows this forward pass, so see that it runs under torch.no_grad(), which costs nothing"

// trainsIn reports whether a backward pass has been seen beside a forward one.
func (p *Process) trainsIn(forward string) bool {
	backward := strings.TrimSuffix(forward, "forward") + "backward"
	return slices.ContainsFunc(p.Timeline.Phases(), func(ph phase.Phase) bool { return ph.Path == backward })
}

// usualHeight returns how far a pool rises within the other steps, or within the training of those if that is less.
func (q *inquiry) usualHeight(pool record.Pool, except int, born string) (height int64, steps int) {
	outer, _, _ := strings.Cut(born, "/")
	var whole, training []int64
	var before int64
	for _, step := range q.watchedSteps() {
		u := usageIn(step.Usage, pool)
		base := max(before, u.Live)
		if before = u.Live; step.Number == except {
			continue
		}
		whole = append(whole, u.Peak-base)
		trains := slices.ContainsFunc(step.Phases, func(ph phase.Phase) bool {
			return phase.Ends(ph.Path, "backward") && !strings.HasPrefix(ph.Path+"/", outer+"/")
		})
		if trains && outer != "forward" && outer != "optimizer" {
			var highest int64
			for _, ph := range step.Phases {
				if phase.Ends(ph.Path, "forward", "backward", "optimizer") && !strings.HasPrefix(ph.Path+"/", outer+"/") {
					highest = max(highest, usageIn(ph.Usage, pool).Peak-base)
				}
			}
			training = append(training, highest)
		}
	}
	if height = median(whole); training != nil {
		height = min(height, median(training))
	}
	return max(height, 0), len(whole)
}

// findPinnedSpikes finds pinned buffers that were made while their like still lived. PyTorch
// keeps those for good, so at the driver the spike never ends.
func (q *inquiry) findPinnedSpikes() {
	pool := hostPool(record.Pinned)
	for _, x := range q.pressures {
		if f, ok := q.pinnedIn(x.Snapshot); ok && x.covers(pool) && x.matters(f.Bytes) {
			x.blame(&f)
			q.add(f)
		}
	}
	for _, s := range q.peaks() {
		if f, ok := q.pinnedIn(s); ok {
			q.remark(f)
		}
	}
}

func (q *inquiry) pinnedIn(s *record.Snapshot) (Finding, bool) {
	all := q.lots(s, inPool(hostPool(record.Pinned)))
	stepAt := q.Timeline.StepAt
	i := slices.IndexFunc(all, func(l *lot) bool {
		// A loader needs as many as it prefetches.
		return q.Timeline.OnLoopThread(l.Stack) && !phase.Ends(l.Phase, "data") && slices.ContainsFunc(all, func(older *lot) bool { return stepAt(older.since) < stepAt(l.latest) && 2*older.Bytes >= l.Bytes })
	})
	if i < 0 || q.Timeline.Windows {
		return Finding{}, false
	}
	l := all[i]
	f := l.Finding
	f.Kind, f.FirstStep = Spike, q.Timeline.StepAt(l.latest)
	f.Evidence = fmt.Sprintf("in %s this line needed a new pinned buffer while the earlier ones lived or were too small, and now has %s; it is no leak, "+
		"but PyTorch keeps freed pinned memory for reuse", q.stepName(l.latest), english.Plural(int(l.blocks), "block", ""))
	if int64(bits.OnesCount64(uint64(l.Bytes))) <= l.blocks {
		f.Evidence += ", and rounds each request up to a power of two, so up to half may be padding"
	}
	f.Advice = "make one buffer at the start and copy_ into it, or drop the old one before making the new; " +
		"to avoid the padding, split it into pieces of a power of two, or pin plain memory with cudaHostRegister, which is slower to set up"
	return f, true
}
