// Package malloc samples the heap. Its probes are so hot that they are only on in short windows.
package malloc

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A Tracker opens and closes the windows in which one process's malloc and free are probed. It is the [probe.Owner] of those probes.
type Tracker struct {
	process *alloc.Process
	links   links
	sampler sampler
	// wanted is set from when a window is asked for until it is closed.
	wanted bool
	// sampled is set once there has been any window, and hasSamples while the samples of a closed one are kept.
	sampled, hasSamples bool
	survivors           survivors
}

// NewTracker returns the tracker of a process, with no window open.
func NewTracker(p *alloc.Process) *Tracker {
	t := &Tracker{process: p, links: p.Probes, sampler: kernelSampler{p.Kernel, p.Key()}, survivors: make(survivors)}
	p.Probes.Own(t, heapProbes)
	return t
}

// Handle implements [alloc.Tracker]. The kernel sums the samples up, and sends no event.
func (t *Tracker) Handle(bpf.KernelEventKind, []byte) bool { return false }

// Describe implements [alloc.Tracker].
func (t *Tracker) Describe(d *record.Process) {
	d.Coverage[record.Heap] = record.Counters
	if t.sampled {
		d.Coverage[record.Heap] = record.Windows
	}
}

// Wanted reports whether a window is open, or is being opened.
func (t *Tracker) Wanted() bool { return t.wanted }

// Expired implements [probe.Owner].
func (t *Tracker) Expired() { t.CloseWindow() }

// OpenWindow starts a window or its next burst, in which each sample stands for at least period bytes.
// If the process is slow to answer, it returns first, and Wanted shows later whether it has failed.
func (t *Tracker) OpenWindow(period int64) error {
	p := t.process
	if p.Tasks.Blocked() || p.Tasks.Stuck() {
		return probe.ErrBusy
	}
	t.Suspend()
	t.sampler.forgetSamples()
	for address, f := range t.survivors {
		t.sampler.watchFree(address, f.stack)
	}
	t.wanted = true
	var err error
	p.Tasks.Do(0, func() {
		err = t.link(period)
		if err == nil {
			return
		}
		t.CloseWindow()
		if !tracee.Gone(err) && !errors.Is(err, probe.ErrBusy) {
			p.Note("the heap grows, but who allocates cannot be seen: %v", err)
		}
	})
	return err
}

func (t *Tracker) link(period int64) error {
	p := t.process
	// Probes on an allocator that is not in use cost nothing.
	for _, lib := range p.Probes.Libraries {
		if err := t.links.Link(lib, heapProbes); err != nil {
			return fmt.Errorf("probe %s: %w", lib.Name, err)
		}
	}
	// The window may have been closed while that took its time.
	if !t.wanted {
		return nil
	}
	switch missing := t.links.OmissionsOf(heapProbes); {
	case t.links.Linked(heapProbes) == 0:
		return errors.New("no library of its exports malloc")
	case missing.Includes(bpf.KernelHookHOOK_MALLOC):
		return errors.New(missing.Explain(""))
	case len(missing) > 0:
		p.Note("the samples of the heap lack some calls: %s", missing.Explain(""))
	}
	t.sampled = true
	return t.sampler.start(period)
}

// Suspend removes the probes, if a window is open. The samples that were live then stay until CloseWindow.
func (t *Tracker) Suspend() {
	if !t.wanted {
		return
	}
	t.unlink()
	samples := t.sampler.samples()
	t.report(t.survivors.removeFreed(samples))
	maps.DeleteFunc(samples, func(_ uint64, sample bpf.KernelSample) bool { return sample.Size == 0 })
	if len(samples) == 0 {
		return
	}
	t.survivors.add(samples, kernel.Now())
	t.checkSamples(0)
	// The delays vary, as checks in step with the job would always find the same bytes.
	for i := range time.Duration(minChecks) {
		t.process.Tasks.DoAfter(i*checkSpacing+rand.N(checkSpacing), func() { t.readSamples(0) })
	}
}

func (t *Tracker) unlink() {
	t.wanted, t.hasSamples = false, true
	t.sampler.stop()
	t.links.Unlink(nil, heapProbes)
}

// CheckSamples looks at the blocks that were live as their bursts ended, and records the ones that have survived for some time.
func (t *Tracker) CheckSamples(survivedFor time.Duration) {
	now := kernel.Now()
	t.checkSamples(now - min(uint64(survivedFor), now))
}

func (t *Tracker) checkSamples(survivedSince uint64) {
	if tasks := t.process.Tasks; !tasks.Blocked() {
		tasks.Do(0, func() { t.readSamples(survivedSince) })
	}
}

// readSamples runs as a task of the process.
func (t *Tracker) readSamples(survivedSince uint64) {
	if len(t.survivors) == 0 {
		return
	}
	pid, sizes := t.process.PID, t.survivors.sizes()
	hashes, err := stall.Wait(t.process.Tasks, func() (map[uint64]uint64, error) {
		memory, err := proc.Of(pid).OpenMemory()
		if err != nil {
			return nil, err
		}
		defer memory.Close()
		return fingerprints(memory, sizes), nil
	})
	// Nothing can be read of a process that is exiting, which is no sign that its blocks were freed.
	if err == nil && len(hashes) > 0 {
		t.report(t.survivors.check(hashes, survivedSince, t.process.Stacks.Lookup))
	}
}

func (t *Tracker) report(changes []record.Change) {
	if len(changes) == 0 {
		return
	}
	state, running := t.process.State()
	if !running {
		return
	}
	now := alloctable.Moment{Time: kernel.Now(), Interval: state.Interval}
	for _, change := range changes {
		t.process.Intervals.AddEntry(alloctable.Entry{Moment: now, Change: change})
	}
}

// CloseWindow removes the probes and forgets the samples.
func (t *Tracker) CloseWindow() {
	if t.wanted {
		t.unlink()
	}
	if t.hasSamples {
		t.hasSamples = false
		t.sampler.forgetSamples()
		clear(t.survivors)
	}
}

// ClearInherited rids a process that was forked during its parent's window of that window's breakpoints.
func (t *Tracker) ClearInherited() { t.process.Probes.ClearInherited(heapProbes) }

// HasOwnAllocator reports whether the process has loaded a malloc other than glibc's.
func (t *Tracker) HasOwnAllocator() bool {
	return slices.ContainsFunc(t.process.Probes.Libraries, func(lib *probe.Library) bool {
		return lib.Has(bpf.KernelHookHOOK_FREE) && lib.Role() != probe.Glibc
	})
}
