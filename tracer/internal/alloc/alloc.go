// Package alloc has the interface to the families of allocators, each of which is a package below it.
//
// A family names the functions to probe, as [probe.Symbols], and has a [Tracker] for each process, which
// turns the kernel's events into entries of the allocation table. Package tracer lists the families in allocators.go.
package alloc

import (
	"errors"

	"github.com/cilium/ebpf"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/interval"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/stack"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A Process is what a Tracker has to work with.
type Process struct {
	*tracee.Process
	Kernel *kernel.Kernel
	Probes *probe.Set
	Stacks *stack.Table
	// Table takes the allocations that are reported call by call.
	Table     *alloctable.Table
	Intervals *interval.Assembler
	// MapsOften is set if the process was making thousands of mappings a second at the last drain.
	MapsOften bool
}

// State returns what the kernel side has on the process, unless the process has ended.
func (p *Process) State() (state bpf.KernelProcess, ok bool) {
	return state, p.Kernel.Processes.Lookup(uint32(p.PID), &state) == nil && state.Id == p.Key()
}

// Run runs one of the BPF programs that are attached to nothing, on the process.
func (p *Process) Run(program *ebpf.Program, arguments ...uint64) error {
	failed, err := program.Run(&ebpf.RunOptions{Context: append([]uint64{uint64(p.PID), uint64(p.Key())}, arguments...)})
	if err == nil && failed != 0 {
		err = errors.New("the process has ended, or the kernel's buffer is full")
	}
	return err
}

// A Tracker follows one family of allocators in one process. Its methods are called with the lock of the event loop.
type Tracker interface {
	// Handle takes an event if the event is the family's, and reports whether it was. It runs as a task of the process.
	Handle(kind bpf.KernelEventKind, event []byte) bool
	// Describe adds to the description of a process how well the family's layers are seen.
	Describe(d *record.Process)
}

// A Linker is a Tracker with a group of probes that every new library is to get. The probes of [probe.Steady] need none.
type Linker interface {
	// Link attaches the probes that are wanted now. It runs as a task of the process.
	Link(lib *probe.Library) error
}

// A Framework is what the allocators beneath tensors need to know of the Tracker of the tensors.
type Framework interface {
	// Paused reports whether the event being handled was sent while tensors had no probes.
	// The framework then claims none of its memory, and that has to be known by its stack.
	Paused() bool
	// UsesCache reports whether the framework's caching allocator has been seen at work.
	UsesCache() bool
	// AddSegment takes memory of a GPU's that the event being handled has got for the caching allocator, in a pause.
	AddSegment(h *bpf.KernelEventHeader, device int, r alloctable.Range)
	// AddMapping takes a mapping that the event being handled has made for a CPU tensor, in a pause.
	AddMapping(h *bpf.KernelEventHeader, r alloctable.Range)
}
