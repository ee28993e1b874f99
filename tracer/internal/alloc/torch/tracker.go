// Package torch follows PyTorch's tensors and its cache of GPU memory. The kernel sums the tensors
// up, so this package mostly turns their probes on and off, and says how well they are seen.
package torch

import (
	"log/slog"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/attribution"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// forkStartUp is less than it takes Python to get from a fork to its first tensor.
const forkStartUp = time.Millisecond

// A Tracker follows the tensors of one process.
type Tracker struct {
	process *alloc.Process
	probes  *probeSwitch
	// Follower stands in for the probes on CUDA tensors, and Host for those on CPU tensors.
	Follower  *Follower
	Host      *HostFollower
	lists     kernelLists
	atFailure FailedBlocks
	// maps wait for the next update, and highestMap has the allocated bytes of each GPU's highest so far.
	maps       []record.RecordedMap
	highestMap [bpf.MaxDevices]int64
	// eventDetail is the detail that the events so far were sent under.
	eventDetail record.Detail
	usesCache   bool
	// unwatched is how long a fork had run by the time that it had its probes.
	unwatched time.Duration
	// resumesAtHigh is set if a new high of a GPU may end a pause.
	resumesAtHigh bool
	// readyAtHigh is set if the probes could also come back, when that was last asked.
	readyAtHigh bool
	// liveBlocks counts the process's entries in the kernel's table of live tensors.
	liveBlocks int64
}

// NewTracker returns the tracker of a process, whose tensors are watched in full detail at first.
func NewTracker(p *alloc.Process) *Tracker {
	t := &Tracker{process: p, probes: &probeSwitch{process: p}, lists: make(kernelLists)}
	t.Follower = &Follower{process: p, probes: t.probes}
	t.Host = &HostFollower{process: p, probes: t.probes}
	t.probes.follower, t.probes.host = t.Follower, t.Host
	p.Probes.Own(t.probes, cpuProbes, cudaProbes)
	return t
}

// Inherit is for a fork, before it has any probes. It begins in its parent's pause, for the two share a budget.
func (t *Tracker) Inherit(parent *Tracker) {
	t.Host.verified = parent.Host.verified
	if parent.probes.detail != record.Paused {
		return
	}
	t.Host.table.StoresUnlined, t.Host.follows = true, parent.Host.follows
	if t.probes.pause() == nil {
		// It has no tensors in the kernel's tables.
		t.probes.stale = false
	}
}

// Handle implements [alloc.Tracker].
func (t *Tracker) Handle(kind bpf.KernelEventKind, event []byte) bool {
	table := t.process.Table
	switch kind {
	case bpf.KernelEventKindEVENT_DETAIL:
		e := bpf.View[bpf.KernelDetailEvent](event)
		t.eventDetail = detailOf(bpf.KernelDetail(e.Detail))
		t.process.Intervals.AddDetail(alloctable.Moment{Time: e.Header.Time, Interval: e.Header.Interval}, t.eventDetail)
	case bpf.KernelEventKindEVENT_RESERVED:
		e := bpf.View[bpf.KernelReservedEvent](event)
		t.usesCache = true
		table.Cache.Reserved(int(e.Device), int64(e.Reserved), alloctable.Range{Start: e.Address, Size: e.Size})
	case bpf.KernelEventKindEVENT_BLOCKS:
		t.lists.add(bpf.View[bpf.KernelBlocksEvent](event))
	case bpf.KernelEventKindEVENT_PEAK:
		t.onPeak(bpf.View[bpf.KernelPeakEvent](event))
	case bpf.KernelEventKindEVENT_GPU_MAP:
		t.onMap(bpf.View[bpf.KernelPeakEvent](event))
	case bpf.KernelEventKindEVENT_MAPPED_TENSOR:
		table.ClaimForTensor(bpf.View[bpf.KernelMemoryEvent](event).Address)
	default:
		return false
	}
	return true
}

// Describe implements [alloc.Tracker].
func (t *Tracker) Describe(d *record.Process) {
	p := t.process
	libs, omitted := p.Probes.Libraries, p.Probes.Omissions
	if t.Host.Loaded() && omitted.Coverage(record.CPUTensor) != record.Off {
		d.Coverage[record.CPUTensor] = t.probes.coverage()
		if t.unwatched > forkStartUp {
			d.Coverage[record.CPUTensor] = record.Windows
			d.Notes = append(d.Notes, "it had begun to run before its probes were on, so its first tensors may be missing")
		}
	}
	for _, layer := range []record.Layer{record.CPUTensor, record.CUDATensor} {
		if Lacks(libs, layer) {
			d.Notes = append(d.Notes, string(layer)+" is off: "+Unprobable)
		}
	}
	if HasROCm(libs) {
		d.Unseen = append(d.Unseen, record.BeneathROCm)
	}
	d.AllocatorRead, d.StoragesListed = t.Follower.found(), t.Host.follows
	// The probe is no proof: PyTorch's other allocators never call it.
	switch {
	case p.Intervals.Saw(record.CUDATensor):
		d.Coverage[record.CUDATensor], d.Coverage[record.CUDACache] = t.probes.coverage(), record.Exact
	case HasCUDA(libs) && !Lacks(libs, record.CUDATensor) && p.Intervals.Saw(record.CUDADriver) && omitted.Coverage(record.CUDATensor) != record.Off:
		d.Notes = append(d.Notes, "PyTorch's caching allocator was not used; "+
			"with backend:cudaMallocAsync or a pluggable allocator, tensors count as cuda-driver")
	}
}

// Link implements [alloc.Linker].
func (t *Tracker) Link(lib *probe.Library) error {
	t.Follower.adopt(lib)
	if t.probes.detail == record.Paused {
		return nil
	}
	err := t.probes.link(lib)
	if t.process.Forked && !t.process.Late && lib.Has(bpf.KernelHookHOOK_CPU_NEW) {
		t.unwatched = tracee.CPUTime(t.process.PID)
	}
	return err
}

// Paused implements [alloc.Framework].
func (t *Tracker) Paused() bool { return t.eventDetail == record.Paused }

// UsesCache implements [alloc.Framework].
func (t *Tracker) UsesCache() bool { return t.usesCache }

// AddSegment implements [alloc.Framework].
func (t *Tracker) AddSegment(h *bpf.KernelEventHeader, device int, r alloctable.Range) {
	t.process.Table.Cache.Claim(device, r)
	if 0 <= device && device < len(t.Follower.tables) && t.Follower.found() {
		t.Follower.tables[device].AddSegment(r.Start, int64(r.Size), h.Time, attribution.Birth{Stack: h.Stack, Interval: h.Interval})
	}
}

// AddMapping implements [alloc.Framework].
func (t *Tracker) AddMapping(h *bpf.KernelEventHeader, r alloctable.Range) { t.Host.addMapping(h, r) }

// EventDetail returns the detail that the event being handled was sent under. It lags behind Detail.
func (t *Tracker) EventDetail() record.Detail { return t.eventDetail }

// Detail returns how closely the tensors are watched.
func (t *Tracker) Detail() record.Detail { return t.probes.detail }

// SetDetail says how closely to watch the tensors from now on. A pause cannot be ended
// until [BeginPauses] has run and the probes are gone.
func (t *Tracker) SetDetail(detail record.Detail) error { return t.probes.set(detail) }

// ResumeAtHigh says whether a pause is to end as soon as a GPU's tensors reach a new high.
func (t *Tracker) ResumeAtHigh(resume bool) {
	ready := resume && t.probes.canResume()
	if ready && !t.readyAtHigh {
		slog.Debug("a new high would end the pause", "pid", t.process.PID)
	}
	t.resumesAtHigh, t.readyAtHigh = resume, ready
}

// LiveBlocks returns how many entries the process has in the kernel's table of live tensors.
func (t *Tracker) LiveBlocks() int64 { return t.liveBlocks }

// SetLiveBlocks takes the kernel's count.
func (t *Tracker) SetLiveBlocks(blocks int64) { t.liveBlocks = blocks }

// CountLinks tells the kernel side how many links all processes have on tensors, as each adds to the overhead of a hit.
func CountLinks(k *kernel.Kernel, trackers []*Tracker) error {
	var onCPU, onCUDA int
	for _, t := range trackers {
		onCPU += t.process.Probes.Linked(cpuProbes)
		onCUDA += t.process.Probes.Linked(cudaProbes)
	}
	return k.SetLinkCounts(onCPU, onCUDA)
}
