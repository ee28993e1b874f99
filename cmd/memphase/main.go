// Command memphase finds the phase and line at which a training job leaks memory.
package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/memphase/memphase/internal/launch"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/tracer"
)

// version is set by the Makefile.
var version = "unknown"

// Exit statuses.
const (
	exitFailure = 1
	exitMisuse  = 2
	exitProblem = 3
	// exitRun stands for both failure and misuse under run, where the rest are the job's.
	exitRun = 125
)

// An exitError ends the program with a status, and a message unless err is nil.
type exitError struct {
	status int
	err    error
}

func (e exitError) Error() string { return fmt.Sprintf("status %d: %v", e.status, e.err) }

func misuse(format string, args ...any) error {
	return exitError{exitMisuse, fmt.Errorf(format, args...)}
}

func main() {
	launch.Serve(prepareTracer, serveTracer)
	os.Exit(execute(os.Args[1:]))
}

func execute(args []string) int {
	defer flushStderr()
	root := newRootCommand()
	root.SetArgs(args)
	// Until a command runs, any error is cobra's, about the command line.
	parsed := false
	root.PersistentPreRun = func(cmd *cobra.Command, _ []string) {
		parsed = true
		verbose, _ := root.PersistentFlags().GetBool(verboseFlag) // The flag exists.
		setUpLog(verbose)
		logCommand(cmd)
	}

	cmd, err := root.ExecuteC()
	exit := exitError{exitFailure, err}
	switch {
	case err == nil:
		return 0
	case errors.As(err, &exit):
	case !parsed:
		exit = exitError{exitMisuse, fmt.Errorf("%s; see %s --help", strings.Join(strings.Fields(err.Error()), " "), cmd.CommandPath())}
	}
	if exit.err == nil {
		return exit.status
	}
	if errors.Is(exit.err, tracer.ErrNeedsSudo) {
		exit.err = fmt.Errorf("%w, as in: %s", exit.err, withSudo(args))
	}
	complain(exit.err)
	if cmd.Name() == "run" && exit.status <= exitMisuse {
		return exitRun
	}
	return exit.status
}

// withSudo returns a command for the user to type. It has the full path, as sudo's PATH lacks a virtualenv.
func withSudo(args []string) string {
	executable, err := os.Executable()
	if err != nil {
		executable = os.Args[0]
	}
	words := []string{"sudo", printable.ShellWord(executable)}
	for _, arg := range args {
		words = append(words, printable.ShellWord(arg))
	}
	return strings.Join(words, " ")
}

func complain(err error) { sayTo(stderr, err.Error()) }

func say(message string) { sayTo(os.Stderr, message) }

// sayTo prints a message, whose text may come from a job.
func sayTo(w io.Writer, message string) {
	for line := range strings.Lines(message) {
		fmt.Fprintln(w, "memphase:", printable.String(strings.TrimSuffix(line, "\n")))
	}
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "memphase",
		Short: "Find the phase and line at which a training job leaks memory",
		Example: `  memphase run -- python train.py    trace a job from its start
  memphase attach 4007               or one that is running
  sudo memphase top 4007             or watch it live
  memphase report FILE               then read the recording
  memphase report -o job.html FILE   or see it in a browser
  memphase snapshot 4007             see what fills a GPU just now`,
		Version:       version,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().Bool(verboseFlag, false, "write a debug log to standard error")
	cobra.EnableCommandSorting = false
	root.SetVersionTemplate("memphase {{.Version}}\n")
	root.AddCommand(
		newRunCommand(), newAttachCommand(), newTopCommand(), newNodeCommand(), newReportCommand(), newDiffCommand(),
		newSnapshotCommand(), newHoldersCommand(), newCheckCommand(), newDemoCommand(),
		&cobra.Command{
			Use:     "version",
			Short:   "Print the version",
			Example: "  memphase version",
			Args:    cobra.NoArgs,
			Run:     func(cmd *cobra.Command, _ []string) { fmt.Fprintln(cmd.OutOrStdout(), "memphase", version) },
		},
	)
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		if cmd.Name() == "completion" {
			cmd.Example = "  source <(memphase completion bash)"
		}
	}
	return root
}
