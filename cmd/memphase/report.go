package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/exporter/otlp"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/internal/recordings"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

var writers = map[string]func(io.Writer, *diagnose.Report) error{"text": text.Write, "json": json.Write}

type reportFlags struct {
	format, output string
	phases         []string
	step           string
	rulePaths      []string
	ruleFiles      []record.RuleFile
	endpoint       string
	failOnLeak     bool
	job            string
	rank           int
	oneRank, full  bool
}

func newReportCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report [flags] FILE...",
		Short: "Diagnose recordings, or send them as spans",
		Long: "Diagnose recordings, finished or still growing. A FILE may be a folder of them, and\n" +
			"the ranks of each job are compared. It needs no privileges. --phase, --step and\n" +
			"--rules replace the rules that a recording was made with.",
		Example: "  memphase report --format json rank-*.db\n  memphase report --job 8812 /shared/recordings",
		RunE: func(cmd *cobra.Command, paths []string) error {
			f.oneRank = cmd.Flags().Changed("rank")
			if err := f.check(paths); err != nil {
				return misuse("%w", err)
			}
			return f.report(cmd, paths)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.format, "format", "text", "the `kind` of report: text, json or otlp")
	flags.StringVarP(&f.output, "output", "o", "", "the `file` to write, which must not exist (default: stdout)")
	flags.BoolVar(&f.failOnLeak, "fail-on-leak", false, "exit with 3 if any problem is found")
	flags.StringVar(&f.job, "job", "", "report only on the job with this `ID`, name or Slurm number")
	flags.IntVar(&f.rank, "rank", 0, "report only on the processes of rank `N`")
	flags.BoolVar(&f.full, "full", false, "analyse recordings anew, however long, and ignore the diagnosis stored in them")
	registerRules(flags, &f.phases, &f.step, &f.rulePaths)
	registerEndpoint(flags, &f.endpoint)
	return cmd
}

func (f *reportFlags) check(paths []string) (err error) {
	if f.ruleFiles, err = readRuleFiles(f.rulePaths); err != nil {
		return err
	}
	if _, err := phase.NewRules(f.phases, f.step, f.ruleFiles...); err != nil {
		return err
	}
	switch {
	case len(paths) == 0:
		return errors.New("report needs a recording: memphase run and attach make them")
	case f.rank < 0:
		return fmt.Errorf("--rank %d is negative: ranks count from 0", f.rank)
	case writers[f.format] != nil && f.endpoint != "":
		return errors.New("--otlp-endpoint has no use in a " + f.format + " report: add --format otlp")
	case writers[f.format] != nil:
		return nil
	case f.format != "otlp":
		return fmt.Errorf("this version has no format %q: use text, json or otlp", f.format)
	case f.oneRank:
		return errors.New("--format otlp sends every rank: leave out --rank")
	case f.output != "":
		return errors.New("--format otlp writes no file: leave out -o")
	case !otlp.Configured(f.endpoint):
		return errors.New("--format otlp needs a back end: give --otlp-endpoint URL, or set OTEL_EXPORTER_OTLP_ENDPOINT")
	}
	return otlp.CheckEndpoint(f.endpoint)
}

func (f *reportFlags) report(cmd *cobra.Command, paths []string) error {
	set, err := recordings.Open(paths, f.job)
	if err != nil {
		return err
	}
	var report *diagnose.Report
	var errs []error
	write := writers[f.format]
	if write != nil {
		ownRules := f.phases != nil || f.step != "" || f.ruleFiles != nil
		report, err = set.Report(f.rulesFor, f.full || ownRules)
	} else {
		report, err = set.Visit(f.rulesFor, func(path string, report *diagnose.Report, sent []record.Sent) {
			errs = append(errs, f.send(cmd.Context(), path, report, sent))
		})
	}
	if err != nil {
		return err
	}
	for _, warning := range set.Warnings() {
		complain(warning)
	}

	if f.oneRank {
		if report = report.Only(func(p *diagnose.Process) bool { return p.Rank == f.rank }); len(report.Processes) == 0 {
			return fmt.Errorf("no process has rank %d: leave out --rank to see which there are", f.rank)
		}
	}
	if write != nil {
		var out bytes.Buffer
		if err := write(&out, report); err != nil {
			return err
		}
		errs = append(errs, f.deliver(cmd.OutOrStdout(), out.Bytes()))
	}
	if err := errors.Join(errs...); err != nil || !f.failOnLeak {
		return err
	}
	return f.judge(report, set.Skipped)
}

