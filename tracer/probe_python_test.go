package tracer_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os/exec"
	"path/filepath"
	"slices"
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
	// keptFrames is how many a deep stack keeps at each end.
	keptFrames = 128
)

func TestProbePythonStacks(t *testing.T) {
	shared := newTrace(t, tracer.Options{})
	interpreters := map[string]func(testing.TB) string{}
	for _, version := range testenv.PythonVersions() {
		interpreters[version] = func(t testing.TB) string { return testenv.Python(t, version) }
	}
	if !testing.Short() {
		// Debian's is stripped, and not position-independent.
		interpreters["system"] = func(t testing.TB) string { return testenv.Program(t, "/usr/bin/python3") }
		interpreters["shared"] = sharedPython
	}
	for _, name := range slices.Sorted(maps.Keys(interpreters)) {
		t.Run(name, func(t *testing.T) {
			tr, program := shared.in(t), interpreters[name](t)
			python := tr.attach(start(t, exec.CommandContext(t.Context(), program, "-I", "-S", "testdata/stacks.py", strconv.Itoa(allocation))))
			if p := tr.history(python.pid).Process; p.Python == "" || name[0] == '3' && !strings.HasPrefix(p.Python+".", name+".") {
				t.Errorf("the interpreter is taken for %q: %q", p.Python, p.Notes)
			}

			for _, scenario := range []string{
				"plain", "through_c", "constructor", "generators", "event_loop", "second_thread", "non_ascii",
				"recursion", "too_deep", "same_addresses", "generator_in_between", "reused_code",
			} {
				t.Run(scenario, func(t *testing.T) {
					compareStacks(shared.in(t), python.within(t), scenario)
				})
			}
			t.Run("arenas", func(t *testing.T) { testArenas(shared.in(t), program) })
			t.Run("repeated mappings", func(t *testing.T) { testRepeatedMappings(shared.in(t), program) })
			t.Run("collector", func(t *testing.T) { testCollector(shared.in(t), program) })
		})
	}
}

// The tracer reads no event until both processes have run their first lines.
func TestPythonStacksFromTheFirstLine(t *testing.T) {
	tr, program := newTrace(t, tracer.Options{}), testenv.Python(t, "3.11")
	script := `echo $$; read -r _; "$0" -I -S testdata/first_line.py "$1" spawn; exit`
	shell := start(t, exec.CommandContext(t.Context(), "sh", "-c", script, program, strconv.Itoa(allocation)))
	check(t, tr.FollowChildren(shell.pid, program))
	var job, worker int64
	tr.Stall(func() { job, worker = shell.do("go"), shell.number() })

	for _, pid := range []int64{job, worker} {
		mapped := changes(tr.history(int(pid)), record.Mmap)
		largest := slices.MaxFunc(mapped, func(a, b record.Change) int { return cmp.Compare(a.Bytes, b.Bytes) })
		if names := functionNames(largest.Stack); largest.Bytes != allocation || !slices.Contains(names, "map_at_once") {
			t.Errorf("process %d mapped %d bytes in %v", pid, largest.Bytes, names)
		}
	}
}

// sharedPython returns an interpreter that is all in libpython.
func sharedPython(t testing.TB) string {
	lib := filepath.Join(filepath.Dir(testenv.Python(t, "3.14")), "../lib")
	return testenv.CompileC(t, "testdata/shared_python.c", "-L"+lib, "-Wl,-rpath,"+lib, "-lpython3.14", fmt.Sprintf(`-DPROGRAM="%s"`, testenv.Python(t, "3.14")))
}

func TestUnknownInterpreter(t *testing.T) {
	tr := newTrace(t, tracer.Options{})
	python := tr.attach(start(t, exec.CommandContext(t.Context(), testenv.Python(t, "3.14t"), "-I", "-S", "testdata/stacks.py", strconv.Itoa(allocation))))
	python.send("plain")
	python.line()

	h := tr.history(python.pid)
	if notes := strings.Join(h.Process.Notes, "\n"); !strings.Contains(notes, "free-threaded") || !strings.Contains(notes, "native") {
		t.Errorf("the notes are %q", notes)
	}
	largest := slices.MaxFunc(changes(h, record.Mmap), func(a, b record.Change) int { return cmp.Compare(a.Bytes, b.Bytes) })
	if names := functionNames(largest.Stack); !slices.Contains(names, "_PyEval_EvalFrameDefault") || !slices.Contains(names, "Py_BytesMain") {
		t.Errorf("the stack is %v", names)
	}
}

