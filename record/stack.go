package record

import "strings"

// A Stack is a thread's Python frames, innermost first. It has none if the
// thread ran no Python code.
//
// Stacks and functions are immutable and shared: within a recording, equal ones
// have the same address.
type Stack struct {
	Frames []Frame
}

// A Frame is a place in a function.
type Frame struct {
	Function *Function
	Line     int
	// Position orders the places of one function. It only falls when the
	// function loops, or is called anew.
	Position int
}

// UnknownFunction names a function whose code was gone before it could be read.
const UnknownFunction = "<unknown>"

// A Function is a piece of the job's code. Its names come from the job, and
// may hold any bytes.
type Function struct {
	File string
	// Name is qualified, as in "Trainer.step".
	Name string
	// Wrapper is set for a closure that takes *args and **kwargs, which is how
	// decorators are written.
	Wrapper bool
	// Loops lists the function's loops, each before those that it encloses.
	Loops []Loop
}

// PlainName returns the name without its class, as a traceback shows it.
func (f *Function) PlainName() string {
	return f.Name[strings.LastIndex(f.Name, ".")+1:]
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
