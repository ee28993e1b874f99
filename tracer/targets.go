package tracer

import (
	"slices"

	"github.com/memphase/memphase/internal/elfprobe"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// A target is a function worth probing.
type target struct {
	// symbol is a name, or a prefix and *.
	symbol string
	hook   bpf.KernelHook
	// args is the number of arguments that the hook reads.
	args int
	// localTo, if set, names the library that has the symbol but does not export it.
	localTo string
	// needs, if set, is a hook without which this one is of no use.
	needs bpf.KernelHook
	// effect is what a call into CUDA does to the books.
	effect effect
	// asks is the layer of which its second argument asks for so many bytes, if it does.
	asks record.Layer
}

var targets = slices.Concat(torchTargets, nvtxTargets, unnamedTargets, cudaTargets, heapTargets)

// targetOf returns the index of the first target that has a hook.
func targetOf(hook bpf.KernelHook) int {
	return slices.IndexFunc(targets, func(t target) bool { return t.hook == hook })
}

// PyTorch has a copy of NVTX of its own.
var nvtxTargets = []target{
	{symbol: "nvtxRangePop", hook: bpf.KernelHookHOOK_NVTX_POP, localTo: "libtorch_python"},
	{symbol: "nvtxRangePushA", hook: bpf.KernelHookHOOK_NVTX_PUSH, args: 1, localTo: "libtorch_python", needs: bpf.KernelHookHOOK_NVTX_POP},
}

// These are not found by a symbol.
var unnamedTargets = []target{{hook: bpf.KernelHookHOOK_CODE_FREE}, {hook: bpf.KernelHookHOOK_STEP}}

const (
	nativeAllocator = "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator"
	profiler        = "_ZN5torch8autograd8profiler"
)

// torch's functions may throw, so none of them may get a return probe. A build may lack any of them.
var torchTargets = []target{
	{symbol: "_ZN3c1027reportMemoryUsageToProfilerE*", hook: bpf.KernelHookHOOK_CUDA_USAGE, args: 5},
	{symbol: "_ZN3c1027reportOutOfMemoryToProfilerE*", hook: bpf.KernelHookHOOK_CUDA_FAILURE, args: 4},
	// Frees come first, so that no block is seen to be born and not to die.
	{symbol: "_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv", hook: bpf.KernelHookHOOK_CPU_DELETE, args: 2},
	{symbol: "_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm", hook: bpf.KernelHookHOOK_CPU_NEW, args: 3, needs: bpf.KernelHookHOOK_CPU_DELETE},
	{symbol: profiler + "L24record_function_exit_new", hook: bpf.KernelHookHOOK_RECORD_EXIT, localTo: "libtorch_cpu"},
	{symbol: profiler + "25record_function_enter_new*", hook: bpf.KernelHookHOOK_RECORD_ENTER, args: 2, needs: bpf.KernelHookHOOK_RECORD_EXIT},
	// In a stripped build it still shows optimizers and loaders that allocate nothing.
	{symbol: profiler + "25record_function_enter_new*", hook: bpf.KernelHookHOOK_MARKER},
	{symbol: "_ZN5torch8autograd6Engine7executeE*", hook: bpf.KernelHookHOOK_BACKWARD},
	{symbol: nativeAllocator + "17endAllocateToPoolE", hook: bpf.KernelHookHOOK_POOL_END, localTo: torchCUDA},
	{symbol: nativeAllocator + "19beginAllocateToPoolE", hook: bpf.KernelHookHOOK_POOL_BEGIN, localTo: torchCUDA, needs: bpf.KernelHookHOOK_POOL_END},
}

// operator new is not among these, as it can throw. libstdc++'s calls malloc.
var heapTargets = []target{
	{symbol: "free", hook: bpf.KernelHookHOOK_FREE, args: 1},
	{symbol: "malloc", hook: bpf.KernelHookHOOK_MALLOC, args: 1},
	{symbol: "calloc", hook: bpf.KernelHookHOOK_CALLOC, args: 2},
	{symbol: "realloc", hook: bpf.KernelHookHOOK_REALLOC, args: 2},
	{symbol: "posix_memalign", hook: bpf.KernelHookHOOK_POSIX_MEMALIGN, args: 3},
	{symbol: "aligned_alloc", hook: bpf.KernelHookHOOK_MEMALIGN, args: 2},
	{symbol: "memalign", hook: bpf.KernelHookHOOK_MEMALIGN, args: 2},
	{symbol: "valloc", hook: bpf.KernelHookHOOK_MALLOC, args: 1},
}

// place says where the target is to be probed in a file, if it is there.
func (t target) place(file *elfprobe.File, name string) (elfprobe.Placement, bool) {
	symbol, ok := file.Match(t.symbol)
	if t.localTo != "" && t.localTo == stem(name) {
		symbol, ok = file.FindLocal(t.symbol)
	}
	switch {
	case !ok || t.symbol == "":
		return elfprobe.Placement{}, false
	case t.hook.Returns():
		return file.PlaceWithReturn(symbol, t.args), true
	default:
		return file.Place(symbol, t.args), true
	}
}
