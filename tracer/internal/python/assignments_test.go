package python

import (
	"slices"
	"testing"

	"github.com/memphase/memphase/record"
)

// An assigning is a statement of the source that sets variables of a function.
type assigning struct {
	First, Last int
	Variables   []string
	// Plain is set for "variables = call(...)".
	Plain bool
}

// testAssignments checks that each call is taken to assign what its statement does in the source, and nothing else.
func (s *subject) testAssignments(t *testing.T) {
	checked := 0
	for _, d := range s.Codes {
		code := s.read(t, d)
		for _, call := range d.Calls {
			line, position := code.Locate(s.instruction(d, call))
			got := slices.Collect(record.Frame{Function: &code.Function, Position: position}.Assigns())
			var possible []string
			for _, st := range s.Assignings[d.File] {
				if line < st.First || line > st.Last {
					continue
				}
				possible = append(possible, st.Variables...)
				for _, want := range st.Variables {
					// A lambda or a comprehension can be a function of its own.
					if st.Plain && code.Function.PlainName()[0] != '<' {
						if checked++; !slices.Contains(got, want) {
							t.Errorf("the call at %s:%d assigns %q, and not %s", d.File, line, got, want)
						}
					}
				}
			}
			for _, name := range got {
				if !slices.Contains(possible, name) {
					t.Errorf("the call at %s:%d is taken to assign %s", d.File, line, name)
				}
			}
		}
	}
	if checked < 500 {
		t.Errorf("only %d assignments are described", checked)
	}
}