// judge is the verdict of --fail-on-leak, which never passes in silence over what it has not seen.
func (f *reportFlags) judge(report *diagnose.Report, skipped []error) error {
	if report.HasProblem() {
		return exitError{status: exitProblem}
	}
	doubts := slices.Clone(report.Notes)
	if !slices.ContainsFunc(report.Processes, func(p diagnose.Process) bool { return p.Judged }) {
		doubts = append(doubts, "no process had enough steps to be judged")
	}
	whole := true
	for _, g := range cluster.New(report).Groups {
		if g.Missing != nil && !f.oneRank {
			whole, doubts = false, append(doubts, fmt.Sprintf("it has not seen %v, of %d", g.Missing, g.WorldSize))
		}
	}
	// If all of the job is here, the files that the user may not read are other people's.
	if slices.ContainsFunc(skipped, func(err error) bool { return f.job == "" || !whole || !errors.Is(err, fs.ErrPermission) }) {
		return errors.New("--fail-on-leak cannot pass, as a leak may be in what was passed over: name the files to judge, or if those are other people's, your --job")
	}
	for _, doubt := range doubts {
		complain(errors.New("--fail-on-leak passes, but " + doubt))
	}
	return nil
}

func (f *reportFlags) rulesFor(job *record.Job) (*phase.Rules, error) {
	phases, step, files := job.PhaseRules, job.StepRule, job.RuleFiles
	if f.ruleFiles != nil {
		files = f.ruleFiles
	}
	if f.phases != nil {
		phases = f.phases
	}
	if f.step != "" {
		step = f.step
	}
	return phase.NewRules(phases, step, files...)
}

func (f *reportFlags) deliver(stdout io.Writer, report []byte) error {
	if f.output == "" || f.output == "-" {
		_, err := stdout.Write(report)
		return err
	}
	flags := os.O_WRONLY | os.O_CREATE | os.O_EXCL
	// Writing to /dev/stdout or a pipe destroys nothing.
	if info, err := os.Stat(f.output); err == nil && info.Mode()&(fs.ModeCharDevice|fs.ModeNamedPipe) != 0 {
		flags = os.O_WRONLY
	}
	file, err := os.OpenFile(f.output, flags, 0o666)
	if errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("%s already exists: remove it, or choose another name", f.output)
	}
	if err == nil {
		_, err = file.Write(report)
		if err = errors.Join(err, file.Close()); err != nil && flags&os.O_CREATE != 0 {
			_ = os.Remove(f.output) // Half a report would only be in the way of the next try.
		}
	}
	if err != nil {
		return fmt.Errorf("%w: choose another place with -o", err)
	}
	return nil
}

// send exports what the back end does not have yet, and notes that in the recording.
func (f *reportFlags) send(ctx context.Context, path string, report *diagnose.Report, sent []record.Sent) error {
	exporter, err := otlp.New(otlp.Config{Endpoint: f.endpoint, Sent: sent, Warn: complain})
	if err != nil {
		return err
	}
	exporter.Update(report, true)
	stats, err := exporter.Close(untilInterrupted(ctx))

	news := "sent " + english.Plural(stats.Spans, "span", "") + " to " + stats.Endpoint
	if stats.SkippedSteps > 0 {
		news += ", which already had " + english.Plural(stats.SkippedSteps, "step", "")
	}
	if stats.Spans > 0 {
		news += "; start at trace " + stats.TraceID
		if err := record.MarkSent(path, exporter.Sent()); err != nil {
			complain(fmt.Errorf("the next export will send these spans again: %w", err))
		}
	}
	if stats.Spans > 0 || err == nil {
		fmt.Fprintln(os.Stderr, "memphase:", printable.String(path+": "+news))
	}
	return err
}
