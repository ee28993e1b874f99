package tracer

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc/torch"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/cgroup"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/nvml"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/stack"
)

// A Verdict says whether something can be done.
type Verdict string

// The verdicts.
const (
	Works Verdict = "ok"
	// Lacking is something that memphase runs without.
	Lacking Verdict = "no"
	// Partial is a [record.Blindspot], which the user must hear of first.
	Partial Verdict = "PART"
	// Broken keeps memphase from running at all.
	Broken Verdict = "FAIL"
)

// A Check is one thing that tracing depends on.
type Check struct {
	Subject string
	Verdict Verdict
	// Detail says what was found, and how to mend what was not.
	Detail string
}

func check(subject string, err error, detail string) Check {
	if err != nil {
		return Check{subject, Broken, err.Error()}
	}
	return Check{subject, Works, detail}
}

// ErrNeedsSudo is in each error that sudo would cure.
var ErrNeedsSudo = kernel.ErrNeedsSudo

// Privileged reports whether this process has the capabilities that tracing needs.
func Privileged() bool { return kernel.CheckPrivileges() == nil }

// CheckSystem says what this kernel and these privileges allow. Given both, it
// loads the programs to be sure.
func CheckSystem() []Check {
	privileges, support := kernel.CheckPrivileges(), kernel.CheckSupport()
	checks := []Check{
		check("privileges", privileges, "enough to trace"),
		check("kernel", support, kernel.Release()+", with BTF and uprobes"),
		checkNVML(),
	}
	if privileges != nil || support != nil {
		return checks
	}
	k, err := loadKernel(Options{})
	if err != nil {
		return append(checks, check("programs", err, ""))
	}
	kind := "perf uprobes; kernel 6.10 or later would attach and detach faster"
	if k.Multi {
		kind = "uprobe_multi"
	}
	return append(checks, check("programs", k.Close(), "loaded, and attached with "+kind))
}

func checkNVML() Check {
	const subject = "nvml"
	library, err := nvml.Open()
	var gpus []nvml.GPU
	if err == nil {
		defer library.Close()
		gpus, err = library.Read()
	}
	if err != nil {
		return Check{subject, Lacking, "no totals of the GPUs: " + err.Error()}
	}
	detail := fmt.Sprintf("driver %s, GPUs: %d", library.Driver(), len(gpus))
	if i := slices.IndexFunc(gpus, func(gpu nvml.GPU) bool { return gpu.Note != "" }); i >= 0 {
		detail += "; " + gpus[i].Note
	}
	return Check{subject, Works, detail}
}

