package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// A governed run is one long attach whose credit is spent.
//
// A machine's speed drifts by more than the budget, so no turn without a tracer can serve
// as the yardstick of a long run. Instead each window is set against the steps in the
// pauses around it, and a pause against no tracer in [twins].
type governed struct {
	budget string
	length time.Duration
	// cycles are each a pause and a window. They have the time that was
	// taken as traced, and what it would have been if all were paused.
	cycles []round
	// probed is the share of the steps that had probes on tensors, and claimed the share of the time that memphase says they took.
	probed, claimed float64
}

type step struct {
	nanoseconds float64
	probed      bool
}

// stepUntil takes steps until enough says so. Whether probes are on is read from the worker's code.
func stepUntil(w *worker, probes *emptyProbes, enough func(last step) bool) (steps []step, err error) {
	for before := true; len(steps) == 0 || !enough(steps[len(steps)-1]); {
		t, err := w.takeStep()
		if err != nil {
			return nil, err
		}
		after, err := probes.trapping()
		if err != nil {
			return nil, err
		}
		steps, before = append(steps, step{t.Nanoseconds, before || after}), after
	}
	return steps, nil
}

func awaitPause(w *worker, probes *emptyProbes) error {
	deadline := time.Now().Add(2 * time.Minute)
	steps, err := stepUntil(w, probes, func(last step) bool { return !last.probed || time.Now().After(deadline) })
	if err == nil && steps[len(steps)-1].probed {
		return errors.New("memphase never paused")
	}
	return err
}

// inPause does some work under a budget so small that the first pause outlasts it.
func inPause(ctx context.Context, memphase string, w *worker, do work) error {
	probes, err := newEmptyProbes(w.pid())
	if err != nil {
		return err
	}
	defer probes.close()
	return whileAttached(ctx, memphase, []int{w.pid()}, []string{"--credit", "0s", "--max-overhead", "0.01%", "--no-holders"}, func(int) error {
		if err := awaitPause(w, probes); err != nil {
			return err
		}
		return do.run()
	}, unchecked)
}

func (g *governed) measure(ctx context.Context, memphase string, w *worker) error {
	probes, err := newEmptyProbes(w.pid())
	if err != nil {
		return err
	}
	defer probes.close()
	return whileAttached(ctx, memphase, []int{w.pid()}, []string{"--credit", "0s", "--max-overhead", g.budget}, func(int) error {
		if err := awaitPause(w, probes); err != nil {
			return err
		}
		start := time.Now()
		steps, err := stepUntil(w, probes, func(last step) bool { return time.Since(start) > g.length && !last.probed })
		g.cycles, g.probed = cyclesOf(steps)
		return err
	}, func(recording string) error {
		claim, err := readOverhead(ctx, memphase, recording)
		g.claimed = claim.Share
		return err
	})
}

// cyclesOf gives each window the steps since the last one.
func cyclesOf(steps []step) (cycles []round, probed float64) {
	const near = 6
	sum := func(steps []step, probed bool) (total, n float64) {
		for _, s := range steps {
			if s.probed == probed {
				total, n = total+s.nanoseconds, n+1
			}
		}
		return total, n
	}
	for from, i := 0, 1; i < len(steps); i++ {
		if !steps[i].probed {
			continue
		}
		first := i
		for i < len(steps) && steps[i].probed {
			i++
		}
		around, n := sum(steps[max(0, first-near):min(len(steps), i+near)], false)
		pause, _ := sum(steps[from:first], false)
		window, length := sum(steps[first:i], true)
		cycles, from = append(cycles, round{traced: pause + window, paused: pause + length*around/n}), i
	}
	_, n := sum(steps, true)
	return cycles, n / float64(len(steps))
}

func overPaused(cycles []round) float64 {
	var taken, base float64
	for _, c := range cycles {
		taken, base = taken+c[traced], base+c[paused]
	}
	return taken / base
}

func (g *governed) print(out io.Writer, inPause float64) {
	if len(g.cycles) == 0 {
		fmt.Fprintf(out, "  memphase under %s\tno window came in %v\n", g.budget, g.length)
		return
	}
	low, high := statistic(overPaused).interval(g.cycles)
	fmt.Fprintf(out, "  memphase under %s\t%.3f, of which the windows are %.3f [%.3f, %.3f]: %d, with %.0f%% of the steps; it reports %.1f%%\n",
		g.budget, overPaused(g.cycles)*inPause, overPaused(g.cycles), low, high, len(g.cycles), 100*g.probed, 100*g.claimed)
}
