// Package oom records who held what when memory ran out, or a limit was near: on a GPU, in a cgroup or in /dev/shm.
package oom

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloc/shm"
	"github.com/memphase/memphase/tracer/internal/alloc/torch"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/interval"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/poll/cgroupmem"
	"github.com/memphase/memphase/tracer/internal/poll/gpu"
	"github.com/memphase/memphase/tracer/internal/redact"
)

// A Recorder records the pressure events of all processes. Its methods, and those of its processes, need the lock of the event loop.
type Recorder struct {
	// OnRefused, unless it is nil, is told of each process that is refused memory.
	OnRefused func(record.ProcessID)

	kernel    *kernel.Kernel
	clock     kernel.Clock
	gpus      *gpu.Poller
	processes func() []*Process
	byID      map[record.ProcessID]*Process
	pins      pins
	failures  chan struct{}
	// readFor is the last event for which allocators were read.
	readFor *pressure
	readAt  time.Time
}

// NewRecorder returns a recorder. processes lists all traced processes, parents first.
func NewRecorder(k *kernel.Kernel, clock kernel.Clock, gpus *gpu.Poller, processes func() []*Process) *Recorder {
	return &Recorder{
		kernel: k, clock: clock, gpus: gpus, processes: processes,
		byID: make(map[record.ProcessID]*Process), failures: make(chan struct{}, 1),
	}
}

// Failures gets a value when a process has run out of memory. It needs no lock.
func (r *Recorder) Failures() <-chan struct{} { return r.failures }

func (r *Recorder) announce() {
	select {
	case r.failures <- struct{}{}:
	default:
	}
}

// A pressure event is a failure, or a moment at which a limit was near. It is recorded in two steps. Totals are
// taken as the event is handled, while the job is still there. Who held what is known once the kernel's sums are drained.
type pressure struct {
	*record.PressureEvent
	at interval.Cutoff
	// thread failed, or sent the signal.
	thread uint32
}

func newFailure(h *bpf.KernelEventHeader, epoch uint32, wanted int64) *pressure {
	return &pressure{&record.PressureEvent{FailureKind: record.Refused, Wanted: wanted}, interval.Cutoff{Time: h.Time, Epoch: epoch}, h.Thread}
}

func newNearLimit(s *record.PressureEvent) *pressure {
	return &pressure{PressureEvent: s, at: interval.Cutoff{Time: kernel.Now()}}
}

// A usage is what one process had at a pressure event, beyond what the sums by origin tell.
type usage struct {
	event *pressure
	pool  record.Pool
	// stack is set for the process whose allocation failed.
	stack *record.Stack
	// In levels, the cache is all that is reserved.
	levels []record.Level
	pins   []record.LiveMemory
	detail record.Detail
	// gpu is set if the limit is a GPU's.
	gpu *torch.State
}

// Tensors is what a snapshot needs of the tracker of a framework.
type Tensors interface {
	// EventDetail returns how closely tensors were watched when the event being handled was sent.
	EventDetail() record.Detail
	// The rest are as in [torch.Tracker].
	State(device int, read bool) torch.State
	StateAtFailure(event *bpf.KernelFailureEvent) torch.State
}

// A Process is what is remembered of the failures of one process.
type Process struct {
	*alloc.Process
	recorder *Recorder
	tensors  Tensors
	host     *cgroupmem.Process
	gpu      *gpu.Process

	// failures counts them all, and last is the latest.
	failures int
	last     *pressure
	// lastState is the allocator's at the latest failure on a GPU.
	lastState *torch.State
	// killedBy is the last SIGKILL that the process was sent, or nil.
	killedBy *pressure
	// pending wait for the next update.
	pending []usage
}

// NewProcess returns the part of a process that records its failures. It must be forgotten.
func (r *Recorder) NewProcess(p *alloc.Process, tensors Tensors, host *cgroupmem.Process, onGPU *gpu.Process) *Process {
	r.byID[p.ID] = &Process{Process: p, recorder: r, tensors: tensors, host: host, gpu: onGPU}
	return r.byID[p.ID]
}

// Forget is called once the process's last update has been taken.
func (p *Process) Forget() { delete(p.recorder.byID, p.ID) }

// Failures returns how often the process has run out of memory.
func (p *Process) Failures() int { return p.failures }

