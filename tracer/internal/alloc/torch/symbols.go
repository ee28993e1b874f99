package torch

import (
	"slices"
	"strings"

	"github.com/memphase/memphase/internal/elfprobe"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/caching"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/stack"
)

const (
	coreLibrary = "libc10"
	// cudaLibrary has no hot probes of its own, but shows that CUDA tensors are to be expected.
	cudaLibrary = "libc10_cuda"
	// rocmLibrary takes its place in a build for ROCm, whose tensors PyTorch calls CUDA's too.
	rocmLibrary = "libc10_hip"
)

// Symbols are the functions of PyTorch that are probed.
var Symbols = probe.Symbols{Libraries: []string{coreLibrary, cudaLibrary, rocmLibrary, "libtorch_cpu"}, Variables: []string{caching.Symbol}, Targets: targets}

// TensorLibraries hold PyTorch's allocators. The CPU's comes last, as the stacks of the others pass through it too.
var TensorLibraries = []stack.TensorLibrary{
	{Stem: cudaLibrary, Layer: record.CUDATensor}, {Stem: rocmLibrary, Layer: record.CUDATensor}, {Stem: coreLibrary, Layer: record.CPUTensor},
}

var (
	cpuProbes  = &probe.Group{Name: "CPU tensors", Duty: probe.Budgeted, Category: bpf.KernelCostCOST_TENSORS}
	cudaProbes = &probe.Group{Name: "CUDA tensors", Duty: probe.Budgeted, Category: bpf.KernelCostCOST_TENSORS}

	cpuTensors   = &probe.Resource{Layer: record.CPUTensor, Group: cpuProbes}
	cudaTensors  = &probe.Resource{Layer: record.CUDATensor, Group: cudaProbes}
	recordRanges = new(probe.Resource)
	privatePools = new(probe.Resource)
)

const (
	nativeAllocator = "_ZN3c104cuda20CUDACachingAllocator6Native22NativeCachingAllocator"
	profiler        = "_ZN5torch8autograd8profiler"
)

// reports is the signature of a function that only tells of what its caller has done.
func reports(a probe.Args) elfprobe.Signature { return elfprobe.Signature{Args: a, Passive: true} }

// torch's functions may throw, so none of them may have its result probed. A build may lack any of them.
var targets = []probe.Target{
	{
		Symbol: "_ZN3c1027reportMemoryUsageToProfilerE*", Title: "c10::reportMemoryUsageToProfiler", Hook: bpf.KernelHookHOOK_CUDA_USAGE,
		Signature: reports(probe.Args{8, 8, 8, 8, 2}), Resource: cudaTensors, Essential: true,
	},
	{
		Symbol: "_ZN3c1027reportOutOfMemoryToProfilerE*", Title: "c10::reportOutOfMemoryToProfiler", Hook: bpf.KernelHookHOOK_CUDA_FAILURE,
		Signature: reports(probe.Args{8, 8, 8, 2}),
	},
	// Frees come first, so that no block is seen to be born and not to die.
	{
		Symbol: "_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv", Title: "c10::ProfiledCPUMemoryReporter::Delete", Hook: bpf.KernelHookHOOK_CPU_DELETE,
		Signature: reports(probe.Args{0, 8}), Resource: cpuTensors, Ends: true, Essential: true,
	},
	{
		Symbol: "_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm", Title: "c10::ProfiledCPUMemoryReporter::New", Hook: bpf.KernelHookHOOK_CPU_NEW,
		Signature: reports(probe.Args{0, 8, 8}), Resource: cpuTensors, Begins: true, Essential: true,
	},
	{
		Symbol: profiler + "L24record_function_exit_new", Title: "record_function's exit", LocalTo: "libtorch_cpu",
		Hook: bpf.KernelHookHOOK_RECORD_EXIT, Resource: recordRanges, Ends: true,
	},
	{
		Symbol: profiler + "25record_function_enter_new*", Title: "record_function", Hook: bpf.KernelHookHOOK_RECORD_ENTER,
		Signature: elfprobe.Signature{Args: probe.Args{8, 8}}, Resource: recordRanges, Begins: true,
	},
	// In a stripped build it still shows optimizers and loaders that allocate nothing. With
	// the same signature it has the same place, and so gives way to the target above.
	{Symbol: profiler + "25record_function_enter_new*", Title: "record_function", Hook: bpf.KernelHookHOOK_MARKER, Signature: elfprobe.Signature{Args: probe.Args{8, 8}}},
	{Symbol: "_ZN5torch8autograd6Engine7executeE*", Title: "autograd's Engine::execute", Hook: bpf.KernelHookHOOK_BACKWARD},
	{
		Symbol: nativeAllocator + "17endAllocateToPoolE", Title: "PyTorch's endAllocateToPool", LocalTo: cudaLibrary,
		Hook: bpf.KernelHookHOOK_POOL_END, Resource: privatePools, Ends: true,
	},
	{
		Symbol: nativeAllocator + "19beginAllocateToPoolE", Title: "PyTorch's beginAllocateToPool", LocalTo: cudaLibrary,
		Hook: bpf.KernelHookHOOK_POOL_BEGIN, Resource: privatePools, Begins: true,
	},
	{
		Symbol: nativeAllocator + "14resetPeakStatsE", Title: "PyTorch's resetPeakStats", LocalTo: cudaLibrary,
		Hook: bpf.KernelHookHOOK_PEAK_RESET, Signature: elfprobe.Signature{Args: probe.Args{0, 1}},
	},
}

// HasCUDA reports whether some libraries are of a build of PyTorch for CUDA.
func HasCUDA(libs []*probe.Library) bool {
	return slices.ContainsFunc(libs, func(lib *probe.Library) bool { return strings.HasPrefix(lib.Name, cudaLibrary) })
}

// HasROCm reports whether some libraries are of a build of PyTorch for ROCm.
func HasROCm(libs []*probe.Library) bool {
	return slices.ContainsFunc(libs, func(lib *probe.Library) bool { return probe.Stem(lib.Name) == rocmLibrary })
}

// FindAllocator returns the library that has the CUDA allocator of a process that is not traced, or nil.
func FindAllocator(catalog *probe.Catalog, pid int) (*probe.Library, error) {
	return catalog.FindVariable(pid, cudaLibrary, caching.Symbol)
}

// Unprobable tells the user what it means if [Lacks] is true.
const Unprobable = "this build of PyTorch lacks the functions that report its tensors, which count as the memory beneath them"

// Lacks reports whether PyTorch is among some libraries, and has tensors of a layer that cannot be probed.
func Lacks(libs []*probe.Library, layer record.Layer) bool {
	hook := bpf.KernelHookHOOK_CPU_NEW
	if layer == record.CUDATensor {
		if !HasCUDA(libs) && !HasROCm(libs) {
			return false
		}
		hook = bpf.KernelHookHOOK_CUDA_USAGE
	}
	return slices.ContainsFunc(libs, func(lib *probe.Library) bool { return probe.Stem(lib.Name) == coreLibrary }) &&
		!slices.ContainsFunc(libs, func(lib *probe.Library) bool { return lib.Has(hook) })
}
