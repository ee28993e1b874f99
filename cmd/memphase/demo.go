package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/memphase/memphase/examples"
	"github.com/memphase/memphase/exporter/otlp"
	"github.com/memphase/memphase/internal/launch"
	"github.com/memphase/memphase/internal/printable"
)

func newDemoCommand() *cobra.Command {
	var flags tracingFlags
	var fixed bool
	cmd := &cobra.Command{
		Use:   "demo",
		Short: "Diagnose a bundled job that leaks",
		Long: "Diagnose a bundled job that leaks: one on PyTorch if your Python has it, and else one\n" +
			"on the standard library. The job and its recording are left in a temporary folder.",
		Example: "  memphase demo\n  memphase demo -o before.db && memphase demo --fixed -o after.db && memphase diff before.db after.db",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			m, user, err := flags.monitor()
			if err != nil {
				return err
			}
			python, example, err := choosePython(user)
			if err != nil {
				return err
			}
			script, err := unpack(example, user)
			if err != nil {
				return err
			}
			if m.Output == "" {
				m.Output = filepath.Join(filepath.Dir(script), "demo.db")
			}
			argv := []string{python, script}
			if fixed {
				argv = append(argv, "--fixed")
			}
			fmt.Fprintf(os.Stderr, "memphase: tracing %s %s, which takes about ten seconds; it prints its own count of the leak\n", python, script)
			err = runJob(m, user, argv)
			if exit, ok := errors.AsType[exitError](err); ok && exit.status == 0 && !fixed {
				pointToViews(m.Output)
				pointToJaeger(otlp.Configured(m.Endpoint))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&fixed, "fixed", false, "run the job without its leak")
	flags.register(cmd.Flags(), "the `file` to record to, which must not exist (default: beside the job)", jobOverhead)
	return cmd
}

func pointToViews(recording string) {
	base := strings.TrimSuffix(recording, ".db")
	fmt.Fprintf(stderr, `
To see the leak in a browser, in the live view (press Enter for its stack), or with pprof:
  %[1]s report %[2]s -o %[3]s
  %[1]s top %[2]s
  %[1]s report %[2]s -o %[4]s && go tool pprof -top -lines %[4]s
`, os.Args[0], printable.ShellWord(recording), printable.ShellWord(base+".html"), printable.ShellWord(base+".pprof"))
}

// pointToJaeger tells how to see the demo's spans. The ports are those of make jaeger.
func pointToJaeger(sent bool) {
	const search = "choose the job as the service, and find traces with the tag error=true"
	if sent {
		fmt.Fprintf(stderr, "memphase: to see the leak in Jaeger, %s\n", search)
		return
	}
	fmt.Fprintf(stderr, `
To see the leak in Jaeger, run make jaeger in a clone of memphase, and then:
  %s demo --otlp-endpoint http://localhost:4318
Open http://localhost:16686, %s.
`, os.Args[0], search)
}

// probe exits with 0 if its Python has torch, with 3 if not, and with 1 if it cannot be traced.
const probe = `
import importlib.util, sys, sysconfig
if not (3, 9) <= sys.version_info[:2] <= (3, 15) or sysconfig.get_config_var("Py_GIL_DISABLED"):
    sys.exit(1)
sys.exit(0 if importlib.util.find_spec("torch") else 3)
`

// choosePython returns the user's best interpreter, and the example that it can run.
func choosePython(user *launch.User) (python, example string, err error) {
	names := []string{"python", "python3", "python3.15", "python3.14", "python3.13", "python3.12", "python3.11", "python3.10", "python3.9"}
	for _, name := range append(names, ownPython()...) {
		switch status := user.Try(name, "-c", probe); {
		case status == 0:
			return name, "leak_torch.py", nil
		case status == 3 && python == "":
			python = name
		}
	}
	if python == "" {
		return "", "", errors.New("the demo needs CPython 3.9 to 3.15: install one, and put it on PATH as python3")
	}
	return python, "leak_stdlib.py", nil
}

// ownPython returns that of the virtualenv that memphase is installed in, which need not be active.
func ownPython() []string {
	executable, err := os.Executable()
	if err != nil {
		return nil
	}
	return []string{filepath.Join(filepath.Dir(executable), "python")}
}

// unpack copies an example into a new folder of the user's, and returns its path.
func unpack(example string, user *launch.User) (string, error) {
	source, err := examples.Jobs.ReadFile(example)
	if err != nil {
		return "", err
	}
	folder, err := os.MkdirTemp("", "memphase-demo-")
	if err != nil {
		return "", fmt.Errorf("%w: set TMPDIR to a writable folder", err)
	}
	script := filepath.Join(folder, example)
	return script, errors.Join(os.WriteFile(script, source, 0o644), user.Own(script), user.Own(folder))
}
