package tracer_test

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

const (
	// allocation dwarfs whatever the interpreter maps for itself on the same line.
	allocation = 64 * mib
	// maxFrames is how many of the innermost frames a stack keeps.
	maxFrames = 256
)

func TestProbePythonStacks(t *testing.T) {
	shared := newTrace(t, tracer.Options{})
	for _, version := range []string{"3.11", "3.12", "3.13"} {
		t.Run(version, func(t *testing.T) {
			tr := shared.in(t)
			python := tr.attach(start(t, exec.CommandContext(t.Context(),
				testenv.Python(t, version), "-I", "-S", "testdata/stacks.py", strconv.Itoa(allocation))))
			if got := tr.history(python.pid).Process.Python; !strings.HasPrefix(got, version+".") {
				t.Errorf("the interpreter is taken for %q", got)
			}

			for _, scenario := range []string{
				"plain", "through_c", "constructor", "generators", "second_thread", "non_ascii",
				"recursion", "too_deep", "same_addresses", "generator_in_between",
			} {
				t.Run(scenario, func(t *testing.T) {
					compareStacks(shared.in(t), python.within(t), scenario)
				})
			}
			t.Run("arenas", func(t *testing.T) { testArenas(shared.in(t), version) })
		})
	}
}

// testArenas compares the python layer with CPython's own count of arenas.
func testArenas(tr *trace, version string) {
	t := tr.t
	p := tr.attach(start(t, exec.CommandContext(t.Context(), testenv.Python(t, version), "-I", "-S", "testdata/arenas.py")))
	line, grown := p.do("line"), p.do("grow")
	if grown < 4*mib {
		t.Fatalf("the arenas grew by only %d bytes", grown)
	}
	var got int64
	for _, c := range changes(tr.history(p.pid), record.Python) {
		if c.Stack != nil && len(c.Stack.Frames) > 0 && int64(c.Stack.Frames[0].Line) == line {
			got += c.Bytes
		}
	}
	if got != grown {
		t.Errorf("line %d has %d bytes of arenas, want %d", line, got, grown)
	}
	tr.expect(p.pid, record.Mmap, 0)
}

// compareStacks runs a scenario of testdata/stacks.py, and checks that each
// stack has as many allocations in the record as in Python's tracebacks.
func compareStacks(tr *trace, p *puppet, scenario string) {
	t := tr.t
	p.send(scenario)
	var tracebacks [][]string
	check(t, json.Unmarshal([]byte(p.line()), &tracebacks))
	if len(tracebacks) == 0 {
		t.Fatal("the scenario allocated nothing")
	}

	type count struct{ got, want int64 }
	counts := make(map[string]count)
	for _, frames := range tracebacks {
		stack := strings.Join(frames[:min(len(frames), maxFrames)], "\n")
		counts[stack] = count{want: counts[stack].want + 1}
	}
	for _, c := range changes(tr.history(p.pid), record.Mmap) {
		stack := formatStack(c.Stack)
		counts[stack] = count{counts[stack].got + c.Bytes/allocation, counts[stack].want}
	}
	for stack, n := range counts {
		if n.got != n.want {
			t.Errorf("%d allocations, want %d, at\n%s", n.got, n.want, stack)
		}
	}
}

func formatStack(stack *record.Stack) string {
	if stack == nil {
		return "(before the attach)"
	}
	var lines []string
	for _, f := range stack.Frames {
		lines = append(lines, fmt.Sprintf("%s:%d %s", f.Function.File, f.Line, f.Function.Name))
	}
	return strings.Join(lines, "\n")
}
