package objects

import (
	"errors"
	"slices"

	"github.com/memphase/memphase/tracer/internal/python"
)

// The states of the runtime and of an interpreter change even between patch releases.
// So they are searched, for what points back at them or has a telling shape.
const (
	runtimeReach     = 2048
	interpreterReach = 16 << 10

	threadPrevious    = 0
	threadNext        = 8
	threadInterpreter = 16

	maxThreads = 1 << 12
	// maxFrames is for one thread, and maxCalls for all.
	maxFrames, maxCalls = 1 << 12, 1 << 16
)

// A Runtime finds where the objects of a process start: its modules, its threads' frames and its collector's lists.
type Runtime struct {
	Heap *Heap
	// interpreters are the addresses of their states.
	interpreters []uint64
}

// Open finds the interpreters of a process, given the address of its _PyRuntime.
func Open(memory *Memory, in *python.Interpreter, address uint64) (*Runtime, error) {
	r := &Runtime{Heap: newHeap(memory, in)}
	r.interpreters = r.findInterpreters(address)
	if r.interpreters == nil {
		return nil, errors.New("the interpreter is not running")
	}
	return r, nil
}

func (r *Runtime) findInterpreters(runtime uint64) (found []uint64) {
	h := r.Heap
	for at := runtime; at < runtime+runtimeReach; at += 8 {
		state := h.word(at)
		if !slices.Contains(found, state) && h.word(state+threadInterpreter) != state && r.firstThread(state) != 0 && r.modulesOf(state) != 0 {
			found = append(found, state)
		}
	}
	return found
}

func (r *Runtime) firstThread(interpreter uint64) uint64 {
	h := r.Heap
	if !h.holds(interpreter, 1, 8) {
		return 0
	}
	for at := interpreter; at < interpreter+interpreterReach; at += 8 {
		if thread := h.word(at); h.word(thread+threadInterpreter) == interpreter && h.word(thread+threadPrevious) == 0 && h.word(thread+uint64(h.python.Layout.ThreadId)) != 0 {
			return thread
		}
	}
	return 0
}

// modulesOf returns the address of sys.modules, or zero.
func (r *Runtime) modulesOf(interpreter uint64) uint64 {
	h := r.Heap
	for at := interpreter; at < interpreter+interpreterReach; at += 8 {
		o := h.At(h.word(at))
		if o.Type != nil && o.Type.Kind == Dict && h.lookUp(o.Address, "__main__") != 0 && h.lookUp(o.Address, "sys") != 0 {
			return o.Address
		}
	}
	return 0
}

// An Import is an entry of sys.modules.
type Import struct {
	Name            Name
	Module, Globals Object
	// File is empty for a module that has none.
	File string
}

// Imports lists the modules of all interpreters.
func (r *Runtime) Imports() (imports []Import) {
	h := r.Heap
	const most = 1 << 16
	for _, interpreter := range r.interpreters {
		modules := r.modulesOf(interpreter)
		h.entries(h.word(modules+dictKeys), 0, most, func(key, value uint64) {
			module := h.At(value)
			if module.Type == nil || module.Type.Kind != Module {
				return
			}
			if globals := h.At(h.word(value + objectSize)); globals.Type != nil && globals.Type.Kind == Dict {
				imports = append(imports, Import{Name(key), module, globals, h.Text(Name(h.lookUp(globals.Address, "__file__")))})
			}
		})
	}
	return imports
}

// A Call is a frame that a thread is running.
type Call struct {
	Frame, Globals Object
}

// threads yields the address of each thread's state.
func (r *Runtime) threads(yield func(thread uint64) bool) {
	h := r.Heap
	for _, interpreter := range r.interpreters {
		thread := r.firstThread(interpreter)
		for n := 0; n < maxThreads && h.word(thread+threadInterpreter) == interpreter && h.ctx.Err() == nil; n++ {
			if !yield(thread) {
				return
			}
			thread = h.word(thread + threadNext)
		}
	}
}

// Stacks lists the calls of each thread, outermost first.
func (r *Runtime) Stacks() (stacks [][]Call) {
	calls := 0
	for thread := range r.threads {
		stack := r.stackOf(thread)
		if stacks, calls = append(stacks, stack), calls+len(stack); calls >= maxCalls {
			break
		}
	}
	return stacks
}

// stackOf tries again if the thread has returned from under it, for the outer frames matter most.
func (r *Runtime) stackOf(thread uint64) (calls []Call) {
	h := r.Heap
	const tries = 8
	for range tries {
		h.Forget()
		var whole bool
		calls, whole = r.readStack(thread)
		if whole {
			break
		}
	}
	slices.Reverse(calls)
	return calls
}

func (r *Runtime) readStack(thread uint64) (calls []Call, whole bool) {
	h := r.Heap
	const ownedByC = 3
	at := h.python.Layout
	if h.layout.minor == 11 || h.layout.minor == 12 {
		thread = h.word(thread + uint64(at.Cframe))
	}
	frame := h.word(thread + uint64(at.CurrentFrame))
	for n := 0; frame != 0; n, frame = n+1, h.word(frame+uint64(at.Previous)) {
		o := Object{Address: frame, Type: h.types.builtInType(RunningFrame)}
		if h.layout.minor < 11 {
			o = h.At(frame)
		}
		switch owner := h.byte(frame + uint64(at.Owner)); {
		case n == maxFrames:
			return calls, true
		case h.layout.minor > 11 && (owner == ownedByC || owner == ownedByC+1):
		case o.Type == nil || h.Frames.codeOf(frame) == 0:
			return calls, false
		default:
			calls = append(calls, Call{o, h.At(h.word(frame + h.layout.globals))})
		}
	}
	return calls, true
}
