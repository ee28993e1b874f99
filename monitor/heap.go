package monitor

import (
	"time"

	"github.com/memphase/memphase/tracer"
)

// A window on malloc slows a job as much as a tracer of every allocation does, so
// it is as short as a verdict allows.
const (
	// callCost is what probes add to one malloc and its free, on a slow machine.
	callCost = 4 * time.Microsecond

	// A window closes when it has had enough steps and time; or fewer steps, if it has cost much.
	enoughSteps, enoughTime = 14, 1500 * time.Millisecond
	fewerSteps, muchCost    = 6, 3 * time.Second
	maxCost, maxWindow      = 15 * time.Second, 10 * time.Minute

	// The first rest is restFactor times the cost, and each doubles.
	restFactor       = 20
	minRest, maxRest = 5 * time.Second, time.Hour

	// wantedSamples put a leak's rate within about 5%.
	wantedSamples        = 2000
	minPeriod, maxPeriod = 256, 512 << 10
)

// A heapWatch opens a window on a process's malloc when its heap grows.
type heapWatch struct {
	open bool
	// since is when the last window was opened or closed.
	since     time.Time
	callsThen int64
	rest      time.Duration
}

func (p *process) watchHeap(t *tracer.Tracer) {
	// Without stacks, a window would tell no more than the counters.
	if p.Ending != "" || p.Python == "" {
		return
	}
	w := &p.heap
	step := p.Timeline.StepAt(w.since)
	if w.since.IsZero() {
		step = 1
	}
	if w.open {
		cost := time.Duration(t.HeapCalls(p.ID)-w.callsThen) * callCost
		steps, elapsed := p.Timeline.Count-step, time.Since(w.since)
		if steps >= enoughSteps && elapsed >= enoughTime || steps >= fewerSteps && cost >= muchCost || cost >= maxCost || elapsed >= maxWindow {
			t.UnwatchHeap(p.ID)
			*w = heapWatch{since: time.Now(), rest: min(max(2*w.rest, restFactor*cost, minRest), maxRest)}
		}
		return
	}

	// With no loop in sight, the process is most likely still starting.
	const startUp = 10
	if time.Since(w.since) < w.rest || p.Timeline.Windows && p.Timeline.Count < startUp {
		return
	}
	if growth := p.HeapGrowth(step); growth > 0 {
		w.open = t.WatchHeap(p.ID, min(max(growth*enoughSteps/wantedSamples, minPeriod), maxPeriod)) == nil
		w.since, w.callsThen = time.Now(), t.HeapCalls(p.ID)
		if !w.open {
			// The process has a note that says why.
			w.rest = maxRest
		}
	}
}
