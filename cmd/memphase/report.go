package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/html"
	"github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/exporter/otlp"
	"github.com/memphase/memphase/exporter/pprof"
	"github.com/memphase/memphase/internal/recordings"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
)

type reportFlags struct {
	readingFlags
	out        outputFlags
	endpoint   string
	failOnLeak bool
	failOnPeak string
	// peakLimit is failOnPeak in bytes, or zero.
	peakLimit int64
}

func newReportCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report [flags] FILE...",
		Short: "Diagnose recordings: as text, JSON, a web page, a profile, spans or PyTorch's snapshot",
		Long: "Diagnose recordings, finished or still growing. A FILE may be a folder of them, and\n" +
			"the ranks of each job are compared. It needs no privileges. --phase NAME=FUNCTION,\n" +
			"--step and --rules replace the rules that a recording was made with.",
		Example: `  memphase report job.db
  memphase report -o job.html job.db
  memphase report -o job.pprof job.db && go tool pprof -top -lines job.pprof
  memphase report -o job.pickle job.db
  memphase report --rank 3 --phase forward --steps 100-200 --format json job.db
  memphase report --job 8812 /shared/recordings`,
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := f.check(paths); err != nil {
				return misuse("%w", err)
			}
			if cmd.Flags().Changed("fail-on-peak") {
				var err error
				if f.peakLimit, err = parseSize("--fail-on-peak", f.failOnPeak, 1, "70GiB"); err != nil {
					return err
				}
			}
			return f.report(cmd.Context(), paths)
		},
	}
	flags := cmd.Flags()
	f.out.register(flags, "text", "json", "html", "pprof", "otlp", "torch")
	flags.BoolVar(&f.failOnLeak, "fail-on-leak", false, "exit with 3 if any problem is found")
	flags.StringVar(&f.failOnPeak, "fail-on-peak", "", "exit with 3 if a GPU's tensors, or with no GPU a process's resident memory, ever took over this `size`")
	f.registerPickers(flags)
	f.register(flags)
	registerEndpoint(flags, &f.endpoint)
	return cmd
}

func (f *reportFlags) check(paths []string) error {
	if err := cmp.Or(f.readingFlags.check(), f.out.check()); err != nil {
		return err
	}
	switch spans := f.out.format == "otlp"; {
	case len(paths) == 0:
		return errors.New("report needs a recording: memphase run and attach make them")
	case !spans && f.endpoint != "":
		return errors.New("--otlp-endpoint has no use in a " + f.out.format + " report: add --format otlp")
	case !spans:
		return nil
	case f.out.path != "":
		return errors.New("--format otlp writes no file: leave out -o")
	case !otlp.Configured(f.endpoint):
		return errors.New("--format otlp needs a back end: give --otlp-endpoint URL, or set OTEL_EXPORTER_OTLP_ENDPOINT")
	}
	return otlp.CheckEndpoint(f.endpoint)
}

func (f *reportFlags) report(ctx context.Context, paths []string) error {
	if err := f.out.checkFree(); err != nil {
		return err
	}
	defer f.done()
	set, err := f.open(paths)
	if err != nil {
		return err
	}
	var report *diagnose.Report
	var errs []error
	if f.out.format == "otlp" {
		report, err = set.Visit(f.rulesFor, func(path string, part *diagnose.Analysis, sent []record.Sent) {
			errs = append(errs, f.send(ctx, path, part, sent))
		})
	} else {
		report, err = set.Report(f.rulesFor, f.anew())
	}
	if err != nil {
		return err
	}
	for _, warning := range set.Warnings() {
		sayTo(f.status, warning.Error())
	}
	if report, err = f.narrow(report); err != nil {
		return err
	}
	if f.out.format != "otlp" {
		errs = append(errs, f.out.deliver(func(w io.Writer) error { return f.write(w, set, report) }))
	}
	if f.done(); errors.Join(errs...) != nil || !f.failOnLeak && f.peakLimit == 0 {
		return errors.Join(errs...)
	}
	return f.judge(report, set.Skipped)
}

func (f *reportFlags) write(w io.Writer, set *recordings.Set, report *diagnose.Report) error {
	defer f.done()
	write, size := pprof.Write, pprof.Size
	var wanted []*diagnose.Process
	switch f.out.format {
	case "text":
		return f.out.style().Write(w, report)
	case "json":
		return json.Write(w, report)
	case "torch":
		return f.writePickle(w, set, report)
	case "html":
		write = html.Write
		wanted, size = html.Charted(report)
	default:
		for i := range report.Processes {
			wanted = append(wanted, &report.Processes[i])
		}
	}
	charts, err := set.Charts(f.rulesFor, report, wanted, size)
	if err != nil {
		return err
	}
	return write(w, report, charts)
}

// send exports what the back end does not have yet, and notes that in the recording.
func (f *reportFlags) send(ctx context.Context, path string, part *diagnose.Analysis, sent []record.Sent) error {
	// A mark stands for all of a process up to some step.
	partial := f.filter.SplitsProcesses() || f.steps.Limited
	if partial {
		sent = nil
	}
	warn := func(err error) { sayTo(f.status, err.Error()) }
	f.status.Set("sending " + path)
	exporter, err := otlp.New(otlp.Config{Endpoint: f.endpoint, Sent: sent, Warn: warn, Patient: true})
	if err != nil {
		return err
	}
	exporter.Update(part, true)
	stats, err := exporter.Close(untilInterrupted(ctx))

	news := "sent " + english.Plural(stats.Spans, "span", "") + " to " + stats.Endpoint
	if stats.SkippedSteps > 0 {
		news += ", which already had " + english.Plural(stats.SkippedSteps, "step", "")
	}
	if stats.Spans > 0 {
		news += "; start at trace " + stats.TraceID
	}
	if stats.Spans > 0 && !partial {
		if err := recfile.MarkSent(path, exporter.Sent()); err != nil {
			warn(fmt.Errorf("the next export will send these spans again: %w", err))
		}
	}
	if stats.Spans > 0 || err == nil {
		sayTo(f.status, path+": "+news)
	}
	return err
}
