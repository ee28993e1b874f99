package stack

import (
	"errors"
	"log/slog"
	"slices"
	"strings"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/notebook"
	"github.com/memphase/memphase/tracer/internal/python"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A code is the latest code object that was read at some address.
type code struct {
	*python.Code
	function    *record.Function
	fingerprint uint64
	generation  uint32
	// stacks holds the hashes of the stacks that it is in, if its address has been reused before.
	stacks []uint64
}

// A hostedFrame is a frame of Python's, or a range.
type hostedFrame struct {
	record.Frame
	// host is set if C called it. It is an address in the native frame that runs it.
	host uint64
}

func unhosted(hosted []hostedFrame) (frames []record.Frame) {
	for _, f := range hosted {
		frames = append(frames, f.Frame)
	}
	return frames
}

// frames reads the names of a stack from the process, at once, while its
// code objects are still there.
func (py *Python) frames(event *bpf.KernelStackEvent) (frames []hostedFrame) {
	const half = len(event.Frames) / 2
	depth, sound := int(event.Depth), true
	raws := event.Frames[:min(depth, len(event.Frames))]
	// The frames of a deeper stack have gone round and round the upper half of the array.
	if oldest := half + depth%half; depth > len(raws) {
		raws = slices.Concat(raws[:half], raws[oldest:], raws[half:oldest])
	}
	for i, raw := range raws {
		if i == half && depth > len(raws) {
			frames = append(frames, hostedFrame{Frame: py.interner.placeholder(record.OmittedFrames)})
		}
		c, err := py.codeOf(raw)
		switch {
		case c == nil || !c.Holds(raw.Instruction):
			sound = sound && (errors.Is(err, errNoProcess) || errors.Is(err, errFreed) || errors.Is(err, stall.ErrStuck))
			frames = append(frames, hostedFrame{py.interner.placeholder(record.UnknownFunction), raw.Host})
			continue
		case !c.Hidden:
			line, position := c.Locate(raw.Instruction)
			frames = append(frames, hostedFrame{record.Frame{Function: c.function, Line: line, Position: position}, raw.Host})
		case raw.Host != 0 && len(frames) > 0:
			frames[len(frames)-1].host = raw.Host
		}
		if c.generation > 0 {
			c.stacks = append(c.stacks, event.Hash)
		}
	}
	if depth > 0 && !py.process.Tasks.Stuck() {
		py.evidence.add(sound)
	}
	return frames
}

var (
	errNoProcess = errors.New("the process has ended")
	errFreed     = errors.New("the code object has been freed")
)

// codeOf returns the code object of a frame, which it reads from the process unless it is known.
func (py *Python) codeOf(raw bpf.KernelFrame) (*code, error) {
	old := py.code[raw.Code]
	if old != nil && old.fingerprint == raw.Fingerprint && old.generation == raw.Generation {
		return old, nil
	}
	if old != nil {
		// A job that compiles code in every step would fill the kernel's table.
		for _, hash := range old.stacks {
			py.dropStack(hash)
		}
		old.stacks = nil
	}

	if py.interpreter == nil {
		return nil, python.ErrNotPython
	}
	if c := py.siblingsCode[raw.Code]; c != nil && c.fingerprint == raw.Fingerprint && raw.Generation == 0 {
		py.code[raw.Code] = c
		return c, nil
	}
	read, err := py.readCode(raw.Code, raw.Fingerprint)
	if errors.Is(err, errNoProcess) || errors.Is(err, stall.ErrStuck) {
		return nil, err
	}
	if err != nil && old != nil && old.generation == raw.Generation && py.interpreter != nil && py.interpreter.Dealloc.Offset != 0 {
		// The kernel cannot read a page that is being moved, which spoils the fingerprint.
		if _, err := py.readCode(raw.Code, old.fingerprint); err == nil {
			return old, nil
		}
	}
	var generation uint32
	if py.kernel.Generations.Lookup(bpf.KernelBlockKey{Address: raw.Code, Process: py.process.Key()}, &generation) == nil && generation != raw.Generation {
		return nil, errFreed
	}
	if err != nil && py.evidence.sound == 0 && tracee.Exiting(py.process.PID) {
		return nil, errNoProcess
	}
	if err != nil {
		return nil, err
	}
	isCell := notebook.IsCellFile(read.Function.File)
	if isCell {
		read.Function.File = py.cellName(read.Function.File)
	}
	firstLine, _ := read.Locate(0)
	c := &code{Code: read, function: py.interner.function(read.Function, firstLine), fingerprint: raw.Fingerprint, generation: raw.Generation}
	py.code[raw.Code] = c
	if !isCell {
		py.shareWithSiblings(raw.Code, c)
	}
	return c, nil
}

// shareWithSiblings spares the workers of each epoch the reading of the code that only workers run. Only a function of
// a file is known well enough by its fingerprint: other code is made again and again, at the same addresses.
func (py *Python) shareWithSiblings(address uint64, c *code) {
	const most = 4096
	isOfFile := !strings.HasPrefix(c.Function.File, "<") && c.Function.Name != "<module>"
	if py.siblingsCode != nil && len(py.siblingsCode) < most && isOfFile && c.generation == 0 {
		py.siblingsCode[address] = c
	}
}

// cellName returns what a notebook calls the cell whose code has a file name, or else the file name.
func (py *Python) cellName(file string) string {
	if py.cells == nil {
		py.cells = notebook.NewReader(py.process.PID, py.library)
	}
	cells := py.cells
	number, err := stall.Wait(py.process.Tasks, func() (int, error) { return cells.NumberOf(file) })
	if number == 0 {
		slog.Debug("a cell has no number", "pid", py.process.PID, "file", file, "error", err)
		return file
	}
	return record.CellName(number)
}

func (py *Python) readCode(address, fingerprint uint64) (*python.Code, error) {
	if py.memory == nil {
		memory, err := proc.Of(py.process.PID).OpenMemory()
		if err != nil {
			return nil, errNoProcess
		}
		py.memory = memory
	}
	interpreter, memory := py.interpreter, py.memory
	return stall.Wait(py.process.Tasks, func() (*python.Code, error) { return interpreter.ReadCode(memory, address, fingerprint) })
}
