package main

import (
	"fmt"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/tracer"
)

func newCheckCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check [PID]",
		Short: "Say what this machine, and a process, allow",
		Long: "Say what this kernel, these privileges and a process allow, and how to mend what is\n" +
			"missing. No probe is put on the process. The exit status is 1 if tracing cannot work.",
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var ofProcess []tracer.Check
			for _, arg := range args {
				pid, err := parsePID(arg)
				if err != nil {
					return err
				}
				ofProcess = tracer.CheckProcess(pid)
			}

			status := 0
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			for _, check := range append(tracer.CheckSystem(), ofProcess...) {
				fmt.Fprintf(table, "%s\t%s\t%s\n", check.Verdict, check.Subject, printable.String(check.Detail))
				if check.Verdict == tracer.Broken {
					status = exitFailure
				}
			}
			if err := table.Flush(); err != nil {
				return err
			}
			return exitError{status: status}
		},
	}
}
