package tracer

import (
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloc/torch"
	"github.com/memphase/memphase/tracer/internal/oom"
	"github.com/memphase/memphase/tracer/internal/poll"
	"github.com/memphase/memphase/tracer/internal/poll/allocator"
	"github.com/memphase/memphase/tracer/internal/poll/cgroupmem"
	"github.com/memphase/memphase/tracer/internal/poll/gpu"
	"github.com/memphase/memphase/tracer/internal/poll/rss"
)

// This file lists the pollers. A new one is started in startPollers, and keeps what it remembers of a process in polled.

// polled is what the pollers remember of one process.
type polled struct {
	rss    *rss.Process
	cgroup *cgroupmem.Process
	gpu    *gpu.Process
}

func newPolled(p *alloc.Process, a allocators, failures func() int) polled {
	scanned := &rss.Process{Process: p, Tensors: a.torch.Host, Heap: a.malloc, Shared: a.shm}
	return polled{
		rss:    scanned,
		cgroup: &cgroupmem.Process{Process: scanned},
		gpu:    &gpu.Process{Process: p.Process, Table: p.Table, HasDriver: a.cuda.HasDriver, Failures: failures},
	}
}

// startPollers also makes the recorder of failures, which the pollers tell of limits that are near.
func (t *Tracer) startPollers() {
	gpus := &gpu.Poller{
		Loop: loopOver(t, func(p *process) *gpu.Process { return p.gpu }), Kernel: t.kernel,
		Detached: func() bool { return t.processes.detached },
	}
	t.failures = oom.NewRecorder(t.kernel, t.clock, gpus, loopOver(t, func(p *process) *oom.Process { return p.oom }).Processes)
	t.failures.OnRefused = t.searchAtFailure
	gpus.OnNearLimit = t.failures.OnGPUNearLimit
	cgroups := &cgroupmem.Reader{
		Loop: loopOver(t, func(p *process) *cgroupmem.Process { return p.cgroup }), Kernel: t.kernel,
		Shared: t.shared, OnNearLimit: t.failures.OnCgroupNearLimit,
	}

	t.pollers = poll.NewScheduler(t.open)
	t.pollers.Start(rss.NewPoller(loopOver(t, func(p *process) *rss.Process { return p.rss }), cgroups.Read), rss.Budget)
	t.pollers.Start(&allocator.Poller{Loop: loopOver(t, func(p *process) *torch.Follower { return p.torch.Follower })}, allocator.Budget)
	// NVML can hang on a broken GPU.
	t.pollers.StartUnawaited(gpus, gpu.Budget)
}

// loopOver returns the event loop as it is seen by work that is about one part of each process.
func loopOver[P any](t *Tracer, part func(*process) P) poll.Loop[P] {
	return poll.Loop[P]{
		Lock:      &t.mu,
		Processes: func() []P { return partsOf(t.processes.sorted(), part) },
		CatchUp:   func() { _ = t.ring.CatchUp() }, // Drain reports a reader that has stopped.
		Clock:     t.clock,
	}
}

func partsOf[P any](processes []*process, part func(*process) P) []P {
	all := make([]P, len(processes))
	for i, p := range processes {
		all[i] = part(p)
	}
	return all
}
