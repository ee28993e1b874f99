package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/memphase/memphase/internal/launch"
	"github.com/memphase/memphase/internal/terminal"
	"github.com/memphase/memphase/tracer"
)

const recordingUsage = "the `file` to record to, which must not exist (default: a new name in this folder)"

func newAttachCommand() *cobra.Command {
	var flags tracingFlags
	var selectors selectorFlags
	cmd := &cobra.Command{
		Use:   "attach [flags] [PID...]",
		Short: "Trace running processes and their children",
		Long: "Trace running processes and their children until they end, --duration has passed,\n" +
			"or you press Ctrl-C. They are never paused, and run on afterwards. Without\n" +
			"privileges, memphase calls sudo for its tracer.\n\n" +
			"Selectors add the processes that they pick, now or later, such as Ray's workers.",
		Example: "  memphase attach --duration 5m $(pgrep -f train.py)\n  memphase attach --match '^ray::' 4007",
		RunE: func(cmd *cobra.Command, args []string) error {
			selector, err := selectors.selector()
			if err != nil {
				return err
			}
			if len(args) == 0 && selector == nil {
				return misuse("attach needs a PID, or a selector such as --match: look the job up with ps or pgrep -f")
			}
			pids := make([]int, len(args))
			for i, arg := range args {
				if pids[i], err = parsePID(arg); err != nil {
					return err
				}
			}
			m, user, err := flags.monitor()
			if err != nil {
				return err
			}
			if needsSudo() {
				return attachThroughSudo(cmd.Context(), request{
					Settings: m.Settings, Owner: user.Owner(), Parent: os.Getpid(), Verbose: isVerbose(),
					Attach: &attachRequest{PIDs: pids, Selectors: selectors, ShowStatus: terminal.CanDraw(os.Stderr)},
				})
			}
			hideStatus := showStatus(m)
			defer hideStatus()
			return m.Attach(untilInterrupted(cmd.Context()), pids, selector)
		},
	}
	selectors.register(cmd.Flags())
	flags.register(cmd.Flags(), recordingUsage, jobOverhead)
	return cmd
}

// attachThroughSudo stays the user's own process, so that the user's signals reach it.
func attachThroughSudo(ctx context.Context, r request) error {
	// A wrong PID is not worth a password.
	for _, pid := range r.Attach.PIDs {
		if _, err := tracer.Resolve(pid); err != nil {
			return err
		}
	}
	status := stderr.NewStatus()
	defer status.Close()
	apart, err := r.send(launch.Elevate, status)
	if err != nil {
		return err
	}
	return apart.Wait(untilInterrupted(ctx), status.Set)
}

// untilInterrupted ends a context at the first signal. Another ends the program,
// unless it comes with the first: timeout signals the process, and then its group.
func untilInterrupted(ctx context.Context) context.Context {
	const sameRequest = time.Second
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, func() { time.AfterFunc(sameRequest, stop) })
	if !signal.Ignored(syscall.SIGHUP) {
		// A closing terminal can send several.
		ctx, _ = signal.NotifyContext(ctx, syscall.SIGHUP)
	}
	return ctx
}
