package main

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"github.com/memphase/memphase/internal/launch"
	"github.com/memphase/memphase/monitor"
	"github.com/memphase/memphase/tracer"
)

func newRunCommand() *cobra.Command {
	var flags tracingFlags
	cmd := &cobra.Command{
		Use:   "run [flags] -- COMMAND...",
		Short: "Trace a command and its children",
		Long: "Trace a command and its children. It runs as you, with your environment; only the\n" +
			"tracer gets privileges, through sudo. memphase passes signals on, and exits with the\n" +
			"command's status, or with 125 if it cannot start tracing.",
		Example: "  memphase run -- torchrun --nproc-per-node 8 train.py",
		RunE: func(_ *cobra.Command, argv []string) error {
			if len(argv) == 0 {
				return misuse("run needs a command, as in: memphase run -- python train.py")
			}
			m, user, err := flags.monitor()
			if err != nil {
				return err
			}
			return runJob(m, user, argv)
		},
	}
	flags.register(cmd.Flags(), recordingUsage, jobOverhead)
	// Whatever follows the command's name is the command's.
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func runJob(m *monitor.Monitor, user *launch.User, argv []string) error {
	job, err := user.Command(argv)
	if err != nil {
		return withExecStatus(err)
	}
	var stop func() error
	r := request{Settings: m.Settings, Owner: user.Owner(), Parent: os.Getpid(), Program: job.Path(), Argv: argv, Verbose: isVerbose()}
	switch {
	case needsSudo():
		slog.Debug("starting the tracer through sudo")
		stop, err = traceApart(launch.Elevate, r, m.Log, job.Start)
	case tracer.UnderMemoryLimit():
		slog.Debug("starting the tracer in a process of its own, as the job has a memory limit")
		stop, err = traceApart(launch.Spawn, r, m.Log, job.Start)
	default:
		stop, err = traceHere(m, r, job.Start)
	}
	if err != nil {
		return withExecStatus(err)
	}
	status := job.Wait()
	// The job has run, so its status matters more than any trouble of ours.
	if err := stop(); err != nil {
		complain(err)
	}
	return exitError{status: status}
}

func withExecStatus(err error) error {
	if execErr, ok := errors.AsType[*launch.ExecError](err); ok {
		return exitError{execErr.ExitCode(), err}
	}
	return err
}

// traceHere starts a job under a tracer in this process.
func traceHere(m *monitor.Monitor, r request, start func() error) (stop func() error, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	started, done := make(chan error, 1), make(chan error, 1)
	stop = func() error {
		cancel()
		return <-done
	}
	go func() {
		done <- m.Follow(ctx, r.Parent, r.Program, r.Argv, func() { started <- start() })
		close(started)
	}()
	if err, ready := <-started; err != nil || !ready {
		return nil, errors.Join(err, stop())
	}
	return stop, nil
}

// traceApart starts a job under a tracer that has a process of its own.
func traceApart(spawn spawner, r request, log io.Writer, start func() error) (stop func() error, err error) {
	apart, err := r.send(spawn, log)
	if err != nil {
		return nil, err
	}
	if err := start(); err != nil {
		return nil, errors.Join(err, apart.Stop())
	}
	return apart.Stop, nil
}
