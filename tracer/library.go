package tracer

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/memphase/memphase/internal/elfprobe"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/python"
)

// torchCUDA has no probes of its own, but shows that CUDA tensors are to be expected.
const torchCUDA = "libc10_cuda"

func hasTorchCUDA(libs []*library) bool {
	return slices.ContainsFunc(libs, func(lib *library) bool { return strings.HasPrefix(lib.name, torchCUDA) })
}

const unprobableTorch = "this build of PyTorch lacks the functions that report its tensors, which count as the memory beneath them"

// torchLacks reports whether PyTorch is loaded, and has tensors of a layer that cannot be probed.
func torchLacks(libs []*library, layer record.Layer) bool {
	hook := bpf.KernelHookHOOK_CPU_NEW
	if layer == record.CUDATensor {
		if hook = bpf.KernelHookHOOK_CUDA_USAGE; !hasTorchCUDA(libs) {
			return false
		}
	}
	return slices.ContainsFunc(libs, func(lib *library) bool { return stem(lib.name) == "libc10" }) &&
		!slices.ContainsFunc(libs, func(lib *library) bool { return lib.has(hook) })
}

// stem returns a library's name without the hash that wheels put after it, or its version.
func stem(name string) string {
	return name[:strings.IndexAny(name+".", ".-")]
}

// interesting reports whether a library may hold targets or an interpreter.
func interesting(name string) bool {
	return roleOf(name) != anyCode || slices.Contains([]string{"libc10", torchCUDA, "libtorch_cpu", "libtorch_python", "libnvToolsExt", "libnvtx3interop", "libcuda", "libcudart"}, stem(name))
}

type fileID struct{ device, inode uint64 }

// An edition tells apart the contents of a file that is written anew in place.
type edition struct{ size, written int64 }

func editionOf(file *os.File) edition {
	info, err := file.Stat()
	if err != nil {
		return edition{}
	}
	return edition{info.Size(), info.ModTime().UnixNano()}
}

// A library is an executable or shared library that some traced process has mapped.
type library struct {
	id   fileID
	name string
	// file keeps it at hand, wherever it is mounted and even if it is deleted.
	file    *os.File
	edition edition
	// probes stay on, and heapProbes are on only in windows.
	probes, heapProbes []probe
	python             *python.Interpreter
	// pythonErr says why an interpreter is not supported.
	pythonErr error
	// idle is set if no process has been seen with it since the last closeIdle.
	idle bool
}

// A probe is a target, found in a library.
type probe struct {
	// target is an index into targets.
	target int
	elfprobe.Placement
}

func (p probe) hook() bpf.KernelHook { return targets[p.target].hook }

// The probes of one group come and go together.
type probeGroup int

const (
	steadyProbes probeGroup = iota
	cpuTensorProbes
	cudaTensorProbes
)

func (p probe) group() probeGroup {
	switch p.hook() {
	case bpf.KernelHookHOOK_CPU_NEW, bpf.KernelHookHOOK_CPU_DELETE:
		return cpuTensorProbes
	case bpf.KernelHookHOOK_CUDA_USAGE:
		return cudaTensorProbes
	default:
		return steadyProbes
	}
}

// path names the library to the kernel.
func (l *library) path() string {
	return descriptorPath(l.file)
}

func (l *library) has(hook bpf.KernelHook) bool {
	return slices.ContainsFunc(l.probes, func(p probe) bool { return p.hook() == hook })
}

// libraries caches what has been read of each file.
type libraries map[fileID]*library

// mappedBy returns the interesting files that a process has mapped, and shows
// visit every mapping, with its library or nil. The error tells of the files
// that could not be read.
func (ls libraries) mappedBy(pid int, visit func(*procfs.ProcMap, *library)) ([]*library, error) {
	mappings, executable, err := mappingsOf(pid)
	if err != nil {
		return nil, err
	}

	var found []*library
	var errs []error
	for _, m := range mappings {
		name := path.Base(m.Pathname)
		var lib *library
		if m.Perms.Execute && m.Inode != 0 && (m.Pathname == executable || interesting(name)) {
			if lib, err = ls.get(pid, m, name); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
		if lib != nil && !slices.Contains(found, lib) {
			found = append(found, lib)
		}
		visit(m, lib)
	}
	return found, errors.Join(errs...)
}

// get returns nil for a file that turns out to be of no interest.
func (ls libraries) get(pid int, m *procfs.ProcMap, name string) (*library, error) {
	id := fileID{m.Dev, m.Inode}
	if lib := ls[id]; lib != nil {
		if lib.idle = false; lib.edition == editionOf(lib.file) {
			return lib, nil
		}
		// Its probes would now land inside instructions.
		_ = lib.file.Close()
		delete(ls, id)
	}
	lib, err := readLibrary(pid, m, name)
	if err != nil {
		return nil, err
	}
	if lib.probes == nil && lib.heapProbes == nil && lib.python == nil && lib.pythonErr == nil && !interesting(name) {
		// One of the many programs that a job's scripts run.
		return nil, lib.file.Close()
	}
	lib.id, ls[id] = id, lib
	return lib, nil
}

func readLibrary(pid int, m *procfs.ProcMap, name string) (*library, error) {
	file, err := openMapped(pid, rangeOf(m))
	if err != nil {
		return nil, err
	}
	return inspect(file, name)
}

// inspect finds what there is to probe in a file, which it keeps or closes.
func inspect(file *os.File, name string) (*library, error) {
	lib := &library{file: file, edition: editionOf(file), name: name}
	elf, err := elfprobe.Open(lib.path())
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	defer elf.Close()

	for i, t := range targets {
		list := &lib.probes
		if t.hook >= bpf.KernelHookHOOK_MALLOC {
			list = &lib.heapProbes
		}
		// Allocators give one function several names.
		place, ok := t.place(elf, name)
		ok = ok && (t.needs == bpf.KernelHookHOOK_NONE || lib.has(t.needs))
		if ok && !slices.ContainsFunc(*list, func(p probe) bool { return p.Offset == place.Offset }) {
			*list = append(*list, probe{i, place})
		}
	}
	if lib.python, err = python.Identify(elf); !errors.Is(err, python.ErrNotPython) {
		lib.pythonErr = err
	}
	if lib.python != nil && lib.python.Dealloc.Offset != 0 {
		lib.probes = append(lib.probes, probe{targetOf(bpf.KernelHookHOOK_CODE_FREE), elf.Place(lib.python.Dealloc, 1)})
	}
	return lib, nil
}

// closeIdle closes the libraries that are unused for the second time running.
// An open file keeps a deleted container's image on the disk.
func (ls libraries) closeIdle(used map[fileID]bool) {
	for id, lib := range ls {
		if lib.idle && !used[id] {
			_ = lib.file.Close() // It was only read.
			delete(ls, id)
		}
		lib.idle = !used[id]
	}
}

func (ls libraries) close() error {
	var errs []error
	for _, lib := range ls {
		errs = append(errs, lib.file.Close())
	}
	return errors.Join(errs...)
}
