package phase_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

func TestTimerAfterSleepIsNoIteration(t *testing.T) {
	job := jobtest.New()
	job.Loop(10, func(int) {
		job.Call("load", 1, 1)
		job.Call("wait", 0, 0)
		woken := &job.Intervals[len(job.Intervals)-1]
		again := *woken
		woken.Cause, again.Cause = record.BySleep, record.ByTimer
		job.Intervals = append(job.Intervals, again)
		job.Call("save", -1, -1)
	})
	if steps := len(read(rules(t, ""), &job.History).steps); steps != 10 {
		t.Errorf("counted %d steps of 10", steps)
	}
}

func TestEachDispatchIsAnIteration(t *testing.T) {
	job := jobtest.New()
	job.Loop(10, func(int) {
		job.Call("", 1, 1)
		// The thread is seen again in the same call.
		dispatch := &job.Intervals[len(job.Intervals)-1]
		again := *dispatch
		dispatch.Cause = record.ByDispatch
		job.Intervals = append(job.Intervals, again)
	})
	if steps := len(read(rules(t, ""), &job.History).steps); steps != 10 {
		t.Errorf("counted %d steps of 10", steps)
	}
}

func TestTimerBeforeDispatchIsNoIteration(t *testing.T) {
	job := jobtest.New()
	job.Loop(10, func(int) {
		job.Call("load", 1, 1)
		job.Call("", -1, -1)
		early := &job.Intervals[len(job.Intervals)-1]
		dispatch := *early
		early.Cause, dispatch.Cause = record.ByTimer, record.ByDispatch
		job.Intervals = append(job.Intervals, dispatch)
	})
	if steps := len(read(rules(t, ""), &job.History).steps); steps != 10 {
		t.Errorf("counted %d steps of 10", steps)
	}
}

func TestMarksNameTheSteps(t *testing.T) {
	job := jobtest.New()
	job.Loop(6, func(iteration int) {
		job.Call("mark", 0, 0)
		// Two micro-batches have each number.
		mark := &job.Intervals[len(job.Intervals)-1]
		mark.Cause, mark.StepNumber = record.ByNumberedStep, int64(100+(iteration-1)/2)
		job.Call("work", 1, 1)
	})
	want := []phase.StepInfo{{Name: 100, Named: true}, {Name: 101, Named: true}, {Name: 102, Named: true}}
	if diff := cmp.Diff(want, read(rules(t, ""), &job.History).steps); diff != "" {
		t.Error(diff)
	}
}

// twoCalls has steps of 20 ms, in which each call is seen for some cause.
func twoCalls(steps int, cause record.Cause) *jobtest.Job {
	job := jobtest.New()
	job.Loop(steps, func(int) {
		job.Call("load", 1, 1)
		job.Call("save", -1, -1)
	})
	for i := range job.Intervals {
		job.Intervals[i].Cause = cause
	}
	return job
}

func TestShortStepsByTheTimerAreUnsure(t *testing.T) {
	for cause, want := range map[record.Cause]bool{record.ByTimer: true, record.ByCall: false} {
		steps := read(rules(t, ""), &twoCalls(5, cause).History).steps
		if len(steps) != 5 || steps[2].Unsure != want {
			t.Errorf("cause %v gives the steps %+v", cause, steps)
		}
	}
}

func TestLateAttachSkipsThePartialStep(t *testing.T) {
	job := twoCalls(5, record.ByCall)
	job.Process.Late, job.Intervals = true, job.Intervals[1:]
	if steps := len(read(rules(t, ""), &job.History).steps); steps != 4 {
		t.Errorf("counted %d steps, want the 4 whole ones", steps)
	}
}

func TestOptimizerWithNoLoopInSight(t *testing.T) {
	job := jobtest.New()
	for range 4 {
		job.Call(forward, 1, 1)
		job.Call(optimizer, -1, -1)
	}
	got := read(rules(t, ""), &job.History)
	// Nothing shows that the last update is over.
	if len(got.steps) != 3 || got.Source() != "the optimizer's steps" || got.Guessed() {
		t.Errorf("%d steps from %s", len(got.steps), got.Source())
	}
}

func TestTimeSlices(t *testing.T) {
	job := jobtest.New()
	job.Call("work", 1, 1)
	// Two seconds hold two whole slices.
	for range 200 {
		next := job.Intervals[len(job.Intervals)-1]
		next.Start = next.Start.Add(jobtest.Pause)
		job.Intervals = append(job.Intervals, next)
	}
	if got := read(rules(t, ""), &job.History); !got.NoLoop() || len(got.steps) != 2 {
		t.Errorf("%d steps from %s", len(got.steps), got.Source())
	}
}

func TestTracedLoopHasNoSteps(t *testing.T) {
	job := jobtest.New()
	job.Call("/env/site-packages/jax/_src/pjit.py:_trace_for_jit", 0, 0)
	compiling := job.Intervals[0]
	model := &record.Function{File: "/app/train.py", Name: "model", Loops: []record.Loop{{First: 10, Last: 40, Line: 10}}}
	for i := range 100 {
		layer := compiling
		layer.Start = job.Process.End.Add(time.Duration(i) * 10 * jobtest.Pause)
		layer.Stack = &record.Stack{Frames: append([]record.Frame{{Function: model, Line: 11, Position: 20 + i%2}}, compiling.Stack.Frames...)}
		layer.Changes = []record.Change{{Origin: record.Origin{Pool: jobtest.Pool, Stack: layer.Stack}, Bytes: 1, Blocks: 1}}
		job.Intervals = append(job.Intervals, layer)
	}
	if plan := phase.Detect(rules(t, ""), &job.History).Plan(); !plan.NoLoop() {
		t.Errorf("the steps are from %s", plan.Source())
	}
}
