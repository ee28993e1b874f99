package tracer

import (
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// A heapWindow is a time in which malloc and free are probed.
type heapWindow struct {
	links []io.Closer
	// opened is set once there has been any.
	opened bool
}

// ErrNoProbes is returned for a process that is traced without probes, for now.
var ErrNoProbes = errors.New("only the cheap layers of the process are traced")

// WatchHeap probes the malloc family of a process, until UnwatchHeap. Blocks
// are sampled so that each sample stands for at least period bytes.
//
// This slows every malloc and free by a microsecond or two.
func (t *Tracer) WatchHeap(id record.ProcessID, period int64) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	p := t.processes[uint32(id)]
	if p == nil || p.Ending != "" {
		return errors.New("the process has ended")
	}
	if p.light {
		return ErrNoProbes
	}
	t.closeWindow(p)
	if err := t.openWindow(p, period); err != nil {
		t.closeWindow(p)
		if !gone(err) {
			p.note("the heap grows, but who allocates cannot be seen: %v", err)
		}
		return err
	}
	return nil
}

func (t *Tracer) openWindow(p *process, period int64) error {
	if !returnProbesSafe(p.PID) {
		return errors.New(seccompHazard())
	}
	// Probes on an allocator that is not in use cost nothing.
	for _, lib := range p.libraries {
		links, err := t.kernel.probe(lib, lib.heapProbes, p.PID)
		if err != nil {
			return fmt.Errorf("probe %s: %w", lib.name, err)
		}
		p.window.links = append(p.window.links, links...)
	}
	if p.window.links == nil {
		return errors.New("no library of its exports malloc")
	}
	p.window.opened = true
	return t.kernel.HeapWindows.Put(p.id(), bpf.KernelHeapWindow{Period: uint64(period)})
}

// UnwatchHeap removes the probes of WatchHeap. What becomes of the blocks that
// are live is not known from then on.
func (t *Tracer) UnwatchHeap(id record.ProcessID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p := t.processes[uint32(id)]; p != nil {
		t.closeWindow(p)
	}
}

func (t *Tracer) closeWindow(p *process) {
	if p.window.links == nil {
		return
	}
	// Neither can fail but for an entry that is not there.
	_ = t.kernel.HeapWindows.Delete(p.id())
	t.kernel.release(p.window.links...)
	_ = purge[bpf.KernelSample](t.kernel.Samples, func(process uint32) bool { return process == p.id() })
	p.window.links = nil
}

// spareFromWindow rids a child of the breakpoints that it was forked with. Under
// uprobe_multi they stay until some link on them is closed.
func (t *Tracer) spareFromWindow(child, parent *process) {
	if parent.window.links == nil || !t.kernel.multi || !returnProbesSafe(child.PID) {
		return
	}
	for _, lib := range parent.libraries {
		// The end of the parent's window does the same.
		links, _ := t.kernel.probe(lib, lib.heapProbes, child.PID)
		t.kernel.release(links...)
	}
}

func (p *process) hasOwnAllocator() bool {
	return slices.ContainsFunc(p.libraries, func(lib *library) bool { return lib.heapProbes != nil && lib.role() != glibc })
}
