package stack

import (
	"hash/maphash"
	"path"
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/asuser"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/probe"
)

// An unsymbolized stack has native frames with no names yet. To name them can take
// a second, and most stacks never hold memory for long enough to be in a record.
// Until then the stack has only Python's frames.
type unsymbolized struct {
	stack   *record.Stack
	process asuser.Process
	parts   []part
}

// A part is a frame of Python's, or else a native one.
type part struct {
	python record.Frame
	module *Module
	place
}

// nativeStack returns the stack of an event that has native frames as well as some of Python's.
func (t *Table) nativeStack(event *bpf.KernelStackEvent, python []hostedFrame) knownStack {
	var host uint64
	if i := slices.IndexFunc(python, func(f hostedFrame) bool { return f.host != 0 }); i >= 0 {
		host = python[i].host
	}
	natives := t.unwinder.unwind(event.Header.Thread, &event.Registers, host, t.Python.evaluates)
	// Each call of the evaluator runs one frame.
	unplaced := python
	for _, f := range natives {
		if !t.Python.evaluates(f) {
			continue
		}
		if i := slices.IndexFunc(unplaced, func(f hostedFrame) bool { return f.Function.Kind == record.PythonCode }); i >= 0 {
			unplaced[i].host, unplaced = f.end-1, unplaced[i+1:]
		}
	}
	if event.Registers.Returning && len(natives) > 1 {
		natives = natives[1:]
	}
	if python == nil && slices.ContainsFunc(natives, func(f nativeFrame) bool { return f.role == probe.Interpreter }) {
		t.Python.evidence.addBlind(event.Header.Time)
	}

	if event.Handed && !slices.ContainsFunc(natives, nativeFrame.inOpenMP) {
		marker := t.store.interner.function(record.Function{Kind: record.NativeCode, Name: record.WokenBy}, 0)
		python = t.continued(append(python, hostedFrame{Frame: record.Frame{Function: marker}}), event.Outer)
	}

	parts := interleave(natives, python, t.Python.Running())
	var hash maphash.Hash
	hash.SetSeed(t.store.interner.seed)
	for _, part := range parts {
		maphash.WriteComparable(&hash, part)
	}
	// A stack is sent again and again until the kernel has its rules.
	key := hash.Sum64()
	if t.native[key] == nil {
		stack := &record.Stack{Frames: unhosted(python)}
		p := t.process
		t.native[key], t.store.unsymbolized[stack] = stack, &unsymbolized{stack, asuser.Process{PID: p.PID, UID: p.Identity.UID}, parts}
	}
	known := knownStack{Stack: t.native[key], hash: event.Hash, native: true, serves: t.store.layerServed(natives), python: unhosted(python)}
	const deepestWrapper = 12
	for _, f := range natives[:min(len(natives), deepestWrapper)] {
		known.returns = append(known.returns, f.base+f.offset+1)
	}
	return known
}

// inOpenMP reports whether a frame is OpenMP's, whose threads spin from one task to the next, whoever woke them.
func (f nativeFrame) inOpenMP() bool {
	return f.module != nil && slices.Contains([]string{"libgomp", "libomp", "libiomp5"}, probe.Stem(path.Base(f.module.Path())))
}

// interleave puts each run of Python's frames in the place of the native frame that
// runs it. Of the interpreter's other frames, it keeps only those that the innermost has called.
func interleave(natives []nativeFrame, python []hostedFrame, runsPython bool) (parts []part) {
	inPython := false
	for _, f := range natives {
		hosts := false
		for {
			last := slices.IndexFunc(python, func(f hostedFrame) bool { return f.host != 0 })
			if last < 0 || python[last].host >= f.end {
				break
			}
			for _, frame := range python[:last+1] {
				parts = append(parts, part{python: frame.Frame})
			}
			python, hosts, inPython = python[last+1:], true, true
		}
		startsThread := f.role == probe.Glibc && !slices.ContainsFunc(python, func(f hostedFrame) bool { return f.host != 0 })
		if !hosts && (!inPython || f.role != probe.Interpreter && !startsThread) {
			// Their lines tell nothing about a job in Python, and take a hundred MB to read.
			isRuntime := f.role == probe.Interpreter || f.role == probe.Glibc || f.role == probe.Loader
			parts = append(parts, part{module: f.module, place: place{f.offset, runsPython && isRuntime}})
		}
	}
	for _, frame := range python {
		parts = append(parts, part{python: frame.Frame})
	}
	return parts
}

// namedFrames returns all the frames of the stack. It reads files, and needs no lock.
func (u *unsymbolized) namedFrames() []record.Frame {
	return u.frames(func(p part) []record.Frame { return p.module.framesAt(p.place, u.process.Open) })
}

// unnamedFrames is namedFrames for when the files do not answer.
func (u *unsymbolized) unnamedFrames() []record.Frame {
	return u.frames(func(part) []record.Frame { return unknownCode })
}

func (u *unsymbolized) frames(native func(part) []record.Frame) (frames []record.Frame) {
	for _, part := range u.parts {
		if part.python.Function != nil {
			frames = append(frames, part.python)
		} else {
			frames = append(frames, native(part)...)
		}
	}
	return frames
}
