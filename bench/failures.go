package main

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"
)

// heldBlocks are live while allocations fail, and so are what the kernel side lists.
const heldBlocks = 20_000

// measureFailures prints what a failed CUDA allocation costs the job, by itself and among a thousand a second.
func measureFailures(ctx context.Context, memphase string, out io.Writer) error {
	const rounds, storm, period = 5, 5000, time.Millisecond
	w, err := startWorker(ctx, workloads[0])
	if err != nil {
		return err
	}
	defer w.stop()
	if err := w.ask(fmt.Sprint("hold ", heldBlocks), new(turn)); err != nil {
		return err
	}

	var first, untracedStorm, tracedStorm []float64
	fail := func(count int, times *[]float64) error {
		var t turn
		err := w.ask(fmt.Sprint("fail ", count, " ", period.Seconds()), &t)
		*times = append(*times, t.Nanoseconds)
		return err
	}
	for range rounds {
		if err := fail(storm, &untracedStorm); err != nil {
			return err
		}
		err := whileAttached(ctx, memphase, []int{w.pid()}, nil, func(int) error {
			if err := fail(1, &first); err != nil {
				return err
			}
			return fail(storm, &tracedStorm)
		}, unchecked)
		if err != nil {
			return err
		}
	}

	median := func(times []float64) time.Duration {
		return time.Duration(slices.Sorted(slices.Values(times))[len(times)/2])
	}
	untraced, added := median(untracedStorm), median(tracedStorm)-median(untracedStorm)
	fmt.Fprintf(out, "\nA failed CUDA allocation beside %d live blocks, which untraced takes %v; medians of %d rounds\n", heldBlocks, untraced, rounds)
	fmt.Fprintf(out, "  the first takes %v\n", median(first))
	fmt.Fprintf(out, "  at one every %v, each takes %v more: %.1f%% of the time\n", period, added, 100*added.Seconds()/period.Seconds())
	return nil
}
