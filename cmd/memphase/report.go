package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/exporter/otlp"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/printable"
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
}

func newReportCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "report [flags] FILE...",
		Short: "Diagnose recordings, or send them as spans",
		Long: "Diagnose recordings, finished or still growing. It needs no privileges. --phase,\n" +
			"--step and --rules replace the rules that a recording was made with.",
		Example: "  memphase report --format json rank-*.db",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if err := f.check(paths); err != nil {
				return misuse("%w", err)
			}
			return f.report(cmd, withFoldersOpened(paths))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.format, "format", "text", "the `kind` of report: text, json or otlp")
	flags.StringVarP(&f.output, "output", "o", "", "the `file` to write, which must not exist (default: stdout)")
	flags.BoolVar(&f.failOnLeak, "fail-on-leak", false, "exit with 3 if any problem is found")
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
	case writers[f.format] != nil && f.endpoint != "":
		return errors.New("--otlp-endpoint has no use in a " + f.format + " report: add --format otlp")
	case writers[f.format] != nil:
		return nil
	case f.format != "otlp":
		return fmt.Errorf("this version has no format %q: use text, json or otlp", f.format)
	case f.output != "":
		return errors.New("--format otlp writes no file: leave out -o")
	case !otlp.Configured(f.endpoint):
		return errors.New("--format otlp needs a back end: give --otlp-endpoint URL, or set OTEL_EXPORTER_OTLP_ENDPOINT")
	}
	return otlp.CheckEndpoint(f.endpoint)
}

// withFoldersOpened replaces each folder that memphase node has written by its recordings.
func withFoldersOpened(paths []string) (files []string) {
	for _, path := range paths {
		names, _ := fs.Glob(os.DirFS(path), "*.db") // The pattern is valid.
		for _, name := range names {
			files = append(files, filepath.Join(path, name))
		}
		if names == nil {
			files = append(files, path)
		}
	}
	return files
}

func (f *reportFlags) report(cmd *cobra.Command, paths []string) error {
	reports := make([]*diagnose.Report, len(paths))
	sent := make([][]record.Sent, len(paths))
	for i, path := range paths {
		recording, err := record.Read(path)
		if err != nil {
			return err
		}
		rules, err := f.rulesFor(&recording.Job)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		reports[i], sent[i] = diagnose.Analyze(recording, rules), recording.Sent
	}

	merged := diagnose.Merge(reports...)
	var errs []error
	if write := writers[f.format]; write != nil {
		var out bytes.Buffer
		if err := write(&out, merged); err != nil {
			return err
		}
		errs = append(errs, f.deliver(cmd.OutOrStdout(), out.Bytes()))
	} else {
		for i, path := range paths {
			errs = append(errs, f.send(cmd.Context(), path, reports[i], sent[i]))
		}
	}
	switch err := errors.Join(errs...); {
	case err != nil || !f.failOnLeak:
		return err
	case merged.HasProblem():
		return exitError{status: exitProblem}
	case !slices.ContainsFunc(merged.Processes, func(p diagnose.Process) bool { return p.Judged }):
		complain(errors.New("--fail-on-leak passes, but no process had enough steps to be judged"))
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
