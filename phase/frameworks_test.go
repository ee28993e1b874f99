package phase_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/record"
)

// TestFrameworks plays a few steps of each framework's processes to the
// built-in rules. common.txt describes the format of the fixtures.
func TestFrameworks(t *testing.T) {
	const folder = "testdata/frameworks"
	paths, _ := filepath.Glob(folder + "/*.calls") // The pattern is valid.
	if len(paths) == 0 {
		t.Fatal("no fixtures")
	}
	for _, path := range paths {
		for _, python := range []string{"3.10", "3.12"} {
			t.Run(strings.TrimSuffix(filepath.Base(path), ".calls")+"/"+python, func(t *testing.T) {
				f := newFixture(t, python)
				f.play(f.read(folder+"/common.txt"), nil)
				f.play(f.read(path), nil)
				f.check()
			})
		}
	}
}

// A fixtureLine is a line of a fixture, with those that are indented under it.
type fixtureLine struct {
	where  string
	indent int
	words  []string
	body   []*fixtureLine
}

// A fixture builds a history, and notes what is expected of it.
type fixture struct {
	t         *testing.T
	history   record.History
	names     map[string]string
	functions map[string]*record.Function
	stacks    map[string]*record.Stack
	thread    int
	live      int64

	// framework is empty if the steps are to be slices of time.
	framework string
	steps     int
	phases    map[*fixtureLine]*record.Stack
	order     []*fixtureLine
}

func newFixture(t *testing.T, python string) *fixture {
	f := &fixture{
		t:         t,
		history:   jobtest.New().History,
		names:     map[string]string{"python": python},
		functions: make(map[string]*record.Function),
		stacks:    make(map[string]*record.Stack),
		phases:    make(map[*fixtureLine]*record.Stack),
		live:      1 << 30,
	}
	f.history.Process.Python = python + ".0"
	f.thread = f.history.Process.PID
	return f
}

// read returns the outermost lines of a file, with its names expanded.
func (f *fixture) read(path string) []*fixtureLine {
	text, err := os.ReadFile(path)
	if err != nil {
		f.t.Fatal(err)
	}
	open := []*fixtureLine{{indent: -1}}
	for i, raw := range strings.Split(string(text), "\n") {
		raw, _, _ = strings.Cut(raw, "#")
		line := &fixtureLine{where: path + ":" + strconv.Itoa(i+1), indent: len(raw) - len(strings.TrimLeft(raw, " "))}
		line.words = strings.Fields(os.Expand(raw, func(name string) string {
			if f.names[name] == "" {
				f.t.Fatalf("%s: $%s is not defined", line.where, name)
			}
			return f.names[name]
		}))
		switch {
		case len(line.words) == 0:
		case len(line.words) > 2 && line.words[1] == "=":
			f.names[line.words[0]] = strings.Join(line.words[2:], " ")
		default:
			for open[len(open)-1].indent >= line.indent {
				open = open[:len(open)-1]
			}
			parent := open[len(open)-1]
			parent.body = append(parent.body, line)
			open = append(open, line)
		}
	}
	return open[0].body
}

// play runs lines as the body of the last of frames, which are outermost first.
func (f *fixture) play(lines []*fixtureLine, frames []record.Frame) {
	here := &record.Frame{Function: &record.Function{}}
	if len(frames) > 0 {
		here = &frames[len(frames)-1]
	}
	for _, line := range lines {
		here.Position++
		switch line.words[0] {
		case "steps":
			f.steps, f.framework = f.number(line), strings.Join(line.words[3:], " ")
		case "windows":
		case "for":
			first := here.Position
			for range f.number(line) {
				here.Position = first
				f.play(line.body, frames)
			}
			loop := record.Loop{First: first, Last: here.Position, Line: first}
			if !slices.Contains(here.Function.Loops, loop) {
				// Its inner loops are there already, and must follow it.
				here.Function.Loops = slices.Insert(here.Function.Loops, 0, loop)
			}
		case "assign":
			first := here.Position
			f.play(line.body, frames)
			if a := (record.Assignment{First: first, Last: here.Position, Variable: line.words[1]}); !slices.Contains(here.Function.Assignments, a) {
				here.Function.Assignments = append(here.Function.Assignments, a)
			}
		case "await":
			f.play(line.body, nil)
		case "thread":
			outer := f.thread
			f.thread = f.history.Process.PID + f.number(line)
			f.play(line.body, nil)
			f.thread = outer
		default:
			f.call(line, slices.Clone(frames))
		}
	}
}

