// Package stack turns the stacks that the kernel sends into named frames: Python's, native ones, and
// the ranges that are open. A [Table] has the stacks of one process, by the kernel's ids.
package stack

import (
	"iter"
	"path"
	"slices"

	"github.com/memphase/memphase/internal/elfprobe"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/probe"
)

// Symbols are the functions that are probed for the sake of stacks.
var Symbols = probe.Symbols{
	// PyTorch has a copy of NVTX of its own.
	Libraries: []string{"libnvToolsExt", "libnvtx3interop", "libtorch_python"},
	Targets: []probe.Target{
		{Symbol: "nvtxRangePop", LocalTo: "libtorch_python", Hook: bpf.KernelHookHOOK_NVTX_POP, Resource: nvtxRanges, Ends: true},
		{
			Symbol: "nvtxRangePushA", LocalTo: "libtorch_python", Hook: bpf.KernelHookHOOK_NVTX_PUSH,
			Signature: elfprobe.Signature{Args: probe.Args{8}}, Resource: nvtxRanges, Begins: true,
		},
		{Title: "CPython's code_dealloc", Hook: bpf.KernelHookHOOK_CODE_FREE, Signature: elfprobe.Signature{Args: probe.Args{8}, Hidden: true}},
		// The start of a Go function calls the runtime if the stack has to grow.
		{Title: "the function of the steps", Hook: bpf.KernelHookHOOK_STEP, Signature: elfprobe.Signature{Passive: true, Hidden: true}},
	},
}

var nvtxRanges = new(probe.Resource)

// A TensorLibrary holds the allocator of a layer of tensors. An allocation with a frame in the library serves that layer.
type TensorLibrary struct {
	Stem  string
	Layer record.Layer
}

// A Store has what the stacks of all processes share. Its methods need the lock of the event loop.
type Store struct {
	// Modules needs no lock.
	Modules *Modules

	kernel          *kernel.Kernel
	tensorLibraries []TensorLibrary
	interner        interner
	// unsymbolized holds the native stacks that no update has had yet.
	unsymbolized map[*record.Stack]*unsymbolized
}

// NewStore returns an empty store. If a stack has frames in several of the libraries, the first counts.
func NewStore(k *kernel.Kernel, tensorLibraries []TensorLibrary) *Store {
	return &Store{
		Modules: newModules(), kernel: k, tensorLibraries: tensorLibraries,
		interner: newInterner(), unsymbolized: make(map[*record.Stack]*unsymbolized),
	}
}

// Tidy lets go of the stacks that nothing refers to, and of debug information that has not been needed lately.
func (s *Store) Tidy() {
	s.interner.prune()
	go s.Modules.Shed()
}

// layerServed returns the layer of tensors whose allocator is among some frames, if any is.
func (s *Store) layerServed(natives []nativeFrame) record.Layer {
	for _, lib := range s.tensorLibraries {
		if slices.ContainsFunc(natives, func(f nativeFrame) bool { return f.module != nil && probe.Stem(path.Base(f.module.Path())) == lib.Stem }) {
			return lib.Layer
		}
	}
	return ""
}

// takeUnsymbolized returns the stacks in an update that need names, unless an earlier update had them.
func (s *Store) takeUnsymbolized(update *record.Update) (taken []*unsymbolized) {
	for stack := range stacksIn(update) {
		if u := s.unsymbolized[stack]; u != nil {
			taken = append(taken, u)
			delete(s.unsymbolized, stack)
		}
	}
	return taken
}

// stacksIn yields the stacks in an update that can have native frames.
func stacksIn(update *record.Update) iter.Seq[*record.Stack] {
	var stacks []*record.Stack
	for _, interval := range update.Intervals {
		for _, change := range interval.Changes {
			stacks = append(stacks, change.Stack)
		}
	}
	for _, file := range update.SharedFiles {
		stacks = append(stacks, file.Stack)
	}
	for _, snapshot := range update.Snapshots {
		stacks = append(stacks, snapshot.Stack)
		for _, stock := range snapshot.ByOrigin {
			stacks = append(stacks, stock.Stack)
		}
	}
	for _, m := range update.Maps {
		for b := range m.AllocatedBlocks {
			stacks = append(stacks, b.Stack)
		}
	}
	for _, search := range update.Searches {
		for _, holding := range search.Holdings {
			for _, share := range holding.Shares {
				stacks = append(stacks, share.Stack)
			}
		}
	}
	return slices.Values(stacks)
}