// CheckProcess says what can be seen of a process, layer by layer. It attaches nothing.
func CheckProcess(pid int) []Check {
	pid, err := Resolve(pid)
	if err != nil {
		return []Check{check("process", err, "")}
	}
	cache := probe.NewCache(catalog)
	defer cache.Close()
	space, err := cache.MappedBy(pid)
	libs := space.Libraries
	if err != nil && !Privileged() {
		err = fmt.Errorf("its libraries can be read only by root: %w", ErrNeedsSudo)
	}
	refused := isRefusal(pid, err)
	if err != nil && len(libs) == 0 && !refused {
		return []Check{check("process", err, "")}
	}

	memory, memoryErr := proc.Of(pid).OpenMemory()
	if memoryErr != nil {
		return []Check{check("process", memoryErr, "")}
	}
	defer memory.Close()
	plans := libraryPlans(space.Plans(pid, memory))

	noCUDA := "neither libcuda nor libcudart is loaded; they are probed as soon as they are"
	if torch.HasROCm(libs) {
		noCUDA = "ROCm's runtime and driver are not probed"
	}
	driver := plans.check(record.CUDADriver, bpf.KernelHookHOOK_DEVICE_ALLOC, noCUDA)
	tensors := plans.checkTensors(record.CUDATensor, libs, bpf.KernelHookHOOK_CUDA_USAGE)
	if tensors.Verdict == Works && !torch.HasCUDA(libs) && !torch.HasROCm(libs) {
		tensors.Verdict, tensors.Detail = Lacking, "this is a CPU build of PyTorch"
	}
	heap := plans.check(record.Heap, bpf.KernelHookHOOK_MALLOC, "totals only, as no library of its exports malloc")
	stacks := checkPython(libs)
	if refused && !slices.ContainsFunc(libs, func(lib *probe.Library) bool { return lib.Role() == probe.Interpreter }) {
		stacks = Check{stacks.Subject, Lacking, "native, as no library that can be read has a Python"}
	}
	arenas := Check{string(record.Python), Works, "the interpreter's arenas"}
	if !slices.ContainsFunc(libs, func(lib *probe.Library) bool { return lib.Python != nil }) {
		arenas.Verdict = Lacking
	}
	checks := []Check{
		{"process", Works, fmt.Sprintf("pid %d (%s)", pid, Name(pid))},
		stacks,
		tensors,
		{string(record.CUDACache), tensors.Verdict, tensors.Detail},
		driver,
		plans.check(record.Pinned, bpf.KernelHookHOOK_DEVICE_ALLOC, noCUDA),
		plans.checkTensors(record.CPUTensor, libs, bpf.KernelHookHOOK_CPU_NEW),
		heap,
		arenas,
		{string(record.Mmap), Works, "system calls"},
		{string(record.Shm), Works, "system calls"},
		checkCgroup(pid),
	}
	if refused {
		checks = append(checks, Check{string(record.RefusedLibraries), Partial, record.RefusedLibraries.Explain()})
	}
	if torch.HasROCm(libs) {
		checks = append(checks, Check{string(record.BeneathROCm), Partial, record.BeneathROCm.Explain()})
	}
	for _, m := range space.Mappings {
		if isXLAForGPUs(m.Path) {
			checks = append(checks, Check{string(record.InXLAPool), Partial, record.InXLAPool.Explain()})
			break
		}
	}
	if err != nil {
		checks = append(checks, Check{"libraries", Lacking, err.Error()})
	}
	return checks
}

func checkCgroup(pid int) Check {
	const subject = "cgroup"
	group, err := cgroup.Of(pid)
	if err == nil {
		_, err = group.Read()
	}
	if err != nil {
		return Check{subject, Lacking, err.Error()}
	}
	return Check{subject, Works, group.Path}
}

func checkPython(libs []*probe.Library) Check {
	const subject = "stacks"
	for _, lib := range libs {
		if lib.Python != nil {
			return Check{subject, Works, "CPython " + lib.Python.Version + ", and native frames"}
		}
		if lib.PythonErr != nil {
			return Check{subject, Lacking, lib.PythonErr.Error() + ", " + stack.NativeInstead}
		}
	}
	return Check{subject, Works, "native, as this is not a Python program; its children are traced too"}
}

// libraryPlans has the probes that each library of a process would get.
type libraryPlans map[*probe.Library]probe.Plan

func (plans libraryPlans) checkTensors(layer record.Layer, libs []*probe.Library, hook bpf.KernelHook) Check {
	if torch.Lacks(libs, layer) {
		return Check{string(layer), Lacking, torch.Unprobable}
	}
	return plans.check(layer, hook, "PyTorch is not loaded; it is probed as soon as it is")
}

// check judges a layer by the libraries that have a hook.
func (plans libraryPlans) check(layer record.Layer, hook bpf.KernelHook, missing string) Check {
	var names []string
	omitted := make(probe.Omissions)
	for lib, plan := range plans {
		if !lib.Has(hook) {
			continue
		}
		maps.Copy(omitted, plan.Omissions)
		names = append(names, lib.Name+catalog.Remark(plan, hook))
	}
	switch why := omitted.Explain(layer); {
	case names == nil:
		return Check{string(layer), Lacking, missing}
	case layer == record.Heap && omitted.Includes(hook):
		return Check{string(layer), Lacking, "totals only: " + omitted.Explain("")}
	case why != "" && omitted.Coverage(layer) == record.Off:
		return Check{string(layer), Lacking, why}
	case why != "":
		return Check{string(layer), Lacking, "some calls only: " + why}
	}
	return Check{string(layer), Works, strings.Join(slices.Compact(slices.Sorted(slices.Values(names))), " and ")}
}
