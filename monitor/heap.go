package monitor

import (
	"errors"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

// A window on malloc slows a job as much as a tracer of every allocation does, so
// it is as short as a verdict allows.
const (
	// callCost is what probes add to one malloc and its free, on a slow machine.
	callCost = 4 * time.Microsecond

	// A window closes when it has found a leak with enough steps, time and samples; or fewer
	// steps, if it has cost or lasted much.
	enoughSteps, enoughTime        = 14, 1500 * time.Millisecond
	fewerSteps, muchCost, muchTime = 6, 3 * time.Second, time.Minute
	maxCost, maxWindow             = 15 * time.Second, 10 * time.Minute

	// The first rest is so many times the cost, or what the budget asks for, and each doubles.
	minRestFactor    = 20
	minRest, maxRest = 5 * time.Second, time.Hour

	// The period is chosen for up to roomySamples, since the counters overstate a
	// leak that splits up the heap. enoughSamples give its rate to about 5%.
	enoughSamples, roomySamples = 400, 50_000
	minPeriod, maxPeriod        = 1 << 10, 512 << 10
)

// A heapWatch opens a window on a process's malloc when its heap grows.
type heapWatch struct {
	// waits is set while a window is wanted, and tensors are not watched.
	open, waits bool
	// since is when the last window was opened or closed.
	since     time.Time
	callsThen int64
	// enough is the sampled level at which the open window has enough samples.
	enough           int64
	rest, restFactor time.Duration
}

func (p *process) watchHeap(t *tracer.Tracer, latest []record.Interval) {
	if p.Ending != "" {
		return
	}
	w := &p.heap
	w.waits = false
	// An import is no leak, and has so many stacks that to sample it floods the ring.
	if p.Timeline.Guessed && p.mostlyImports(latest) {
		t.UnwatchHeap(p.ID)
		w.open, w.since = false, time.Now()
		return
	}
	step := p.Timeline.StepAt(w.since)
	if w.since.IsZero() {
		step = 1
	}
	sampled := p.Timeline.Boundary().Level(record.HeapSample, record.NoDevice)
	if w.open {
		cost := time.Duration(t.HeapCalls(p.ID)-w.callsThen) * callCost
		steps, elapsed := p.Timeline.Count-step, time.Since(w.since)
		found := slices.ContainsFunc(p.findings, func(f diagnose.Finding) bool { return f.Grows() && f.Touches(record.Heap) })
		done := found && steps >= enoughSteps && elapsed >= enoughTime && sampled >= w.enough
		// At this cost a step, too few would fit.
		hopeless := cost >= maxCost/fewerSteps*time.Duration(max(steps, 0)+1)
		// The samples go with the window, and a search needs them.
		searching := found && p.holders.asked
		enough := done || steps >= fewerSteps && (cost >= muchCost || elapsed >= muchTime)
		if enough && !searching || hopeless || cost >= maxCost || elapsed >= maxWindow {
			t.UnwatchHeap(p.ID)
			w.open, w.since, w.rest = false, time.Now(), min(max(2*w.rest, w.restFactor*cost, minRest), maxRest)
		}
		return
	}

	// With no loop in sight, the process is most likely still starting.
	const startUp = 4
	if time.Since(w.since) < w.rest || p.Timeline.Windows && p.Timeline.Count+1-step < startUp {
		return
	}
	growth := p.HeapGrowth(step)
	// Tensors that leak in a pause count as heap.
	for _, f := range p.findings {
		if diagnose.SwellsHeapLine(f) {
			growth -= 2 * f.BytesPerStep
		}
	}
	if w.waits = growth > 0 && p.tensors.detail == record.Paused; growth > 0 && !w.waits {
		period := min(max(growth*enoughSteps/roomySamples, minPeriod), maxPeriod)
		err := t.WatchHeap(p.ID, period)
		w.open = err == nil
		w.since, w.callsThen, w.enough = time.Now(), t.HeapCalls(p.ID), sampled+enoughSamples*period
		if !w.open && !errors.Is(err, tracer.ErrNoProbes) {
			// The process has a note that says why.
			w.rest = maxRest
		}
	}
}

func (p *process) mostlyImports(intervals []record.Interval) bool {
	balance := 0
	for _, interval := range intervals {
		switch {
		case interval.Stack == nil:
		case p.Timeline.Imports(interval.Stack):
			balance++
		default:
			balance--
		}
	}
	return balance > 0
}
