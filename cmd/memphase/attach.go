package main

import (
	"context"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

const recordingUsage = "the `file` to record to, which must not exist (default: a new name in this folder)"

func newAttachCommand() *cobra.Command {
	var flags tracingFlags
	cmd := &cobra.Command{
		Use:   "attach [flags] PID...",
		Short: "Trace running processes and their children",
		Long: "Trace running processes and their children until they end, --duration has passed,\n" +
			"or you press Ctrl-C. They are never paused, and run on afterwards.",
		Example: "  sudo memphase attach --duration 5m $(pgrep -f train.py)",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return misuse("attach needs a PID: look it up with ps or pgrep -f")
			}
			pids := make([]int, len(args))
			for i, arg := range args {
				var err error
				if pids[i], err = parsePID(arg); err != nil {
					return err
				}
			}
			m, _, err := flags.monitor()
			if err != nil {
				return err
			}
			return m.Attach(untilInterrupted(cmd.Context()), pids)
		},
	}
	flags.register(cmd.Flags(), recordingUsage)
	return cmd
}

func newNodeCommand() *cobra.Command {
	var flags tracingFlags
	var cgroup string
	cmd := &cobra.Command{
		Use:   "node --cgroup PATH [flags]",
		Short: "Trace all the jobs in a cgroup",
		Long: "Trace all that runs in a cgroup, now or later, until --duration has passed or you\n" +
			"press Ctrl-C. Each family of processes gets a recording of its own.",
		Example: "  sudo memphase node --cgroup /system.slice/slurmstepd.scope -o recordings",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cgroup == "" {
				return misuse("this version of node needs --cgroup PATH: /proc/PID/cgroup shows that of a job")
			}
			m, _, err := flags.monitor()
			if err != nil {
				return err
			}
			return m.Node(untilInterrupted(cmd.Context()), cgroup)
		},
	}
	cmd.Flags().StringVar(&cgroup, "cgroup", "", "the cgroup, as a `path` under /sys/fs/cgroup or from /proc/PID/cgroup")
	flags.register(cmd.Flags(), "the `folder` to record to (default: this one)")
	return cmd
}

// untilInterrupted ends a context at the first signal. A second ends the program.
func untilInterrupted(ctx context.Context) context.Context {
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop)
	if !signal.Ignored(syscall.SIGHUP) {
		// A closing terminal can send several.
		ctx, _ = signal.NotifyContext(ctx, syscall.SIGHUP)
	}
	return ctx
}
