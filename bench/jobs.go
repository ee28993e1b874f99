package main

import (
	"context"
	_ "embed"
	"fmt"
	"io"
	"math"
	"text/tabwriter"
	"time"
)

//go:embed jobs.py
var jobsSource string

// A hardJob is one of those in jobs.py.
type hardJob struct {
	name, title string
	// paced is set if most of its step is a wait, so that the machine's speed says little about it.
	paced bool
}

var hardJobs = []hardJob{
	{"pool", "a pool of 32 threads", false},
	{"loader", "new loader workers in each epoch", false},
	{"mallocs", "a leak among many mallocs", true},
	{"maps", "mmap and munmap", false},
	{"deep", "the same under 900 frames", false},
	{"recursion", "deep recursion", false},
	{"noloop", "tensors, with no loop", false},
	{"waits", "waits for its GPU", true},
}

// A timedStep has the seconds of a step, and those of the yardstick in it.
type timedStep struct{ Seconds, Yardstick float64 }

// stepsFor takes the steps of some time. The job runs on by itself.
func stepsFor(w *worker, length time.Duration) (steps []timedStep, err error) {
	for seconds := 0.0; seconds < length.Seconds(); seconds += steps[len(steps)-1].Seconds {
		steps = append(steps, timedStep{})
		if err := w.replies.Decode(&steps[len(steps)-1]); err != nil {
			return nil, fmt.Errorf("read a step: %w", err)
		}
	}
	return steps, nil
}

// pace is the mean step, in yardsticks unless the job is paced.
func (j hardJob) pace(steps []timedStep) float64 {
	var seconds, yardsticks float64
	for _, s := range steps {
		seconds, yardsticks = seconds+s.Seconds, yardsticks+s.Yardstick
	}
	if j.paced {
		yardsticks = float64(len(steps))
	}
	return seconds / yardsticks
}

// worstPace is the highest pace of any two seconds.
func (j hardJob) worstPace(steps []timedStep) (worst float64) {
	var seconds float64
	for first, last := 0, 0; last < len(steps); last++ {
		for seconds += steps[last].Seconds; seconds-steps[first].Seconds >= 2; first++ {
			seconds -= steps[first].Seconds
		}
		if seconds >= 2 {
			worst = math.Max(worst, j.pace(steps[first:last+1]))
		}
	}
	return worst
}

// measure attaches with default flags but no credit, between two stretches without a tracer.
func (j hardJob) measure(ctx context.Context, memphase string, length time.Duration, out io.Writer) error {
	// The first five steps have every tensor, and a job with no loop has windows of a second for steps.
	const firstSteps = 6 * time.Second
	load := workload{name: j.name, source: jobsSource}
	if j.name == "waits" {
		load.onGPU, load.env = true, []string{"STANDIN_KERNEL_US=1000"}
	}
	w, err := startWorker(ctx, load)
	if err != nil {
		return err
	}
	defer w.stop()
	before, err := stepsFor(w, length/4)
	if err != nil {
		return err
	}
	var first, steps, after []timedStep
	var claim overhead
	err = whileAttached(ctx, memphase, []int{w.pid()}, []string{"--credit", "0s"}, func(int) (err error) {
		if first, err = stepsFor(w, firstSteps); err == nil {
			steps, err = stepsFor(w, length)
		}
		return err
	}, func(recording string) (err error) {
		// The steps of memphase's last moments are still to be read.
		if _, err = stepsFor(w, time.Second); err == nil {
			after, err = stepsFor(w, length/4)
		}
		if err == nil {
			claim, err = readOverhead(ctx, memphase, recording)
		}
		return err
	})
	if err != nil {
		return err
	}
	base := j.pace(append(before, after...))
	fmt.Fprintf(out, "  %s\t%.3f\t%.2f (%.2f)\t%.1f%%\t%.1f%%\t%.0f%%\n", j.title, j.pace(steps)/base, j.worstPace(steps)/base, j.worstPace(before)/base,
		100*(1-base/j.pace(append(first, steps...))), 100*claim.Share, 100*claim.Watched)
	return nil
}

// measureHardJobs prints what the default budget comes to in the jobs that are wanted.
func measureHardJobs(ctx context.Context, memphase string, length time.Duration, wanted func(name string) bool, out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	defer table.Flush()
	fmt.Fprintf(table, "\nUnder the default budget, for %v\tslowdown\tworst 2 s (untraced)\ttime lost\treported\tsteps in full\n", length)
	for _, j := range hardJobs {
		if !wanted("jobs") && !wanted(j.name) {
			continue
		}
		if err := j.measure(ctx, memphase, length, table); err != nil {
			return fmt.Errorf("%s: %w", j.title, err)
		}
	}
	return nil
}
