// Package jax sees the calls of jitted functions. Such a call has no frame of Python's, and returns
// once its work is queued. So a loop that seldom waits for a result shows in no other way.
package jax

import (
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/probe"
)

var calls = &probe.Resource{Group: &probe.Group{Name: "jitted calls", Duty: probe.Budgeted, Category: bpf.KernelCostCOST_DISPATCH}}

// Symbols has the runtime of JAX under each name that its releases have used.
var Symbols = symbolsIn("libjax_common", "_jax", "xla_extension")

func symbolsIn(libraries ...string) probe.Symbols {
	s := probe.Symbols{Libraries: libraries}
	for _, library := range libraries {
		s.Targets = append(s.Targets, probe.Target{
			Symbol: "PjitFunction_tp_vectorcall", Title: "the call of a jitted function", LocalTo: library,
			Hook: bpf.KernelHookHOOK_DISPATCH, Resource: calls,
		})
	}
	return s
}

const (
	// budgetShare leaves the rest of the budget for windows on malloc.
	budgetShare = 0.5
	// mostDebt covers the many calls of a job's set-up, and is a small part of any two seconds.
	mostDebt = 250 * time.Millisecond
)

// A Tracker keeps the probe on one process's calls for as long as it is cheap. It is the [probe.Owner] of that probe.
// The probe does not come back, for steps that were now single and now merged would distort every rate.
type Tracker struct {
	process *alloc.Process
	removed bool
	// cost is the probe's at the time readAt, on the kernel's clock. debt is the part that the budget had not yet repaid.
	cost, debt time.Duration
	readAt     uint64
}

// NewTracker returns the tracker of a process.
func NewTracker(p *alloc.Process) *Tracker {
	t := &Tracker{process: p}
	p.Probes.Own(t, calls.Group)
	return t
}

// Handle implements [alloc.Tracker]. A call only opens an interval.
func (t *Tracker) Handle(bpf.KernelEventKind, []byte) bool { return false }

// Describe implements [alloc.Tracker]. JAX has no layer of its own.
func (t *Tracker) Describe(*record.Process) {}

// Link implements [alloc.Linker].
func (t *Tracker) Link(lib *probe.Library) error {
	if t.removed {
		return nil
	}
	return t.process.Probes.Link(lib, calls.Group)
}

// Wanted implements [probe.Owner].
func (t *Tracker) Wanted() bool { return !t.removed }

// Expired implements [probe.Owner].
func (t *Tracker) Expired() {
	t.removed = true
	t.process.Probes.Unlink(nil, calls.Group)
	t.process.Note("it calls jitted functions too often for the budget, so steps that wait for no result may be counted as one; --max-overhead 100%% counts them all")
}

// KeepToBudget removes the probe once it has cost too much. The budget is a share of the process's time, and 1 is no limit.
func (t *Tracker) KeepToBudget(state *bpf.KernelProcess, budget float64, now uint64) {
	cost := time.Duration(state.Cost[bpf.KernelCostCOST_DISPATCH])
	repaid := time.Duration(budgetShare * budget * float64(now-t.readAt))
	t.debt, t.cost, t.readAt = max(0, t.debt+cost-t.cost-repaid), cost, now
	if t.debt > mostDebt && budget < 1 && !t.removed {
		t.Expired()
	}
}
