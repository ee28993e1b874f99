package main

import (
	"context"
	"fmt"
	"io"
	"text/tabwriter"
	"time"
)

// A dimension is one of the SCALES in worker.py.
type dimension struct {
	name  string
	small int
}

var dimensions = []dimension{{"blocks", 200_000}, {"stacks", 2_000}, {"steps", 2_000}, {"processes", 10}}

// A sizing is what memphase costs once a job has been grown to some size under its eyes.
type sizing struct {
	// Views is the time of a tensor, in those of a view.
	Views  float64
	bytes  int64
	report time.Duration
}

func measureSize(ctx context.Context, memphase, name string, size int) (s sizing, err error) {
	w, err := startWorker(ctx, workload{name: "cpu"})
	if err != nil {
		return s, err
	}
	defer w.stop()

	err = whileAttached(ctx, memphase, []int{w.pid()}, []string{"--max-overhead", "100%", "--no-holders"}, func(tracer int) (err error) {
		if err := w.ask(fmt.Sprintf("grow %s %d", name, size), &s); err != nil {
			return err
		}
		u, err := usageOf(tracer)
		s.bytes = u.bytes()
		return err
	}, func(recording string) error {
		start := time.Now()
		out, err := readReport(ctx, memphase, recording)
		if s.report = time.Since(start); err != nil {
			return err
		}
		return checkNoLoss(out)
	})
	return s, err
}

func measureScaling(ctx context.Context, memphase string, out io.Writer) error {
	fmt.Fprintln(out, "\nTen times the size")
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	defer table.Flush()
	fmt.Fprintln(table, "  \ta CPU tensor, in views\tmemphase's MB\treport's seconds")
	for _, d := range dimensions {
		for _, size := range []int{d.small, 10 * d.small} {
			s, err := measureSize(ctx, memphase, d.name, size)
			if err != nil {
				return fmt.Errorf("%d %s: %w", size, d.name, err)
			}
			fmt.Fprintf(table, "  %d %s\t%.2f\t%d\t%.2f\n", size, d.name, s.Views, s.bytes/1_000_000, s.report.Seconds())
		}
	}
	return nil
}
