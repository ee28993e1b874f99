package stack

import (
	"log/slog"
	"os"

	"github.com/cilium/ebpf"

	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/notebook"
	"github.com/memphase/memphase/tracer/internal/objects"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/python"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// NativeInstead ends a sentence on why a process has no Python frames.
const NativeInstead = "so its stacks are native"

// Python is what is known of the interpreter of one process, if it has any. The rules of [Table] hold for its methods.
type Python struct {
	kernel    *kernel.Kernel
	process   *tracee.Process
	interner  interner
	dropStack func(hash uint64)

	// interpreter is nil until one is found, and after it has been given up on.
	interpreter  *python.Interpreter
	library      *probe.Library
	programInode uint64
	// chunkCaller is the code that maps the chunks of the data stack. knowsChunks is set once the kernel has been told of it.
	chunkCaller uint64
	knowsChunks bool
	// collector is nil until it has been found.
	collector *objects.Collector
	evidence  layoutEvidence

	// cells is opened for the first code of a notebook's.
	cells *notebook.Reader
	// memory is opened for the first code object.
	memory *os.File
	// code is by address. inheritedCode counts the entries that came from the parent, and so are not in the kernel's table.
	code          map[uint64]*code
	inheritedCode int
	// forksCode has what the process's forks have read, and siblingsCode is its parent's forksCode. Either may be nil.
	forksCode, siblingsCode map[uint64]*code
}

// Running reports whether the process has an interpreter whose frames can be read.
func (py *Python) Running() bool { return py.interpreter != nil }

// evaluates reports whether a native frame is a call of the interpreter's [python.Interpreter.Evaluator].
func (py *Python) evaluates(f nativeFrame) bool {
	return py.interpreter != nil && f.role == probe.Interpreter && f.offset-py.interpreter.Evaluator.Offset < py.interpreter.Evaluator.Size
}

// Adopt takes the interpreter of a library that the process has loaded, if that is its first.
func (py *Python) Adopt(lib *probe.Library) {
	p := py.process
	if lib.Python != nil && p.Python == "" {
		py.interpreter, p.Python = lib.Python, lib.Python.Version
		py.library = lib
		slog.Debug("Python found", "pid", p.PID, "version", p.Python, "library", lib.Name)
		if err := py.kernel.Interpreters.Put(p.Key(), py.layout()); err != nil {
			p.Note("no Python stacks: %v", err)
		}
		py.evidence.since = kernel.Now()
	}
	if lib.PythonErr != nil {
		p.Note("%v, %s", lib.PythonErr, NativeInstead)
	}
}

// inherit gives a fork its parent's collector, and the code that its parent has never freed.
func (py *Python) inherit(parent *Python) {
	py.collector, py.programInode = parent.collector, parent.programInode
	if parent.forksCode == nil {
		parent.forksCode = make(map[uint64]*code)
	}
	py.siblingsCode = parent.forksCode
	for address, c := range parent.code {
		if c.generation == 0 {
			py.code[address] = c
		}
	}
	py.inheritedCode = len(py.code)
}

// Collector returns the garbage collector, or nil if that has not been found.
func (py *Python) Collector() *objects.Collector { return py.collector }

// SetCollector notes where the garbage collector is, and tells the kernel side.
func (py *Python) SetCollector(collector *objects.Collector) {
	py.collector = collector
	py.updateLayout()
}

// SkipChunks spares the kernel the stacks of further mappings from the call that maps the chunks of the data stack.
func (py *Python) SkipChunks(caller uint64) {
	if py.interpreter == nil || py.knowsChunks {
		return
	}
	py.chunkCaller = caller
	py.knowsChunks = py.updateLayout()
}

// updateLayout tells the kernel what has been learnt of the interpreter, and reports whether it could.
func (py *Python) updateLayout() bool {
	return py.interpreter != nil && py.kernel.Interpreters.Update(py.process.Key(), py.layout(), ebpf.UpdateExist) == nil
}

func (py *Python) layout() bpf.KernelPythonLayout {
	layout := py.interpreter.Layout
	layout.Program, layout.ChunkCaller = py.programInode, py.chunkCaller
	if py.collector != nil {
		layout.Collecting = py.collector.Collecting()
	}
	return layout
}

// CloseMemory closes the file through which code objects are read.
func (py *Python) CloseMemory() {
	if py.memory != nil {
		_ = py.memory.Close() // It was only read.
		py.memory = nil
	}
	if py.cells != nil {
		py.cells.Close()
		py.cells = nil
	}
}

// Check gives up on the process's Python stacks if they make no sense. now is on the kernel's clock.
func (py *Python) Check(now uint64) {
	p := py.process
	if py.interpreter == nil || py.evidence.sound > 0 || p.Tasks.Blocked() || tracee.Exiting(p.PID) {
		return
	}
	switch {
	case py.evidence.isUnsound():
		p.Note("this Python %s is not laid out as other builds are, %s", p.Python, NativeInstead)
	case py.evidence.isBlind(now, p.Late):
		p.Note("the frames of this Python %s cannot be found, as with a C library other than glibc, %s", p.Python, NativeInstead)
	default:
		return
	}
	py.interpreter = nil
	_ = py.kernel.Interpreters.Delete(p.Key()) // It may never have been made.
}
