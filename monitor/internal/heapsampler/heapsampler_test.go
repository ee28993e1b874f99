package heapsampler

import (
	"errors"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/monitor/internal/governor"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

var start = time.Unix(1_800_000_000, 0)

// A job takes a second a step, and is drained after each. It is its own tracer.
type job struct {
	// growth is the heap's in each step, and tensorCost and windowCost are the overhead of probes in each step.
	growth                 int64
	tensorCost, windowCost time.Duration
	// refusal is the answer to WatchHeap.
	refusal error
	// adjust, if set, changes what is observed.
	adjust func(*job, *Observation)

	step                int
	watched, hasSamples bool
	// checks has the argument of each CheckHeapSamples.
	checks  []time.Duration
	cost    tracer.Cost
	sampled int64
	// opens and closes have the steps after which a window was asked for, and closed.
	opens, closes []int
}

func (j *job) Now() time.Time                    { return start.Add(time.Duration(j.step) * time.Second) }
func (j *job) Cost(record.ProcessID) tracer.Cost { return j.cost }
func (j *job) HeapWatched(record.ProcessID) bool { return j.watched }

func (j *job) WatchHeap(record.ProcessID, int64) error {
	j.opens, j.watched = append(j.opens, j.step), j.refusal == nil
	return j.refusal
}

func (j *job) SuspendHeap(record.ProcessID) {
	j.closes, j.watched, j.hasSamples = append(j.closes, j.step), false, true
}

func (j *job) CheckHeapSamples(_ record.ProcessID, survivedFor time.Duration) {
	j.checks = append(j.checks, survivedFor)
}

func (j *job) UnwatchHeap(record.ProcessID) { j.watched, j.hasSamples = false, false }

func (j *job) run(steps int) *Sampler {
	s := New(j)
	for j.step = 1; j.step <= steps; j.step++ {
		j.cost.Tensors += j.tensorCost
		if j.watched {
			j.cost.Heap, j.sampled = j.cost.Heap+j.windowCost, j.sampled+j.growth
		}
		o := Observation{
			Steps: j.step, WatchedSteps: j.step, Sampled: j.sampled, LeakFound: j.sampled > 0, Allowance: governor.HeapAllowance{Affordable: true, Rested: true},
			StepAt: func(t time.Time) int { return int(t.Sub(start) / time.Second) },
			EndOf:  func(step int) time.Time { return start.Add(time.Duration(step) * time.Second) },
			GrowthSince: func(step int) int64 {
				if j.step == step {
					return 0
				}
				return j.growth
			},
		}
		if j.adjust != nil {
			j.adjust(j, &o)
		}
		s.Update(o)
	}
	return s
}

func TestWindows(t *testing.T) {
	const mib = 1 << 20
	for name, c := range map[string]struct {
		job
		steps         int
		opens, closes []int
	}{
		"a flat heap is left alone":        {job{}, 100, nil, nil},
		"rests double":                     {job{growth: mib}, 70, []int{2, 21, 45}, []int{16, 35, 59}},
		"a costly window needs more cause": {job{growth: mib, tensorCost: 20 * time.Millisecond}, 20, []int{15}, nil},
		"a costly window has fewer steps":  {job{growth: mib, windowCost: time.Second}, 100, []int{2}, []int{8}},
		"a hopeless window ends at once":   {job{growth: mib, windowCost: 6 * time.Second}, 100, []int{2}, []int{3}},
		"a busy process is tried again":    {job{growth: mib, refusal: tracer.ErrBusy}, 4, []int{2, 3, 4}, nil},
		"another failure is not":           {job{growth: mib, refusal: errors.New("no malloc")}, 100, []int{2}, nil},
		"the budget comes first":           {job{growth: mib, adjust: func(j *job, o *Observation) { o.Allowance.Affordable = j.step >= 9 }}, 10, []int{9}, nil},
		"start-up is waited out":           {job{growth: mib, adjust: func(_ *job, o *Observation) { o.NoLoop = true }}, 10, []int{4}, nil},
		"an import closes it":              {job{growth: mib, adjust: func(j *job, o *Observation) { o.Preparing = j.step >= 5 }}, 20, []int{2}, []int{5}},
		"a search holds it open":           {job{growth: mib, adjust: func(j *job, o *Observation) { o.SearchPending = j.step < 25 }}, 26, []int{2}, []int{25}},
		"the tracer closes it":             {job{growth: mib, adjust: func(j *job, _ *Observation) { j.watched = j.watched && j.step != 4 }}, 10, []int{2, 9}, nil},
	} {
		c.run(c.steps)
		if diff := cmp.Diff([][]int{c.opens, c.closes}, [][]int{c.job.opens, c.job.closes}); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestWindowWaits(t *testing.T) {
	for name, adjust := range map[string]func(*job, *Observation){
		"for tensors":     func(_ *job, o *Observation) { o.TensorsPaused = true },
		"for the ceiling": func(_ *job, o *Observation) { o.Allowance.Rested = false },
	} {
		j := job{growth: 1 << 20, adjust: adjust}
		if s := j.run(5); !s.Waits() || j.opens != nil {
			t.Errorf("%s: it waits: %t, and has opened at %v", name, s.Waits(), j.opens)
		}
	}
}

func inBursts(length int, cost time.Duration) *job {
	return &job{growth: 1 << 20, windowCost: cost, adjust: func(j *job, o *Observation) {
		o.Allowance.MustClose = j.watched && j.step-j.opens[len(j.opens)-1] >= length
		o.Allowance.Rested = j.closes == nil || j.step-j.closes[len(j.closes)-1] >= 2
	}}
}

func TestBursts(t *testing.T) {
	for name, c := range map[string]struct {
		length int
		cost   time.Duration
		opens  []int
	}{
		"together they see enough":                {5, time.Millisecond, []int{2, 9, 16, 23}},
		"with no two steps, their cost ends them": {1, time.Second, []int{2, 5, 8}},
	} {
		j := inBursts(c.length, c.cost)
		j.run(c.opens[len(c.opens)-1] + c.length + 2)
		if diff := cmp.Diff(c.opens, j.opens); diff != "" || j.watched {
			t.Errorf("%s: the probes are on: %t\n%s", name, j.watched, diff)
		}
	}
}

func TestSamplesAreCheckedAndThenForgotten(t *testing.T) {
	const closed = 3
	kept := int(keptSamples / time.Second)
	for steps, want := range map[int]bool{closed + kept: true, closed + kept + 1: false} {
		j := inBursts(1, 6*time.Second)
		j.run(steps)
		if j.hasSamples != want || len(j.checks) < 7 || j.checks[0] != survivedSteps*time.Second {
			t.Errorf("after step %d, the samples are kept: %t, and were checked for %v", steps, j.hasSamples, j.checks)
		}
	}
}
