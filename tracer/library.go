package tracer

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/elfprobe"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/python"
)

// A target is a function worth probing.
type target struct {
	// symbol is a name, or a prefix and *.
	symbol string
	hook   bpf.KernelHook
	// args is the number of arguments that the hook reads.
	args int
}

// torch's functions may throw, so none of them may get a return probe.
var targets = []target{
	{"_ZN3c1027reportMemoryUsageToProfilerE*", bpf.KernelHookHOOK_CUDA_USAGE, 5},
	// Frees come first, so that no block is seen to be born and not to die.
	{"_ZN3c1025ProfiledCPUMemoryReporter6DeleteEPv", bpf.KernelHookHOOK_CPU_DELETE, 2},
	{"_ZN3c1025ProfiledCPUMemoryReporter3NewEPvm", bpf.KernelHookHOOK_CPU_NEW, 3},
	// Optimizers and data loaders call this even when they allocate nothing.
	{"_ZN5torch8autograd8profiler25record_function_enter_new*", bpf.KernelHookHOOK_MARKER, 0},
	{"_ZN5torch8autograd6Engine7executeE*", bpf.KernelHookHOOK_BACKWARD, 0},
	{"cudaFree", bpf.KernelHookHOOK_DEVICE_FREE, 1},
	{"cuMemFree_v2", bpf.KernelHookHOOK_DEVICE_FREE, 1},
	{"cudaMalloc", bpf.KernelHookHOOK_DEVICE_ALLOC, 2},
	{"cuMemAlloc_v2", bpf.KernelHookHOOK_DEVICE_ALLOC, 2},
}

// torchCUDA has no probes of its own, but shows that CUDA tensors are to be expected.
const torchCUDA = "libc10_cuda"

func hasTorchCUDA(libs []*library) bool {
	return slices.ContainsFunc(libs, func(lib *library) bool { return strings.HasPrefix(lib.name, torchCUDA) })
}

// interesting reports whether a library may hold targets or an interpreter.
// Wheels put a hash after the name, and drivers their version.
func interesting(name string) bool {
	stem := name[:strings.IndexAny(name+".", ".-")]
	return strings.HasPrefix(stem, "libpython") ||
		slices.Contains([]string{"libc10", torchCUDA, "libtorch_cpu", "libcuda", "libcudart"}, stem)
}

type fileID struct{ device, inode uint64 }

// A library is an executable or shared library that some traced process has mapped.
type library struct {
	id   fileID
	name string
	// file keeps it at hand, wherever it is mounted and even if it is deleted.
	file   *os.File
	probes []probe
	python *python.Interpreter
	// pythonErr says why an interpreter is not supported.
	pythonErr error
}

// A probe is a target, found in a library.
type probe struct {
	hook bpf.KernelHook
	// start is the function's offset in the file.
	start uint64
	elfprobe.Placement
}

// path names the library to the kernel.
func (l *library) path() string {
	return fmt.Sprintf("/proc/self/fd/%d", l.file.Fd())
}

func (l *library) has(hook bpf.KernelHook) bool {
	return slices.ContainsFunc(l.probes, func(p probe) bool { return p.hook == hook })
}

// libraries caches what has been read of each file.
type libraries map[fileID]*library

// mappedBy returns the interesting files that a process has mapped. The error
// tells of those that could not be read.
func (ls libraries) mappedBy(pid int) ([]*library, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return nil, err
	}
	mappings, err := proc.ProcMaps()
	if err != nil {
		return nil, err
	}
	executable, _ := proc.Executable() // A process that has none has no mappings either.

	var found []*library
	var errs []error
	for _, m := range mappings {
		name := path.Base(m.Pathname)
		if !m.Perms.Execute || m.Inode == 0 || m.Pathname != executable && !interesting(name) {
			continue
		}
		id := fileID{m.Dev, m.Inode}
		lib := ls[id]
		if lib == nil {
			if lib, err = readLibrary(pid, m); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
				continue
			}
			if lib.probes == nil && lib.python == nil && lib.pythonErr == nil && !interesting(name) {
				// One of the many programs that a job's scripts run.
				errs = append(errs, lib.file.Close())
				continue
			}
			lib.id, lib.name, ls[id] = id, name, lib
		}
		if !slices.Contains(found, lib) {
			found = append(found, lib)
		}
	}
	return found, errors.Join(errs...)
}

func readLibrary(pid int, m *procfs.ProcMap) (*library, error) {
	// This opens the very file that is mapped, and so never a path that the job chose.
	mapped := fmt.Sprintf("/proc/%d/map_files/%x-%x", pid, m.StartAddr, m.EndAddr)
	if info, err := os.Stat(mapped); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	file, err := os.OpenFile(mapped, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	lib := &library{file: file}
	elf, err := elfprobe.Open(lib.path())
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	defer elf.Close()

	for _, t := range targets {
		if symbol, ok := elf.Match(t.symbol); ok {
			lib.probes = append(lib.probes, probe{t.hook, symbol.Offset, elf.Place(symbol, t.args)})
		}
	}
	if lib.python, err = python.Identify(elf); !errors.Is(err, python.ErrNotPython) {
		lib.pythonErr = err
	}
	return lib, nil
}

func (ls libraries) close() error {
	var errs []error
	for _, lib := range ls {
		errs = append(errs, lib.file.Close())
	}
	return errors.Join(errs...)
}
