package main

import (
	"fmt"
	"io"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/monitor"
	"github.com/memphase/memphase/tracer"
)

func newCheckCommand() *cobra.Command {
	var settings monitor.Settings
	var rulePaths []string
	cmd := &cobra.Command{
		Use:   "check [flags] [PID]",
		Short: "Say what this machine, and a process, allow",
		Long: "Say what this kernel, these privileges and a process allow, and how to mend what is\n" +
			"missing. Then glance at the process's stacks, show which rules they match, and suggest\n" +
			"more. No probe is put on the process. The exit status is 1 if tracing cannot work.",
		Example: "  sudo memphase check\n  sudo memphase check --rules my.rules 4007",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if settings.RuleFiles, err = readRuleFiles(rulePaths); err == nil {
				err = settings.CheckRules()
			}
			if err != nil {
				return misuse("%w", err)
			}
			pid, ofProcess := 0, []tracer.Check(nil)
			for _, arg := range args {
				if pid, err = parsePID(arg); err != nil {
					return err
				}
				tracer.LeaveJobLimit([]int{pid}, nil)
				ofProcess = tracer.CheckProcess(pid)
			}

			checks := append(tracer.CheckSystem(), ofProcess...)
			if err := writeChecks(cmd.OutOrStdout(), checks); err != nil {
				return err
			}
			if needsSudo() {
				return fmt.Errorf("run and attach call sudo themselves; to check what they can do, %w", tracer.ErrNeedsSudo)
			}
			if slices.ContainsFunc(checks, func(c tracer.Check) bool { return c.Verdict == tracer.Broken }) {
				return exitError{status: exitFailure}
			}
			if pid == 0 || settings.Duration == 0 {
				return nil
			}
			surveys, err := settings.Survey(untilInterrupted(cmd.Context()), pid)
			if err != nil {
				return err
			}
			return text.WriteSurveys(cmd.OutOrStdout(), surveys)
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().DurationVar(&settings.Duration, "duration", 3*time.Second, "look at the stacks for this `time`, which should span a few steps")
	registerRules(cmd.Flags(), &settings.Phases, &settings.Step, &rulePaths)
	return cmd
}

// writeChecks puts first what cannot be seen.
func writeChecks(w io.Writer, checks []tracer.Check) error {
	table := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	var partial, rest []tracer.Check
	for _, check := range checks {
		if check.Verdict == tracer.Partial {
			partial = append(partial, check)
		} else {
			rest = append(rest, check)
		}
	}
	for _, check := range slices.Concat(partial, rest) {
		fmt.Fprintf(table, "%s\t%s\t%s\n", check.Verdict, check.Subject, printable.String(check.Detail))
	}
	return table.Flush()
}
