// Command bench measures what tracing costs. Run it with "make bench".
//
// The cost of a trap belongs to the machine, so the yardstick is a set of empty
// probes on the same instructions. Each workload runs in one process, since two
// can differ by more than the effect, and in each round takes one turn under
// every arm, in random order.
//
// It exits with 1 if the added cost per tensor misses the target.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

// target bounds memphase's added cost per tensor, as a multiple of empty probes'.
const target = 2.5

type options struct {
	memphase string
	rounds   int
	history  bool
	native   bool
	only     string
}

func main() {
	var opts options
	flag.StringVar(&opts.memphase, "memphase", "bin/memphase", "the `binary` to measure, or empty to leave it out")
	flag.IntVar(&opts.rounds, "rounds", 15, "rounds for each workload")
	flag.BoolVar(&opts.history, "history", false, "also measure torch's _record_memory_history, with Python stacks")
	flag.BoolVar(&opts.native, "native", false, "also measure memphase --native")
	flag.StringVar(&opts.only, "only", "", "run one `workload`: cuda, cpu or llama")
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
	chosen := slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool {
		return opts.only != "" && w.name != opts.only
	})
	switch _, err := os.Stat(opts.memphase); {
	case len(chosen) == 0:
		return fmt.Errorf("no workload is named %q", opts.only)
	case opts.rounds < 1:
		return errors.New("-rounds must be at least 1")
	case os.Geteuid() != 0:
		return errors.New("needs root; make bench gets it through sudo")
	case opts.memphase != "" && err != nil:
		return fmt.Errorf("%w; run make build", err)
	}

	fmt.Println(describeMachine())
	fmt.Printf("Thread CPU time of each turn's fastest batch: medians of %d paired rounds [95%% bootstrap interval]\n", opts.rounds)
	var missed []string
	for _, load := range chosen {
		r, err := measure(ctx, load, opts)
		if err != nil {
			return fmt.Errorf("%s: %w", load.title, err)
		}
		r.print(os.Stdout)
		if r.missesTarget() {
			missed = append(missed, load.title)
		}
	}
	if missed != nil {
		return fmt.Errorf("over %gx the cost of empty probes: %s", target, strings.Join(missed, ", "))
	}
	return nil
}

func measure(ctx context.Context, load workload, opts options) (*result, error) {
	w, err := startWorker(ctx, load)
	if err != nil {
		return nil, err
	}
	defer w.stop()

	probes, err := newEmptyProbes(w.pid())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", empty, err)
	}
	defer probes.close()

	arms := map[arm]func() (turn, error){
		untraced: w.takeTurn,
		empty:    func() (turn, error) { return probes.around(w.takeTurn) },
	}
	if opts.memphase != "" {
		arms[traced] = func() (turn, error) { return traceTurn(ctx, opts.memphase, w, load.layer) }
	}
	if opts.memphase != "" && opts.native {
		arms[native] = func() (turn, error) { return traceTurn(ctx, opts.memphase, w, load.layer, "--native") }
	}
	if opts.history && load.name == "cuda" {
		arms[history] = w.takeTurnWithHistory
	}

	r := &result{workload: load, description: w.description}
	order := slices.Collect(maps.Keys(arms))
	for range opts.rounds {
		rand.Shuffle(len(order), func(i, j int) { order[i], order[j] = order[j], order[i] })
		times := make(round)
		for _, a := range order {
			t, err := arms[a]()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", a, cmp.Or(context.Cause(ctx), err))
			}
			times[a] = t.Nanoseconds
		}
		r.rounds = append(r.rounds, times)
	}
	return r, nil
}
