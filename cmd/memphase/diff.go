package main

import (
	"bytes"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/diff"
	"github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/recordings"
)

var diffWriters = map[string]func(io.Writer, *diff.Diff) error{"text": text.WriteDiff, "json": json.WriteDiff}

func newDiffCommand() *cobra.Command {
	var f reportFlags
	cmd := &cobra.Command{
		Use:   "diff [flags] A B",
		Short: "Compare two runs, to see whether a fix has worked",
		Long: "Compare run B with run A: which findings are gone, new or still there, and what has\n" +
			"changed by layer, phase and line. Each is a recording, or a folder of those of one\n" +
			"run. It needs no privileges. --phase, --step and --rules apply to both.",
		Example: "  memphase diff before.db after.db",
		RunE: func(cmd *cobra.Command, paths []string) error {
			if len(paths) != 2 {
				return misuse("diff needs two runs, and has %d: give a recording or a folder for each, as in: memphase diff before.db after.db", len(paths))
			}
			if diffWriters[f.format] == nil {
				return misuse("diff has no format %q: use text or json", f.format)
			}
			f.oneRank = cmd.Flags().Changed("rank")
			if err := f.check(paths); err != nil {
				return misuse("%w", err)
			}
			return f.diff(cmd.OutOrStdout(), paths[0], paths[1])
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.format, "format", "text", "the `kind` of output: text or json")
	flags.StringVarP(&f.output, "output", "o", "", "the `file` to write, which must not exist (default: stdout)")
	flags.IntVar(&f.rank, "rank", 0, "compare only the processes of rank `N`")
	flags.BoolVar(&f.full, "full", false, "analyse recordings anew, however long, so that their lines can be compared")
	registerRules(flags, &f.phases, &f.step, &f.rulePaths)
	return cmd
}

func (f *reportFlags) diff(stdout io.Writer, before, after string) error {
	a, err := f.readRun(before)
	if err != nil {
		return err
	}
	b, err := f.readRun(after)
	if err != nil {
		return err
	}
	var out bytes.Buffer
	if err := diffWriters[f.format](&out, diff.Compare(a, b)); err != nil {
		return err
	}
	return f.deliver(stdout, out.Bytes())
}

func (f *reportFlags) readRun(path string) (*diff.Run, error) {
	set, err := recordings.Open([]string{path}, "")
	if err != nil {
		return nil, err
	}
	run, err := set.Run(f.rulesFor, f.full || f.phases != nil || f.step != "" || f.ruleFiles != nil)
	if err != nil {
		return nil, err
	}
	for _, warning := range set.Warnings() {
		complain(warning)
	}
	if len(run.Report.Processes) == 0 {
		return nil, fmt.Errorf("%s has no process to compare: trace the job for longer", path)
	}
	if f.oneRank {
		if run.Report = run.Report.Only(func(p *diagnose.Process) bool { return p.Rank == f.rank }); len(run.Report.Processes) == 0 {
			return nil, fmt.Errorf("no process in %s has rank %d: leave out --rank to see which there are", path, f.rank)
		}
	}
	return run, nil
}
