package analysis_test

import (
	"testing"
	"time"

	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/record"
)

// growingProgram is a native program with no loop, which maps 16 MiB in each second.
func growingProgram(start time.Time, lasts time.Duration) *record.History {
	const bytes = 16 * mib
	pool := record.Mmap.OnHost()
	h := &record.History{Process: record.Process{
		ID: 2, Parent: 1, PID: 4008, Name: "cc1plus", Rank: record.NoRank, Start: start, End: start.Add(lasts), Ending: record.Exited,
		Coverage: map[record.Layer]record.Coverage{pool.Layer: record.Exact},
	}}
	stack := &record.Stack{Frames: []record.Frame{{Function: &record.Function{Kind: record.NativeCode, Name: "parse", Module: "/usr/bin/cc1plus"}}}}
	for i := range int64(lasts / time.Second) {
		h.Intervals = append(h.Intervals, record.Interval{
			Start: start.Add(time.Duration(i) * time.Second), Stack: stack,
			Usage:   []record.Usage{{Pool: pool, Allocated: bytes, Peak: (i + 1) * bytes, Live: (i + 1) * bytes}},
			Changes: []record.Change{{Origin: record.Origin{Pool: pool, Stack: stack}, Bytes: bytes, Blocks: 1}},
		})
	}
	return h
}

func TestToolsOfAJobHaveNoLeaks(t *testing.T) {
	for name, c := range map[string]struct {
		startsAfter, lasts time.Duration
		late               bool
		want               string
	}{
		"a compiler":                 {time.Second, time.Minute, false, ""},
		"a server beside the job":    {time.Second, 10 * time.Minute, false, "leak problem 4008"},
		"what has started the job":   {-time.Second, time.Minute, false, "leak problem 4008"},
		"one that ran at the attach": {time.Second, time.Minute, true, "leak problem 4008"},
	} {
		t.Run(name, func(t *testing.T) {
			job := jobtest.New()
			job.Loop(200, func(int) {
				job.Call("load", 0, 0)
				job.Call("score", 0, 0)
			})
			program, recording := growingProgram(job.Process.Start.Add(c.startsAfter), c.lasts), job.Recording()
			program.Process.Late = c.late
			recording.Processes = append(recording.Processes, program)
			if got := verdicts(analysis.Analyze(recording, defaultRules(t))); got != c.want {
				t.Errorf("the findings are %q, want %q", got, c.want)
			}
		})
	}
}

func TestFewRisesOfAShortLivedWorkerAreNoLeak(t *testing.T) {
	for _, c := range []struct {
		parent      record.ProcessID
		phase, want string
	}{{9, "data", ""}, {0, "data", "leak problem 4007"}, {9, "score", "leak problem 4007"}} {
		job := jobtest.New()
		job.Loop(44, func(step int) {
			job.Call("load", 0, 0)
			bytes, blocks := when(step%10 == 0, 256)
			job.Call(c.phase, bytes, blocks)
		})
		job.Process.Parent, job.Process.Ending = c.parent, record.Exited
		if got := verdicts(analysis.Analyze(job.Recording(), defaultRules(t))); got != c.want {
			t.Errorf("%+v: the findings are %q", c, got)
		}
	}
}
