package record

import (
	"fmt"
	"iter"
	"slices"
	"strings"
)

// A Stack is a thread's frames, innermost first: those of Python, and between them
// any native frames and open ranges. It has none if nothing could be read.
//
// Stacks and functions are immutable and shared: within a recording, equal ones
// have the same address.
type Stack struct {
	Frames []Frame
}

// Calls returns the frames that are calls.
func (s *Stack) Calls() []Frame {
	return slices.DeleteFunc(slices.Clone(s.Frames), func(f Frame) bool { return !f.Function.Kind.IsCode() })
}

// Inferred reports whether the stack was only inferred for its blocks. s may be nil.
func (s *Stack) Inferred() bool {
	return s != nil && len(s.Frames) > 0 && s.Frames[0].Function.Kind == Inference
}

// AsInferred returns a new stack that has the frames of a seen one, and is marked as inferred.
func (s *Stack) AsInferred() *Stack {
	return &Stack{Frames: slices.Concat([]Frame{{Function: &Function{Kind: Inference}}}, s.Frames)}
}

// InferredAt reports whether the stack is inferred, and [Stack.PassesThrough] another.
func (s *Stack) InferredAt(other *Stack) bool { return s.Inferred() && s.PassesThrough(other) }

// PassesThrough reports whether the stack has the innermost line of another. Either may be nil.
func (s *Stack) PassesThrough(other *Stack) bool {
	if s == nil || other == nil {
		return false
	}
	calls := other.Calls()
	return len(calls) > 0 && slices.ContainsFunc(s.Frames, func(f Frame) bool {
		return f.Line == calls[0].Line && f.Function.File == calls[0].Function.File
	})
}

// A Frame is a place in a function.
type Frame struct {
	Function *Function
	Line     int
	// Position orders the places of one Python function. It only falls when the
	// function loops, or is called anew. In native code it is the offset in the module.
	Position int
}

// Assigns yields the variables that the frame's statement is about to set.
func (f Frame) Assigns() iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, a := range f.Function.Assignments {
			if a.First <= f.Position && f.Position <= a.Last && !yield(a.Variable) {
				return
			}
		}
	}
}

// Place returns "FILE:LINE", or "MODULE+OFFSET" for native code without debug data.
func (f Frame) Place() string {
	switch fn := f.Function; {
	case fn.Kind != NativeCode || fn.File != "":
		return fmt.Sprintf("%s:%d", fn.File, f.Line)
	case fn.Module == "":
		return "?"
	default:
		return fmt.Sprintf("%s+%#x", fn.Module, f.Position)
	}
}

// Names that stand for no function.
const (
	// UnknownFunction is code that has no symbol, or was gone before it could be read.
	UnknownFunction = "<unknown>"
	// OmittedFrames is the middle of a stack that was too deep.
	OmittedFrames = "<frames omitted>"
	// WokenBy is a native frame between those of a thread that runs no Python, and those of the line that last woke it.
	WokenBy = "<on a thread woken by>"
)

// A Kind says what a frame stands for.
type Kind int

// The kinds. They are stored as numbers.
const (
	PythonCode Kind = iota
	NativeCode
	// Range is an open range of NVTX or record_function. It lies just inside the
	// frame that it is for. Its File is that of the code that named it.
	Range
	// Mark is a range that the job has opened for memphase.
	Mark
	// Inference is the innermost frame of a stack that was not seen to make its blocks. It was inferred
	// for blocks of a pause, from the calls into the driver, from their sizes, or from the code that sets their holder.
	Inference
)

// IsCode reports whether a frame of this kind is a call.
func (k Kind) IsCode() bool { return k == PythonCode || k == NativeCode }

// A Function is a piece of the job's code. Its names come from the job, and
// may hold any bytes.
type Function struct {
	Kind Kind
	// File is empty for native code without debug data.
	File string
	// Name is qualified, as in "Trainer.step" or "std::vector<int>::resize".
	Name string
	// Module is the path of the executable or library that holds native code.
	Module string
	// Unqualified is set if the interpreter does not know a method's class, as before 3.11.
	Unqualified bool
	// Wrapper is set for a closure that takes *args and **kwargs, which is how
	// decorators are written.
	Wrapper bool
	// Resumable is set for a coroutine or generator, which leaves the stack while it waits.
	Resumable bool
	// Loops lists the function's loops, each before those that it encloses.
	Loops []Loop
	// Assignments lists the statements that set the function's own variables.
	Assignments []Assignment
}

// PlainName returns a Python function's name without its class, as a traceback shows it.
func (f *Function) PlainName() string {
	if f.Kind != PythonCode {
		return f.Name
	}
	return f.Name[strings.LastIndex(f.Name, ".")+1:]
}

// An Assignment is the code that computes a variable's value.
type Assignment struct {
	// First and Last are the positions that the code spans.
	First, Last int
	Variable    string
}

// A Loop is a for or while statement.
type Loop struct {
	// First and Last are the positions that the loop spans.
	First, Last int
	Line        int
}

// Contains reports whether a position is in the loop.
func (l Loop) Contains(position int) bool {
	return l.First <= position && position <= l.Last
}
