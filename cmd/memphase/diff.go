package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/memphase/memphase/diagnose/diff"
	"github.com/memphase/memphase/exporter/html"
	"github.com/memphase/memphase/exporter/json"
)

func newDiffCommand() *cobra.Command {
	var f readingFlags
	var out outputFlags
	var failIfWorse string
	cmd := &cobra.Command{
		Use:   "diff [flags] A B",
		Short: "Compare two runs, to see whether a fix has worked",
		Long: "Compare run B with run A: which findings are gone, new or still there, and what has\n" +
			"changed by layer, phase and line. Each is a recording, or a folder of those of one\n" +
			"run. It needs no privileges. Filters and rules apply to both.",
		Example: "  memphase diff before.db after.db\n  memphase diff -o diff.html before.db after.db",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) != 2 {
				return misuse("diff needs two runs, and has %d: give a recording or a folder for each, as in: memphase diff before.db after.db", len(paths))
			}
			for _, check := range []func() error{out.check, f.check} {
				if err := check(); err != nil {
					return misuse("%w", err)
				}
			}
			gated := cmd.Flags().Changed("fail-if-worse")
			allowed, err := parseAllowedRise(failIfWorse)
			if gated && err != nil {
				return err
			}
			if err := out.checkFree(); err != nil {
				return err
			}
			d, err := f.compare(paths[0], paths[1])
			if err != nil {
				return err
			}
			err = out.deliver(func(w io.Writer) error {
				switch out.format {
				case "json":
					return json.WriteDiff(w, d)
				case "html":
					return html.WriteDiff(w, d, fmt.Sprintf("A is %s, and B is %s", paths[0], paths[1]))
				default:
					return out.style().WriteDiff(w, d)
				}
			})
			if err != nil || !gated {
				return err
			}
			return judgeDiff(d, allowed)
		},
	}
	out.register(cmd.Flags(), "text", "json", "html")
	cmd.Flags().StringVar(&failIfWorse, "fail-if-worse", "", "exit with 3 if B has a new problem, or a peak or a leak that has grown by over this `percentage`")
	f.register(cmd.Flags())
	return cmd
}

func (f *readingFlags) compare(before, after string) (*diff.Diff, error) {
	defer f.done()
	a, err := f.readRun(before)
	if err != nil {
		return nil, err
	}
	b, err := f.readRun(after)
	if err != nil {
		return nil, err
	}
	return diff.Compare(a, b), nil
}

func (f *readingFlags) readRun(path string) (*diff.Run, error) {
	set, err := f.open([]string{path})
	if err != nil {
		return nil, err
	}
	run, err := set.Run(f.rulesFor, f.anew())
	if err != nil {
		return nil, err
	}
	for _, warning := range set.Warnings() {
		sayTo(f.status, warning.Error())
	}
	if run.Report, err = f.narrow(run.Report); err != nil {
		return nil, fmt.Errorf("in %s, %w", path, err)
	}
	if len(run.Report.Processes) == 0 {
		return nil, fmt.Errorf("%s has no process to compare: trace the job for longer", path)
	}
	return run, nil
}
