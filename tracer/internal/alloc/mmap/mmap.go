// Package mmap follows private mappings, and sorts them by who made them: into the layers of
// plain mappings, of malloc's large blocks and of Python's arenas. It needs no uprobe.
package mmap

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/native"
	"github.com/memphase/memphase/tracer/internal/probe"
)

// A Tracker follows the mappings of one process.
type Tracker struct {
	process   *alloc.Process
	framework alloc.Framework
}

// NewTracker returns the tracker of a process.
func NewTracker(p *alloc.Process, framework alloc.Framework) *Tracker { return &Tracker{p, framework} }

// Describe implements [alloc.Tracker].
func (t *Tracker) Describe(d *record.Process) {
	d.Coverage[record.Mmap] = record.Exact
	if t.process.Stacks.Python.Running() {
		d.Coverage[record.Python] = record.Sampled
	}
}

// Handle implements [alloc.Tracker].
func (t *Tracker) Handle(kind bpf.KernelEventKind, event []byte) bool {
	switch kind {
	case bpf.KernelEventKindEVENT_MAP:
		t.onMap(bpf.View[bpf.KernelMemoryEvent](event))
	case bpf.KernelEventKindEVENT_REMAP:
		t.onRemap(bpf.View[bpf.KernelMemoryEvent](event))
	case bpf.KernelEventKindEVENT_UNMAP:
		t.onUnmap(bpf.View[bpf.KernelMemoryEvent](event))
	default:
		return false
	}
	return true
}

func rangeOf(event *bpf.KernelMemoryEvent) alloctable.Range {
	return alloctable.Range{Start: event.Address, Size: event.Size}
}

func isFixed(event *bpf.KernelMemoryEvent) bool { return event.Flags&unix.MAP_FIXED != 0 }

func (t *Tracker) onMap(event *bpf.KernelMemoryEvent) {
	p, stack := t.process, event.Header.Stack
	role, address := t.caller(event)
	use := useOf(event, role, p.Python)
	if use == alloctable.PythonArena && event.Size == pythonChunk {
		p.Stacks.Python.SkipChunks(address)
	}
	// In a pause, no probe will claim the block for its tensor.
	if use == alloctable.MallocBlock && t.framework.Paused() && p.Stacks.Serves(stack) == record.CPUTensor {
		use = alloctable.Tensor
		t.framework.AddMapping(&event.Header, rangeOf(event))
	}
	// PyTorch may have an allocator built in, whose mappings hold tensors that are counted already.
	if use == alloctable.Plain && p.Stacks.Serves(stack) == record.CPUTensor {
		use = alloctable.AllocatorPool
	}
	p.Table.Map(rangeOf(event), isFixed(event), use, p.Stacks.Lookup(stack))
}

func (t *Tracker) onRemap(event *bpf.KernelMemoryEvent) {
	p, use := t.process, alloctable.Plain
	if role, _ := t.caller(event); role == probe.Glibc {
		use = alloctable.MallocBlock
	}
	from := alloctable.Range{Start: event.OldAddress, Size: event.OldSize}
	p.Table.Remap(from, rangeOf(event), isFixed(event), use, p.Stacks.Lookup(event.Header.Stack))
}

func (t *Tracker) onUnmap(event *bpf.KernelMemoryEvent) {
	table, h := t.process.Table, &event.Header
	table.At(alloctable.Moment{Time: h.Time, Interval: h.Interval, Collected: event.Collected})
	table.Unmap(rangeOf(event))
}

// caller returns the role and address of the code that wanted a system call.
func (t *Tracker) caller(event *bpf.KernelMemoryEvent) (probe.Role, uint64) {
	role, address := t.nearestCaller(event)
	if role == probe.Wrapper {
		return t.process.Stacks.BehindWrapper(event.Header.Stack)
	}
	return role, address
}

// nearestCaller needs no stack. glibc does not count if it has only wrapped the call.
func (t *Tracker) nearestCaller(event *bpf.KernelMemoryEvent) (probe.Role, uint64) {
	stacks := t.process.Stacks
	if role, _ := stacks.RoleAt(event.Callers[0]); role != probe.Glibc {
		return role, event.Callers[0]
	}
	// The wrapper may have pushed some registers on top of its return address.
	for _, word := range event.Callers[1:] {
		word = native.CodeAddress(word)
		if role, ok := stacks.RoleAt(word); ok {
			return role, word
		}
	}
	return probe.AnyCode, 0
}

// pythonChunk is the size of the chunks of CPython's stack of frames.
var pythonChunk = max(16<<10, uint64(kernel.PageSize))

// pythonArena returns the size of the arenas of a version of CPython.
func pythonArena(version string) uint64 {
	if strings.HasPrefix(version, "3.9") {
		return 256 << 10
	}
	return 1 << 20
}

// useOf says what a new mapping is for, given the role of the code that wanted it and the process's version of Python.
func useOf(event *bpf.KernelMemoryEvent, caller probe.Role, python string) alloctable.Use {
	private := event.Flags&unix.MAP_SHARED == 0
	switch {
	case event.Flags&unix.MAP_ANONYMOUS == 0:
		return alloctable.Other
	case event.Flags&unix.MAP_STACK != 0:
		return alloctable.ThreadStack
	case caller == probe.Loader:
		return alloctable.Variables
	case caller == probe.Malloc:
		return alloctable.AllocatorPool
	case caller == probe.Glibc && event.Protection == unix.PROT_NONE:
		return alloctable.Other
	case caller == probe.Glibc:
		return alloctable.MallocBlock
	case event.InDriver || event.Protection == unix.PROT_NONE:
		return alloctable.Reservation
	case caller == probe.Interpreter && private && (event.Size == pythonArena(python) || event.Size == pythonChunk):
		return alloctable.PythonArena
	default:
		return alloctable.Plain
	}
}
