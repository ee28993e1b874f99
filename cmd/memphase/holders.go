package main

import (
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/memphase/memphase/exporter/json"
	"github.com/memphase/memphase/internal/terminal"
	"github.com/memphase/memphase/monitor"
)

func newHoldersCommand() *cobra.Command {
	var wait time.Duration
	var format string
	cmd := &cobra.Command{
		Use:   "holders [flags] PID",
		Short: "Say which variables hold the memory of a Python process",
		Long: "Say which variables hold the tensors and arrays of a running Python process, and\n" +
			"which of its containers grow. Its memory is only read: it gets no probe, and is never\n" +
			"paused. Names and keys are shown, and no values. Your own process needs no root.",
		Example: "  memphase holders 4007\n  memphase holders --duration 1m --format json 4007",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 {
				return misuse("holders needs one PID: look the job up with ps or pgrep -f")
			}
			pid, err := parsePID(args[0])
			if err != nil {
				return err
			}
			write := terminal.Style(os.Stdout).WriteInventory
			switch {
			case wait < 0:
				return misuse("--duration %v is negative: give a length of time, such as 90s, or 0 for one search", wait)
			case format == "json":
				write = json.WriteInventory
			case format != "text":
				return misuse("--format %q is not known: choose text or json", format)
			}
			process, inventory, err := monitor.Holders(untilInterrupted(cmd.Context()), pid, wait)
			if err != nil {
				return err
			}
			return write(cmd.OutOrStdout(), process, inventory)
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().DurationVar(&wait, "duration", 3*time.Second, "search again after this `time`, which should span a few steps, to see what grows; 0 searches once")
	cmd.Flags().StringVar(&format, "format", "text", "text or json")
	return cmd
}
