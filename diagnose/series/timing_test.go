package series_test

import (
	"testing"
	"time"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/record"
)

// pausedJob has ten watched steps and ninety paused ones, in which its batch and its forward pass go unseen. Each
// call takes a millisecond. Step 50 also saves a checkpoint.
func pausedJob() *jobtest.Job {
	job := jobtest.New()
	var unseen []int
	job.Loop(100, func(step int) {
		for _, call := range []string{"batch", forward, backward, optimizer} {
			job.Call(call, 0, 0)
			if step > 10 && (call == "batch" || call == forward) {
				unseen = append(unseen, len(job.Intervals)-1)
			}
		}
		if step == 10 {
			job.Intervals[len(job.Intervals)-1].Probing.Detail = record.Move(record.Full, record.Paused)
		}
		if step == 50 {
			job.Call("save", 0, 0)
		}
	})
	job.Call("", 0, 0)
	var seen []record.Interval
	for i, interval := range job.Intervals {
		if interval.Start = job.Process.Start.Add(time.Duration(i) * time.Millisecond); len(unseen) > 0 && unseen[0] == i {
			unseen = unseen[1:]
		} else {
			seen = append(seen, interval)
		}
	}
	job.Intervals, job.Process.End = seen, seen[len(seen)-1].Start
	return job
}

func TestPausesLeavePhasesTheirTime(t *testing.T) {
	timeline := series.Build(rules(t, ""), &pausedJob().History)
	got := make(map[string]time.Duration)
	for _, ph := range timeline.Phases() {
		got[ph.Path] = ph.Active
	}
	for _, path := range []string{"batch", "forward", "backward", "optimizer"} {
		if (got[path] - 100*time.Millisecond).Abs() > 3*time.Millisecond {
			t.Errorf("%s took %v in 100 steps, want 100ms", path, got[path])
		}
	}
	if got["save"] > 3*time.Millisecond || got["save"] == 0 {
		t.Errorf("the one checkpoint took %v", got["save"])
	}
}

// A loop that calls no function has a phase for each line.
func TestPausesDoNotHideWhatALoopCalls(t *testing.T) {
	job := pausedJob()
	timeline := series.Build(rules(t, ""), &job.History)
	ownLine := &record.Stack{Frames: job.Intervals[0].Stack.Frames[1:]}
	if got := timeline.Stacks.PhaseOf(ownLine); got != "loop" {
		t.Errorf("the loop's own line is in phase %q", got)
	}
}
