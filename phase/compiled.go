package phase

import (
	"maps"
	"slices"

	"github.com/memphase/memphase/record"
)

// maxCompiledCalls bounds how often a plan changes for them.
const maxCompiledCalls = 64

// A sourceLine is a line of one function.
type sourceLine struct {
	function *record.Function
	line     int
}

// compiledCalls names the lines that call compiled functions. Such a function is on the stack
// only while it is traced for the compiler. Plans share these, so they never change, and nil is none.
type compiledCalls struct {
	names map[sourceLine]string
}

func (f frame) compiles() bool { return f.phaseRule != nil && f.phaseRule.Phase == compile }

// with returns the calls and the one that a stack shows, if that is new.
func (c *compiledCalls) with(s *callStack) *compiledCalls {
	compiler := slices.IndexFunc(s.frames[:s.control], frame.compiles)
	if compiler < 0 || c != nil && len(c.names) >= maxCompiledCalls {
		return c
	}
	caller, traced := compiler, s.callee(compiler+1)
	for caller >= 0 && s.frames[caller].owner == library {
		caller--
	}
	if caller < 0 || caller == compiler || traced < 0 || c.calledBy(s.frames[caller]) != "" {
		return c
	}
	// A library's own compiled functions may use any package, which does not name them.
	f := s.frames[caller]
	if s.frames[traced].owner > f.owner {
		return c
	}
	more := &compiledCalls{map[sourceLine]string{{f.Function, f.Line}: phaseName(s.frames[traced].Function)}}
	if c != nil {
		maps.Copy(more.names, c.names)
	}
	return more
}

// calledBy returns the name of the compiled function that a frame's line calls, or "".
func (c *compiledCalls) calledBy(f frame) string {
	if c == nil {
		return ""
	}
	return c.names[sourceLine{f.Function, f.Line}]
}
