// Command bench measures what tracing costs. Run it with "make bench".
//
// The cost of a trap belongs to the machine, so the yardstick is a set of empty
// probes on the same instructions. Each workload runs in one process, since two
// can differ by more than the effect, and in each round takes one turn under
// every arm, in random order.
//
// It exits with 1 if the added cost per CUDA tensor is far above its target.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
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
	rounds        int
	only, without string
	long          time.Duration
}

func main() {
	var opts options
	flag.StringVar(&opts.memphase, "memphase", "bin/memphase", "the `binary` to measure")
	flag.IntVar(&opts.rounds, "rounds", 15, "rounds for each workload")
	flag.StringVar(&opts.only, "only", "", "run a `list` of workloads: cuda, cpu, thread, threads, llama, wide, syscall, failures, own, scale")
	flag.StringVar(&opts.without, "without", "", "leave out the arms whose names have any of a `list` of words")
	flag.DurationVar(&opts.long, "long", 2*time.Minute, "the `time` for which the Llama runs under the default budget, alone and in eight processes; under 1% it takes three times that")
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
	switch _, err := os.Stat(opts.memphase); {
	case len(chosen) == 0 && !wanted("own") && !wanted("scale") && !wanted("failures"):
		return fmt.Errorf("no workload is named %q", opts.only)
	case opts.rounds < 1:
		return errors.New("-rounds must be at least 1")
	case os.Geteuid() != 0:
		return errors.New("needs root; make bench gets it through sudo")
	case err != nil:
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

	r := &result{workload: load, description: w.description, absent: make(map[arm]error)}
	under := func(insider string) func() (turn, error) {
		return func() (turn, error) { return w.takeTurnUnder(insider) }
	}
	arms := map[arm]func() (turn, error){
		untraced:       w.takeTurn,
		empty:          func() (turn, error) { return probes.around(w.takeTurn) },
		traced:         func() (turn, error) { return traceTurn(ctx, opts.memphase, w, load.layer) },
		native:         func() (turn, error) { return traceTurn(ctx, opts.memphase, w, load.layer, "--native") },
		paused:         func() (turn, error) { return pausedTurn(ctx, opts.memphase, w, probes) },
		bystander:      func() (turn, error) { return bystanderTurn(ctx, opts.memphase, w) },
		history:        under("history-python"),
		historyDefault: under("history-default"),
		memray:         under("memray-python"),
		memrayNative:   under("memray-native"),
		heaptrack:      under("heaptrack"),
		memleak:        func() (turn, error) { return memleakTurn(ctx, w) },
	}
	order := []arm{untraced}
	for _, a := range load.arms {
		if opts.without != "" && slices.ContainsFunc(strings.Split(opts.without, ","), func(word string) bool { return strings.Contains(string(a), word) }) {
			continue
		}
		if r.absent[a] = missing(a); r.absent[a] == nil {
			order = append(order, a)
		}
	}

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
	if r.has(paused) && opts.long > 0 {
		for _, g := range []governed{{budget: "5%", length: opts.long}, {budget: "1%", length: 3 * opts.long}} {
			if err := g.measure(ctx, opts.memphase, w, probes); err != nil {
				return nil, fmt.Errorf("under %s: %w", g.budget, err)
			}
			r.governed = append(r.governed, g)
		}
	}
	return r, nil
}
