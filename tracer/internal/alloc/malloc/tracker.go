// Package malloc samples the heap. Its probes are so hot that they are only on in short windows.
package malloc

import (
	"errors"
	"fmt"
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/probe"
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
}

// NewTracker returns the tracker of a process, with no window open.
func NewTracker(p *alloc.Process) *Tracker {
	t := &Tracker{process: p, links: p.Probes, sampler: kernelSampler{p.Kernel, p.Key()}}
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

// OpenWindow starts a new window, in which each sample stands for at least period bytes.
// If the process is slow to answer, it returns first, and Wanted shows later whether it has failed.
func (t *Tracker) OpenWindow(period int64) error {
	p := t.process
	if p.Tasks.Blocked() || p.Tasks.Stuck() {
		return probe.ErrBusy
	}
	t.CloseWindow()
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
	if t.wanted {
		t.wanted, t.hasSamples = false, true
		t.sampler.stop()
		t.links.Unlink(nil, heapProbes)
	}
}

// CloseWindow removes the probes and forgets the samples.
func (t *Tracker) CloseWindow() {
	if t.Suspend(); t.hasSamples {
		t.hasSamples = false
		t.sampler.forgetSamples()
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
