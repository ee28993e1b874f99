// Package heapsampler decides when to sample the calls to malloc of a process whose heap grows.
//
// Sampling slows a job as much as a tracer of every allocation does, so it is done in
// windows that are as short as a verdict allows, with ever longer rests between them.
// A window that slows the job too much at once is taken in bursts.
package heapsampler

import (
	"cmp"
	"errors"
	"log/slog"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

const (
	// A healthy heap drifts too, so the more a window would cost, the more growth it takes to
	// open one: so many bytes for each second of overhead, up to a limit.
	growthPerSecond, mostGrowth = 8 << 20, 64 << 20
	// mallocsPerTensor gives the overhead of the first window from the overhead of the probes on
	// tensors. It is the ratio of the two in a small transformer.
	mallocsPerTensor = 6
	// With no loop in sight, a process is most likely still starting for so many windows of time.
	startUpSteps = 4

	// A window closes when it has found a leak with enough steps, time and samples; or fewer
	// steps, if it has cost or lasted much.
	enoughSteps, enoughTime        = 14, 1500 * time.Millisecond
	fewerSteps, muchCost, muchTime = 6, 3 * time.Second, time.Minute
	maxCost, maxWindow             = 15 * time.Second, 10 * time.Minute

	// A block that outlives its burst by so many whole steps is a survivor.
	survivedSteps = 2
	// Samples are kept so long after their window, to find the survivors and their holders. They are checked at this interval.
	keptSamples, checkInterval = 10 * time.Second, 200 * time.Millisecond

	// The first rest is so many times the cost, and each doubles. The governor may ask for more.
	restFactor       = 20
	minRest, maxRest = 5 * time.Second, time.Hour

	// The period is chosen for up to roomySamples, since the counters overstate a
	// leak that splits up the heap. enoughSamples give its rate to about 5%.
	enoughSamples, roomySamples = 400, 50_000
	minPeriod, maxPeriod        = 1 << 10, 512 << 10
)

// Probes is what a Sampler needs of the tracer, and the clock.
type Probes interface {
	Now() time.Time
	Cost(record.ProcessID) tracer.Cost
	WatchHeap(id record.ProcessID, period int64) error
	HeapWatched(record.ProcessID) bool
	SuspendHeap(record.ProcessID)
	CheckHeapSamples(id record.ProcessID, survivedFor time.Duration)
	UnwatchHeap(record.ProcessID)
}

// A Sampler opens and closes the windows of one process.
type Sampler struct {
	probes Probes

	waits bool
	// window is nil unless one is under way. probing is set while it has its probes on.
	window  *window
	probing bool
	// since is when the last window was opened or closed, and turned when the probes last went on or off.
	since, turned time.Time
	// keepsSamples is set while the tracer has the samples of a burst that has ended, which were last checked at checked.
	keepsSamples bool
	checked      time.Time
	// stepCost is the overhead of one step in the last window.
	stepCost, rest time.Duration
}

type window struct {
	period int64
	// earlierCost is the overhead of all earlier windows.
	earlierCost time.Duration
	// enoughSampled is the level of sampled bytes at which the window has enough samples.
	enoughSampled int64
	// bursts are the ones that have ended.
	bursts []burst
}

type burst struct{ start, end time.Time }

// judgedSteps counts the whole steps in the bursts that have ended, less the first of each, which only sets the mark.
// It counts anew each time, as the steps of a burst can be late to arrive.
func (w *window) judgedSteps(o *Observation) (steps int) {
	for _, b := range w.bursts {
		steps += max(0, o.StepAt(b.end)-o.StepAt(b.start)-2)
	}
	return steps
}

// New returns a Sampler with no window open.
func New(probes Probes) *Sampler { return &Sampler{probes: probes} }

// OpenSince returns when the probes went on, or false if they are off.
func (s *Sampler) OpenSince() (time.Time, bool) { return s.turned, s.probing }

// Waits reports whether a burst is wanted, but for the ceiling or for the probes on tensors being paused.
// Without those probes, tensors would pass for blocks of the heap.
func (s *Sampler) Waits() bool { return s.waits }

// Update opens or closes a window on a running process. Call it after each drain.
func (s *Sampler) Update(o Observation) {
	s.waits = false
	now := s.probes.Now()
	if s.probing && !s.probes.HeapWatched(o.ID) {
		// memphase was stopped meanwhile, or the probes failed late.
		slog.Debug("the tracer has stopped sampling the heap", "pid", o.PID)
		s.window, s.probing, s.since, s.rest = nil, false, now, max(s.rest, minRest)
	}
	if s.keepsSamples && !s.probing {
		s.checkSamples(o)
	}
	switch {
	// Imports and the first compilations are no leak, and have so many stacks that to sample them floods the ring.
	case o.Preparing:
		s.close(o, "the process is importing modules, or compiling")
		s.forgetSamples(o)
	case s.probing:
		s.closeIfDone(o)
	case s.window != nil && now.Sub(s.since) >= maxWindow:
		s.close(o, "its bursts have had to wait for too long")
	case s.window != nil:
		s.startBurst(o)
	default:
		s.openIfWorthwhile(o)
	}
}

// checkSamples has the tracer look for survivors, or forget the samples once there is no more to learn from them.
func (s *Sampler) checkSamples(o Observation) {
	now := s.probes.Now()
	// A job that has stopped stepping would keep them for ever.
	settled := o.Steps-o.StepAt(s.turned) > survivedSteps || now.Sub(s.turned) > maxWindow
	switch {
	case s.window == nil && settled && now.Sub(s.turned) > keptSamples && !o.SearchPending:
		s.forgetSamples(o)
	// Checks that follow the first few are ever further apart.
	case o.Steps > survivedSteps && now.Sub(s.checked) >= max(checkInterval, now.Sub(s.turned)/8):
		s.probes.CheckHeapSamples(o.ID, now.Sub(o.EndOf(o.Steps-survivedSteps)))
		s.checked = now
	}
}

func (s *Sampler) forgetSamples(o Observation) {
	if s.keepsSamples {
		s.probes.UnwatchHeap(o.ID)
		s.keepsSamples = false
	}
}

func (s *Sampler) closeIfDone(o Observation) {
	w := s.window
	cost, steps := s.probes.Cost(o.ID).Heap-w.earlierCost, w.judgedSteps(&o)+max(0, o.Steps-o.StepAt(s.turned))
	elapsed := s.probes.Now().Sub(s.since)
	conclusive := o.LeakFound && steps >= enoughSteps && elapsed >= enoughTime && o.Sampled >= w.enoughSampled
	longEnough := steps >= fewerSteps && (cost >= muchCost || elapsed >= muchTime)
	// A search for holders does best with samples that are known to be live.
	searching := o.LeakFound && o.SearchPending
	if o.Allowance.MustClose {
		s.endBurst(o)
	}

	switch {
	case (conclusive || longEnough) && (!searching || !s.probing):
		s.close(o, "it has seen enough")
	case !s.probing && cost >= muchCost:
		s.close(o, "its bursts have cost much")
	case cost >= maxCost/fewerSteps*time.Duration(steps+1):
		s.close(o, "at this cost a step, too few steps would fit")
	case cost >= maxCost || elapsed >= maxWindow:
		s.close(o, "it has reached its limit of cost or time")
	default:
		return
	}
	s.rest = min(max(2*s.rest, restFactor*cost, minRest), maxRest)
	s.stepCost = cost / time.Duration(max(steps, 1))
}

// endBurst takes the probes off for now.
func (s *Sampler) endBurst(o Observation) {
	slog.Debug("a burst of samples of the heap has ended", "pid", o.PID, "step", o.Steps)
	now := s.probes.Now()
	s.probes.SuspendHeap(o.ID)
	s.window.bursts = append(s.window.bursts, burst{s.turned, now})
	s.probing, s.keepsSamples, s.turned = false, true, now
}

func (s *Sampler) close(o Observation, reason string) {
	if s.probing {
		s.endBurst(o)
	}
	if s.window != nil {
		slog.Debug("stopped sampling the heap", "pid", o.PID, "step", o.Steps, "reason", reason, "leak_found", o.LeakFound)
	}
	s.window, s.since = nil, s.probes.Now()
}

func (s *Sampler) openIfWorthwhile(o Observation) {
	firstStep := 1
	if !s.since.IsZero() {
		firstStep = o.StepAt(s.since)
	}
	resting := s.probes.Now().Sub(s.since) < s.rest
	starting := o.NoLoop && o.Steps+1-firstStep < startUpSteps
	if resting || starting || !o.Allowance.Affordable {
		return
	}
	growth := o.GrowthSince(firstStep)
	if growth <= 0 || growth*int64(o.Steps-firstStep) < s.growthWorthWindow(o) {
		return
	}
	if s.waits = o.barsBurst(); s.waits {
		return
	}
	period := min(max(growth*enoughSteps/roomySamples, minPeriod), maxPeriod)
	s.window = &window{period: period, earlierCost: s.probes.Cost(o.ID).Heap, enoughSampled: o.Sampled + enoughSamples*period}
	s.since = s.probes.Now()
	slog.Debug("started sampling the heap", "pid", o.PID, "step", o.Steps, "bytes_per_step", growth, "bytes_per_sample", period)
	s.startBurst(o)
}

// startBurst puts the probes on, if it may. The budget repays a window only once all its bursts are over.
func (s *Sampler) startBurst(o Observation) {
	if s.waits = o.barsBurst(); s.waits {
		return
	}
	err := s.probes.WatchHeap(o.ID, s.window.period)
	s.probing, s.turned = err == nil, s.probes.Now()
	if err == nil {
		return
	}
	slog.Debug("cannot sample the heap", "pid", o.PID, "error", err)
	s.window, s.since = nil, s.turned
	if !errors.Is(err, tracer.ErrNoProbes) && !errors.Is(err, tracer.ErrBusy) {
		// The cause will last, and the process has a note that gives it.
		s.rest = maxRest
	}
}

// growthWorthWindow returns by how much the heap must have grown.
func (s *Sampler) growthWorthWindow(o Observation) int64 {
	tensorCost := s.probes.Cost(o.ID).Tensors
	stepCost := cmp.Or(s.stepCost, mallocsPerTensor*tensorCost/time.Duration(max(o.WatchedSteps, 1)))
	windowCost := max(min(enoughSteps*stepCost, muchCost), fewerSteps*stepCost)
	return min(int64(windowCost.Seconds()*growthPerSecond), mostGrowth)
}
