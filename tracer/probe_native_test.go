package tracer_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

func compileUnwind(t *testing.T, flags ...string) string {
	return testenv.CompileC(t, "testdata/unwind.c", append([]string{"-O2", "-g", "-fomit-frame-pointer", "-fno-crossjumping", "-fno-tree-tail-merge", "-w", "-pthread"}, flags...)...)
}

func functionNames(stack *record.Stack) (names []string) {
	for _, f := range stack.Calls() {
		names = append(names, f.Function.PlainName())
	}
	return names
}

// largeBlocks counts a layer's allocations by what show makes of their stacks.
func largeBlocks(h *record.History, layer record.Layer, show func(*record.Stack) string) map[string]int64 {
	counts := make(map[string]int64)
	for _, c := range changes(h, layer) {
		if c.Bytes >= allocation {
			counts[show(c.Stack)] += c.Bytes / allocation
		}
	}
	return counts
}

func linesOfUnwind(stack *record.Stack) string {
	var lines []string
	for _, f := range stack.Frames {
		if strings.HasSuffix(f.Function.File, "unwind.c") {
			lines = append(lines, fmt.Sprint(f.Line))
		}
	}
	return strings.Join(lines, " ")
}

// runShapes has each stack come up before the kernel has its rules, and after.
func runShapes(tr *trace, p *puppet) map[string]int64 {
	want := make(map[string]int64)
	for range 3 {
		for _, shape := range []string{"left", "right", "deep", "libc", "thread"} {
			p.send(shape)
			want[strings.TrimSpace(p.line())]++
		}
		tr.drain()
	}
	return want
}

func TestProbeNativeStacks(t *testing.T) {
	shared := newTrace(t, tracer.Options{})
	compare := func(tr *trace, p *puppet, layer record.Layer, want map[string]int64) {
		if diff := cmp.Diff(want, largeBlocks(tr.history(p.pid), layer, linesOfUnwind)); diff != "" {
			tr.t.Error(diff)
		}
	}
	for _, kind := range []string{"-pie", "-no-pie", "-static"} {
		t.Run(kind, func(t *testing.T) {
			tr := shared.in(t)
			p := tr.attach(start(t, exec.CommandContext(t.Context(), compileUnwind(t, kind))))
			compare(tr, p, record.Mmap, runShapes(tr, p))
		})
	}

	// malloc calls mmap while a probe has replaced its return address.
	t.Run("under a return probe", func(t *testing.T) {
		tr := shared.in(t)
		p := tr.attach(start(t, exec.CommandContext(t.Context(), compileUnwind(t, "-pie"))))
		check(t, tr.WatchHeap(tr.history(p.pid).Process.ID, 1024))
		p.send("malloc")
		compare(tr, p, record.Heap, runShapes(tr, p))
	})

	t.Run("after the process has died", func(t *testing.T) {
		tr := shared.in(t)
		p := tr.attach(start(t, exec.CommandContext(t.Context(), compileUnwind(t, "-pie"))))
		p.send("left")
		want := map[string]int64{strings.TrimSpace(p.line()): 1}
		process, err := os.FindProcess(p.pid)
		check(t, err)
		check(t, process.Kill())
		await(t, "its end", func() bool { return !tr.Traces(p.pid) })
		compare(tr, p, record.Mmap, want)
	})

	t.Run("libraries that are deleted and replaced", func(t *testing.T) {
		tr := shared.in(t)
		p := tr.attach(start(t, exec.CommandContext(t.Context(), compileUnwind(t, "-pie"))))
		want := make(map[string]int64)
		for i := range 4 {
			name := []string{"first", "second"}[i%2]
			// With its code first, a library is mapped whole as code, and then cut up.
			library, err := os.ReadFile(compileUnwind(t, "-shared", "-fPIC", "-Wl,-z,noseparate-code", "-DPLUGIN="+name, fmt.Sprint("-DROOM=", 200<<(i%2))))
			check(t, err)
			path := filepath.Join(t.TempDir(), "plugin.so")
			check(t, os.WriteFile(path, library, 0o755))
			p.send(path)
			p.line()
			tr.drain()
			p.send("")
			want["allocate "+name+" plugin from_library main"]++
		}
		if diff := cmp.Diff(want, largeBlocks(tr.history(p.pid), record.Mmap, namesInTestdata)); diff != "" {
			t.Error(diff)
		}
	})

	if testing.Short() {
		return // To read the interpreters' debug data takes long under emulation.
	}
	for _, version := range testenv.PythonVersions() {
		t.Run("between the frames of "+version, func(t *testing.T) {
			tr := shared.in(t)
			p := tr.attach(start(t, exec.CommandContext(t.Context(),
				testenv.Python(t, version), "-I", "-S", "testdata/callback.py", compileUnwind(t, "-shared", "-fPIC"))))
			for range 3 {
				p.send("")
				p.line()
				tr.drain()
			}
			want := map[string]int64{"allocate inlined variable_frame innermost called_back call_back outermost <module>": 3}
			if diff := cmp.Diff(want, largeBlocks(tr.history(p.pid), record.Mmap, namesInTestdata)); diff != "" {
				t.Error(diff)
			}
		})
	}
}

func namesInTestdata(stack *record.Stack) string {
	frames := slices.DeleteFunc(stack.Calls(), func(f record.Frame) bool { return !strings.Contains(f.Function.File, "testdata/") })
	return strings.Join(functionNames(&record.Stack{Frames: frames}), " ")
}

// The program lies on an overlay that only its own mount namespace has.
func TestNativeStacksInContainer(t *testing.T) {
	tr, dir := newTrace(t, tracer.Options{}), t.TempDir()
	const script = `cd "$1" && mount -t tmpfs none . && cd "$1" && mkdir lower upper work root && cp "$2" lower/program &&
		mount -t overlay none -o lowerdir=lower,upperdir=upper,workdir=work root && exec chroot root /program`
	p := tr.attach(start(t, exec.CommandContext(t.Context(), testenv.Program(t, "unshare"), "--mount", "sh", "-c", script, "sh", dir, compileUnwind(t, "-static"))))
	want := runShapes(tr, p)
	if diff := cmp.Diff(want, largeBlocks(tr.history(p.pid), record.Mmap, linesOfUnwind)); diff != "" {
		t.Error(diff)
	}
}