func TestWrongLayout(t *testing.T) {
	tr := newTrace(t, tracer.Options{})
	python := tr.attach(start(t, exec.CommandContext(t.Context(), testenv.Python(t, "3.11"), "-I", "-S", "testdata/stacks.py", strconv.Itoa(allocation))))
	check(t, tr.MisplaceFrames(python.pid))
	python.send("through_c")
	python.line()

	h := tr.history(python.pid)
	if notes := strings.Join(h.Process.Notes, "\n"); !strings.Contains(notes, "not laid out as") {
		t.Errorf("the notes are %q", notes)
	}
	h.Intervals = nil
	python.send("plain")
	python.line()
	found := changes(tr.history(python.pid), record.Mmap)
	if len(found) == 0 || slices.ContainsFunc(found, func(c record.Change) bool { return len(pythonFrames(c.Stack)) > 0 || len(c.Stack.Frames) == 0 }) {
		t.Errorf("not all of %d stacks are native", len(found))
	}
}

// testArenas compares the python layer with CPython's own count of arenas.
func testArenas(tr *trace, program string) {
	t := tr.t
	p := tr.attach(start(t, exec.CommandContext(t.Context(), program, "-I", "-S", "testdata/arenas.py")))
	line, grown := p.do("line"), p.do("grow")
	if grown < 4*mib {
		t.Fatalf("the arenas grew by only %d bytes", grown)
	}
	var got int64
	for _, c := range changes(tr.history(p.pid), record.Python) {
		if frames := pythonFrames(c.Stack); len(frames) > 0 && int64(frames[0].Line) == line {
			got += c.Bytes
		}
	}
	if got != grown {
		t.Errorf("line %d has %d bytes of arenas, want %d", line, got, grown)
	}
	tr.expect(p.pid, record.Mmap, 0)
}

// testRepeatedMappings hides a leak among mappings that differ from it only in their line.
func testRepeatedMappings(tr *trace, program string) {
	const rounds, size = 20, 1 << 16
	p := tr.attach(start(tr.t, exec.CommandContext(tr.t.Context(), program, "-I", "-S", "testdata/repeats.py")))
	line := p.do(rounds)
	kept := make(map[int64]int64)
	for _, c := range changes(tr.history(p.pid), record.Mmap) {
		var line int64
		if frames := pythonFrames(c.Stack); len(frames) > 0 {
			line = int64(frames[0].Line)
		}
		kept[line] += c.Bytes / size
	}
	// The first is taken for a repeat.
	if kept[line] < rounds-1 {
		tr.t.Errorf("the lines have kept %v mappings, want %d on line %d", kept, rounds, line)
	}
	tr.expect(p.pid, record.Mmap, rounds*size)
}

// compareStacks runs a scenario of testdata/stacks.py, and checks that each
// stack has as many allocations in the record as in Python's tracebacks.
func compareStacks(tr *trace, p *puppet, scenario string) {
	t := tr.t
	p.send(scenario)
	reply := p.line()
	for ; reply == "waiting"; reply = p.line() {
		// Its code is about to be freed.
		tr.drain()
		p.send("")
	}
	var tracebacks [][]string
	check(t, json.Unmarshal([]byte(reply), &tracebacks))
	if len(tracebacks) == 0 {
		t.Fatal("the scenario allocated nothing")
	}

	type count struct{ got, want int64 }
	counts := make(map[string]count)
	for _, frames := range tracebacks {
		if len(frames) > 2*keptFrames {
			frames = slices.Replace(frames, keptFrames, len(frames)-keptFrames, ":0 "+record.OmittedFrames)
		}
		stack := strings.Join(frames, "\n")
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
	for _, f := range pythonFrames(stack) {
		lines = append(lines, fmt.Sprintf("%s:%d %s", f.Function.File, f.Line, f.Function.Name))
	}
	return strings.Join(lines, "\n")
}

func pythonFrames(stack *record.Stack) []record.Frame {
	if stack == nil {
		return nil
	}
	return slices.DeleteFunc(stack.Calls(), func(f record.Frame) bool { return f.Function.Kind != record.PythonCode })
}