// OnFailure takes the kernel's event of a failed allocation, or of a signal that may be for want of memory.
func (p *Process) OnFailure(event *bpf.KernelFailureEvent) {
	h := &event.Header
	e, stack := newFailure(h, event.Epoch, int64(event.Wanted)), p.Stacks.Lookup(h.Stack)
	switch bpf.KernelFailure(event.Failure) {
	case bpf.KernelFailureFAILED_TENSOR:
		p.failOnGPU(e, record.Pool{Layer: record.CUDATensor, Device: int(event.List.Device)}, stack, new(p.tensors.StateAtFailure(event)))
	case bpf.KernelFailureFAILED_MAPPING:
		p.failOnHost(e, record.Pool{Layer: record.Mmap, Device: record.NoDevice}, stack)
	case bpf.KernelFailureFAILED_SHM:
		p.failInShm(e, stack)
	case bpf.KernelFailureBUS_ERROR:
		// A SIGBUS has other causes too, so it counts only if less than a twentieth of /dev/shm is free.
		const freeDivisor = 20
		if used, limit := shm.Usage(p.PID); limit > 0 && used > limit-limit/freeDivisor {
			e.FailureKind = record.BusError
			p.failInShm(e, nil)
		}
	case bpf.KernelFailureKILLED:
		e.FailureKind, e.Sender, e.Program = record.Signalled, int(h.Pid), redact.SystemName(bpf.String(event.Program[:]))
		p.onKill(e, event)
	}
}

// OnDriverFailure takes a request for memory of some pool that a GPU's driver has refused.
func (p *Process) OnDriverFailure(h *bpf.KernelEventHeader, epoch uint32, pool record.Pool, wanted int64) {
	e, stack := newFailure(h, epoch, wanted), p.Stacks.Lookup(h.Stack)
	if pool.Layer == record.Pinned {
		p.failOnHost(e, pool, stack)
	} else {
		p.failOnGPU(e, pool, stack, nil)
	}
}

// One request can fail several times over, as allocators try other ways.
const sameRequest = uint64(50 * time.Millisecond)

// repeatsLast reports whether a failure is only another sign of the last one.
func (p *Process) repeatsLast(e *pressure) bool {
	return p.last != nil && e.at.Time-p.last.at.Time < sameRequest && p.last.FailureKind == e.FailureKind
}

// count makes a failure the process's last.
func (p *Process) count(e *pressure) {
	p.failures++
	p.last = e
	e.PID, e.Name, e.Count = p.PID, p.Name, p.failures
	if e.FailureKind == record.Refused && p.recorder.OnRefused != nil {
		p.recorder.OnRefused(p.ID)
	}
}

// indexOf returns the index of the process's pending usage at an event, or -1.
func (p *Process) indexOf(e *pressure) int {
	return slices.IndexFunc(p.pending, func(u usage) bool { return u.event == e })
}

func (p *Process) addUsage(u usage) {
	// A recording keeps only the last few.
	const most = 4
	u.detail = p.tensors.EventDetail()
	p.pending = append(p.pending[max(0, len(p.pending)-most):], u)
}

// TakeSnapshots returns the snapshots of the pressure events up to now. Call it before the intervals are taken.
func (p *Process) TakeSnapshots(now uint64) (snapshots []record.Snapshot) {
	var later []usage
	for _, u := range p.pending {
		switch {
		case u.event.at.Time > now:
			later = append(later, u)
		// A SIGKILL far from any limit was not about memory.
		case u.event.FailureKind != record.Signalled || u.event.mayExplainKill():
			snapshots = append(snapshots, p.snapshot(&u))
		}
	}
	p.pending = later
	return snapshots
}

func (p *Process) snapshot(u *usage) record.Snapshot {
	clock := p.recorder.clock
	live, seenAt := p.Intervals.LiveAt(u.event.at)
	basis := u.correctTensors(live)
	s := record.Snapshot{
		Time: clock.Wall(u.event.at.Time), Trigger: record.AtFailure, Pool: u.pool, Stack: cmp.Or(u.stack, seenAt),
		Levels: live.Levels(), ByOrigin: append(live.List(interval.MostOrigins, clock), u.pins...), Pressure: new(*u.event.PressureEvent),
	}
	if u.event.FailureKind == "" {
		s.Trigger = record.NearLimit
	}
	s.Detail, s.Basis = u.detail, basis
	for _, l := range u.levels {
		if l.Pool.Layer == record.CUDACache {
			l.Bytes = max(0, l.Bytes-s.Level(record.CUDATensor.On(l.Pool.Device)))
		}
		s.Levels = append(s.Levels, l)
	}
	return s
}

// correctTensors makes the sums of the probes agree with the allocator's own state, and returns their basis from then on.
func (u *usage) correctTensors(live interval.LiveBytes) record.Basis {
	if u.gpu == nil || u.gpu.Basis == record.FromProbes {
		return record.FromProbes
	}
	pool := record.CUDATensor.On(u.pool.Device)
	// Sums that are right know more than the blocks do, such as where an origin's other blocks were freed.
	if u.gpu.Tensors != nil && (u.detail == record.Paused || !live.Agrees(pool, u.gpu.Tensors)) {
		live.Replace(pool, u.gpu.Tensors)
	}
	live.Settle(pool, u.gpu.Allocated, u.event.at.Time)
	return u.gpu.Basis
}
