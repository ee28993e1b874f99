// Command bench measures what tracing costs. Run it with "make bench".
//
// The cost of a trap belongs to the machine, so the yardstick is a set of empty
// probes on the same instructions. Each workload runs in one process, since two
// can differ by more than the effect, and in each round takes one turn under
// every arm, in random order. The Llama, whose steps are long, runs in [twins].
//
// It exits with 1 if the added cost per CUDA tensor is far above its target.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"
)

// target bounds memphase's added cost per CUDA tensor, as a multiple of empty probes'. It leaves room for a busy host.
const target = 2.5

type options struct {
	memphase      string
	rounds, pairs int
	only, without string
	long          time.Duration
}

func main() {
	var opts options
	flag.StringVar(&opts.memphase, "memphase", "bin/memphase", "the `binary` to measure")
	flag.IntVar(&opts.rounds, "rounds", 15, "rounds for each workload")
	flag.IntVar(&opts.pairs, "pairs", 150, "pairs of the Llama's steps for each arm and twin")
	flag.StringVar(&opts.only, "only", "", "run a `list` of workloads: cuda, cpu, thread, threads, llama, wide, syscall, jobs or one of them, failures, own, scale")
	flag.StringVar(&opts.without, "without", "", "leave out the arms whose names have any of a `list` of words")
	flag.DurationVar(&opts.long, "long", 2*time.Minute, "the `time` for which the Llama runs under the default budget, alone and in eight processes; under 1% it takes three times that, and each job half")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, opts)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, opts options) error {
	wanted := func(name string) bool { return opts.only == "" || slices.Contains(strings.Split(opts.only, ","), name) }
	chosen := slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool { return !wanted(w.name) })
	wantsJobs := wanted("jobs") || slices.ContainsFunc(hardJobs, func(j hardJob) bool { return wanted(j.name) })
	switch _, err := os.Stat(opts.memphase); {
	case len(chosen) == 0 && !wantsJobs && !wanted("own") && !wanted("scale") && !wanted("failures"):
		return fmt.Errorf("no workload is named %q", opts.only)
	case opts.rounds < 1 || opts.pairs < 1:
		return errors.New("-rounds and -pairs must be at least 1")
	case os.Geteuid() != 0:
		return errors.New("needs root; make bench gets it through sudo")
	case err != nil:
		return fmt.Errorf("%w; run make build", err)
	}

	fmt.Println(describeMachine())
	fmt.Printf("Thread CPU time of each turn's fastest batch: medians of %d paired rounds [95%% bootstrap interval]\n", opts.rounds)
	var missed []string
	for _, load := range chosen {
		if load.inTwins {
			if err := measureInTwins(ctx, load, opts, os.Stdout); err != nil {
				return fmt.Errorf("%s: %w", load.title, err)
			}
			continue
		}
		r, err := measure(ctx, load, opts)
		if err != nil {
			return fmt.Errorf("%s: %w", load.title, err)
		}
		r.print(os.Stdout)
		if r.missesTarget() {
			missed = append(missed, load.title)
		}
	}
	if wantsJobs {
		if err := measureHardJobs(ctx, opts.memphase, opts.long/2, wanted, os.Stdout); err != nil {
			return err
		}
	}
	printLatencies(os.Stdout)
	if wanted("failures") {
		if err := measureFailures(ctx, opts.memphase, os.Stdout); err != nil {
			return fmt.Errorf("failed allocations: %w", err)
		}
	}
	if wanted("own") {
		own, err := measureOwn(ctx, opts.memphase, 8, opts.long)
		if err != nil {
			return fmt.Errorf("memphase's own cost: %w", err)
		}
		own.print(os.Stdout)
	}
	if wanted("scale") {
		if err := measureScaling(ctx, opts.memphase, os.Stdout); err != nil {
			return err
		}
	}
	if missed != nil {
		return fmt.Errorf("over %gx the cost of empty probes: %s", target, strings.Join(missed, ", "))
	}
	return nil
}

// measure takes rounds in one worker, each with a turn under every arm.
func measure(ctx context.Context, load workload, opts options) (*result, error) {
	w, err := startWorker(ctx, load)
	if err != nil {
		return nil, err
	}
	defer w.stop()

	order, absent := chooseArms(append([]arm{untraced}, load.arms...), opts.without)
	r := &result{workload: load, description: w.description, absent: absent}
	for range opts.rounds {
		rand.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		times := make(round)
		for _, a := range order {
			err := watcherOf(ctx, a, opts.memphase, load.layer)(w, func() (int64, error) {
				t, err := w.takeTurn()
				times[a] = t.Nanoseconds
				return t.Bytes, err
			})
			if err != nil {
				return nil, fmt.Errorf("%s: %w", a, cmp.Or(context.Cause(ctx), err))
			}
		}
		r.rounds = append(r.rounds, times)
	}
	return r, nil
}

// measureInTwins prints the slowdown under each arm as it is known, and then under the budgets.
func measureInTwins(ctx context.Context, load workload, opts options, out io.Writer) error {
	t, err := startTwins(ctx, load)
	if err != nil {
		return err
	}
	defer t.stop()

	fmt.Fprintf(out, "\n%s: %s; against an untraced twin, in %d pairs of steps\n", load.title, t[0].description, 2*opts.pairs)
	arms, absent := chooseArms(append([]arm{untraced}, load.arms...), opts.without)
	slowdowns := make(map[arm]float64)
	for _, a := range arms {
		c, err := t.compare(watcherOf(ctx, a, opts.memphase, load.layer), opts.pairs)
		if err != nil {
			return fmt.Errorf("%s: %w", a, cmp.Or(context.Cause(ctx), err))
		}
		slowdowns[a] = c.slowdown()
		fmt.Fprintf(out, "  %-20s\t%v\n", a, c)
	}
	for _, a := range load.arms {
		if absent[a] != nil {
			fmt.Fprintf(out, "  %-20s\tnot run: %v\n", a, absent[a])
		}
	}
	if slowdowns[paused] == 0 || opts.long == 0 {
		return nil
	}
	for _, g := range []governed{{budget: "5%", length: opts.long}, {budget: "1%", length: 3 * opts.long}} {
		if err := g.measure(ctx, opts.memphase, t[0]); err != nil {
			return fmt.Errorf("under %s: %w", g.budget, err)
		}
		g.print(out, slowdowns[paused])
	}
	return nil
}
