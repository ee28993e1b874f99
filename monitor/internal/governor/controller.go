package governor

import (
	"log/slog"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

// Probes is what a Controller needs of the tracer, and the clock.
type Probes interface {
	Now() time.Time
	Cost(record.ProcessID) tracer.Cost
	Detail(record.ProcessID) record.Detail
	SetDetail(record.ProcessID, record.Detail) error
	ResumeAtHigh(record.ProcessID, bool)
}

// A Controller carries out a Governor's decisions on one process.
type Controller struct {
	probes Probes
	// governor is nil if there is no budget.
	governor *Governor
	detail   record.Detail
	// stepsShown is how many of timeline's steps the governor has been shown.
	timeline   *series.Timeline
	stepsShown int
}

// NewController takes a budget and a credit as [New] does. A budget of zero or one is no limit.
func NewController(probes Probes, budget float64, credit time.Duration) *Controller {
	c := &Controller{probes: probes}
	if 0 < budget && budget < 1 {
		c.governor = New(budget, probes.Now(), credit)
	}
	return c
}

// A Demand says what the other policies want of the probes on tensors.
type Demand struct {
	// Wanted and Needed are as in [Observation].
	Wanted, Needed bool
}

// Update sets the detail of a running process. Call it after each drain.
func (c *Controller) Update(p *observed.Process, findings []diagnose.Finding, demand Demand) {
	if c.governor == nil {
		return
	}
	c.detail = c.probes.Detail(p.ID)
	cost, steps := c.probes.Cost(p.ID), p.Timeline
	seen := Observation{
		Time: c.probes.Now(), Detail: c.detail, TensorCost: cost.Tensors, HeapCost: cost.Heap, OtherCost: cost.Other,
		Steps: steps.Count, NoLoop: steps.NoLoop, Watched: steps.WatchedLately(), Ends: c.newStepEnds(steps),
		Wanted: demand.Wanted, Needed: demand.Needed,
	}
	for _, f := range findings {
		if f.Grows() {
			seen.Explained[memoryOf(f.Pool)] += f.BytesPerStep
		}
	}
	detail := c.governor.Decide(seen)
	c.probes.ResumeAtHigh(p.ID, c.governor.AffordsHigh())
	if detail == c.detail {
		return
	}
	// A change that fails is decided on again after the next drain.
	if err := c.probes.SetDetail(p.ID, detail); err != nil {
		slog.Debug("cannot change the detail of tensors yet", "pid", p.PID, "to", detail, "error", err)
		return
	}
	slog.Debug("changed the detail of tensors", "pid", p.PID, "from", c.detail, "to", detail, "step", steps.Count,
		"tensor_cost", cost.Tensors, "period", c.governor.period, "wanted", demand.Wanted, "needed", demand.Needed)
	c.detail = detail
}

// Detail returns the detail that was in force after the last Update.
func (c *Controller) Detail() record.Detail { return c.detail }

// AffordsHeap reports whether the budget allows for sampling the heap now.
func (c *Controller) AffordsHeap() bool {
	return c.governor == nil || c.governor.AffordsHeap()
}

func memoryOf(pool record.Pool) int {
	if pool.Layer.IsOnDevice() {
		return GPU
	}
	return Host
}

// newStepEnds returns the levels after each step that has ended since the last call.
func (c *Controller) newStepEnds(t *series.Timeline) (ends []StepEnd) {
	if t != c.timeline {
		c.timeline, c.stepsShown = t, 0
	}
	for _, step := range t.Steps[max(0, len(t.Steps)-(t.Count-c.stepsShown)):] {
		end := StepEnd{Step: step.Number}
		for _, u := range step.Usage {
			if memory := memoryOf(u.Pool); memory == GPU || u.Pool.View == record.ResidentAnon {
				end.Levels[memory] += u.Live
			}
		}
		ends = append(ends, end)
	}
	c.stepsShown = t.Count
	return ends
}
