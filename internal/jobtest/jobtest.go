// Package jobtest makes up the history of a job, for tests of what reads one.
package jobtest

import (
	"strings"
	"time"

	"github.com/memphase/memphase/record"
)

// Pause is the length of every interval.
const Pause = 10 * time.Millisecond

// Pool is where a job's memory is.
var Pool = record.Pool{Layer: record.CUDATensor, Device: 0}

// The positions of main, which has one loop.
const (
	beforeLoop = 1
	inLoop     = 20
	afterLoop  = 900
)

// A Job is one process with one thread.
type Job struct {
	record.History
	main *record.Function

	functions map[string]*record.Function
	stacks    map[string]*record.Stack
	position  int
	live      int64
}

// New returns a job that is in main, before the loop.
func New() *Job {
	start := time.Unix(1_800_000_000, 0)
	return &Job{
		History: record.History{Process: record.Process{
			ID: 1, PID: 4007, Name: "python train.py", Rank: record.NoRank, Python: "3.12.0",
			Start: start, End: start, Ending: record.Exited,
			Coverage: map[record.Layer]record.Coverage{Pool.Layer: record.Exact},
		}},
		main:      &record.Function{File: "/app/train.py", Name: "main", Loops: []record.Loop{{First: 10, Last: 800, Line: 10}}},
		functions: make(map[string]*record.Function),
		stacks:    make(map[string]*record.Stack),
		position:  beforeLoop,
	}
}

// Loop runs a body for each step, counting from 1, and leaves the loop.
func (j *Job) Loop(steps int, body func(step int)) {
	for step := 1; step <= steps; step++ {
		j.position = inLoop
		body(step)
	}
	j.position = afterLoop
	j.Call("", 0, 0)
}

// Call has main's next line call functions, outermost first and parted by
// spaces, whose live memory then changes. A function is NAME or FILE:NAME.
func (j *Job) Call(functions string, bytes, blocks int64) {
	key := string(rune(j.position)) + functions
	if j.stacks[key] == nil {
		frames := []record.Frame{{Function: j.main, Line: j.position, Position: j.position}}
		for name := range strings.FieldsSeq(functions) {
			frames = append([]record.Frame{{Function: j.function(name), Line: 2, Position: 2}}, frames...)
		}
		j.stacks[key] = &record.Stack{Frames: frames}
	}
	j.position++

	interval := record.Interval{Start: j.Process.End, Thread: j.Process.PID, Stack: j.stacks[key]}
	if bytes != 0 || blocks != 0 {
		before := j.live
		j.live += bytes
		interval.Usage = []record.Usage{{Pool: Pool, Allocated: max(bytes, 0), Freed: max(-bytes, 0), Peak: max(before, j.live), Live: j.live}}
		interval.Changes = []record.Change{{Origin: record.Origin{Pool: Pool, Stack: interval.Stack}, Bytes: bytes, Blocks: blocks}}
	}
	j.Intervals = append(j.Intervals, interval)
	j.Process.End = j.Process.End.Add(Pause)
}

func (j *Job) function(name string) *record.Function {
	if j.functions[name] == nil {
		f := &record.Function{File: j.main.File, Name: name}
		if file, name, ok := strings.Cut(name, ":"); ok {
			f.File, f.Name = file, name
		}
		j.functions[name] = f
	}
	return j.functions[name]
}

// Recording returns a recording of the job alone.
func (j *Job) Recording() *record.Recording {
	return &record.Recording{Job: record.Job{Name: j.Process.Name, Host: "n17"}, Processes: []*record.History{&j.History}}
}