func (f *fixture) number(line *fixtureLine) int {
	n, err := strconv.Atoi(line.words[1])
	if err != nil {
		f.t.Fatalf("%s: %v", line.where, err)
	}
	return n
}

func (f *fixture) call(line *fixtureLine, frames []record.Frame) {
	for i, word := range line.words {
		if word == "->" {
			f.see(line, frames, line.words[i+2:])
			return
		}
		if strings.HasPrefix(word, ":") {
			word = frames[len(frames)-1].Function.File + word
		}
		frames = append(frames, record.Frame{Function: f.function(line, word), Position: 1})
	}
	frames[len(frames)-1].Position = 0
	f.play(line.body, frames)
}

func (f *fixture) function(line *fixtureLine, word string) *record.Function {
	word, traits, _ := strings.Cut(word, "[")
	if f.functions[word] == nil {
		file, name, ok := strings.Cut(word, ":")
		if !ok {
			f.t.Fatalf("%s: %q is not FILE:FUNCTION", line.where, word)
		}
		fn := &record.Function{
			File: file, Name: name,
			Wrapper:   strings.Contains(traits, "wrapper"),
			Resumable: strings.Contains(traits, "async") || strings.Contains(traits, "generator"),
		}
		if strings.Contains(traits, "loop") {
			fn.Loops = []record.Loop{{First: 1, Last: 1000, Line: 1}}
		}
		if f.names["python"] == "3.10" {
			fn.Name, fn.Unqualified = fn.PlainName(), true
		}
		f.functions[word] = fn
	}
	return f.functions[word]
}

// see adds an interval that a stack opens.
func (f *fixture) see(line *fixtureLine, frames []record.Frame, how []string) {
	key := ""
	for i, frame := range frames {
		frames[i].Line = frame.Position
		key += fmt.Sprintf("%p %d ", frame.Function, frame.Position)
	}
	if f.stacks[key] == nil {
		slices.Reverse(frames)
		f.stacks[key] = &record.Stack{Frames: frames}
	}
	stack := f.stacks[key]
	if f.phases[line] == nil {
		f.phases[line], f.order = stack, append(f.order, line)
	}

	const block = 1024
	interval := record.Interval{Start: f.history.Process.End, Thread: f.thread, Stack: stack}
	switch strings.Join(how, " ") {
	case "":
		f.live += block
		interval.Usage = []record.Usage{{Pool: jobtest.Pool, Allocated: block, Peak: f.live, Live: f.live}}
		interval.Changes = []record.Change{{Origin: record.Origin{Pool: jobtest.Pool, Stack: stack}, Bytes: block, Blocks: 1}}
	case "free":
		f.live -= block
		interval.Usage = []record.Usage{{Pool: jobtest.Pool, Freed: block, Peak: f.live + block, Live: f.live}}
	case "wake":
	case "timer":
		interval.Cause = record.ByTimer
	default:
		f.t.Fatalf("%s: a stack cannot be seen by %q", line.where, how)
	}
	f.history.Intervals = append(f.history.Intervals, interval)
	f.history.Process.End = f.history.Process.End.Add(100 * time.Millisecond)
}

func (f *fixture) check() {
	got := read(rules(f.t, ""), &f.history)
	switch {
	case f.framework == "":
		if !got.NoLoop() {
			f.t.Errorf("%d steps from %s, want slices of time", len(got.steps), got.Source())
		}
	case len(got.steps) != f.steps || !strings.Contains(got.Source(), f.framework):
		f.t.Errorf("%d steps from %s, want %d from %s", len(got.steps), got.Source(), f.steps, f.framework)
	}
	for _, line := range f.order {
		want := line.words[slices.Index(line.words, "->")+1]
		if path := got.stacks.PhaseOf(f.phases[line]); path != want && want != "?" {
			f.t.Errorf("%s: the phase is %q, want %q", line.where, path, want)
		}
	}
}
