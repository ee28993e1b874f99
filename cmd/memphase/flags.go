package main

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/memphase/memphase/internal/launch"
	"github.com/memphase/memphase/monitor"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// tracingFlags are those that run, attach and node share.
type tracingFlags struct {
	monitor.Settings
	rulePaths   []string
	maxOverhead string
}

func (f *tracingFlags) register(flags *pflag.FlagSet, outputUsage string) {
	flags.SortFlags = false
	flags.StringVarP(&f.Output, "output", "o", "", outputUsage)
	flags.DurationVar(&f.Duration, "duration", 0, "stop tracing after this `time`, such as 90s or 10m")
	registerRules(flags, &f.Phases, &f.Step, &f.rulePaths)
	flags.BoolVar(&f.Native, "native", false, "add native frames to the stacks of tensors too, which costs more")
	flags.BoolVar(&f.NoHolders, "no-holders", false, "never read the job's Python objects to find what holds its memory")
	registerEndpoint(flags, &f.Endpoint)
	flags.StringVar(&f.Listen, "metrics-listen", "", "serve metrics for Prometheus at this `address`; a port alone means loopback")
	flags.StringVar(&f.Host, "node-name", "", "the `name` of this machine in recordings, spans and metrics (default: its host name)")
	flags.StringVar(&f.ReadyFile, "ready-file", "", "create this `file` once the probes are on")
	flags.StringVar(&f.maxOverhead, "max-overhead", "100%", "a `percentage` that this version checks but does not yet keep to")
}

func registerRules(flags *pflag.FlagSet, phases *[]string, step *string, paths *[]string) {
	flags.StringArrayVar(phases, "phase", nil, "name a phase, as `NAME=[FILE:]FUNCTION`, with globs; can be repeated")
	flags.StringVar(step, "step", "", "the `[FILE:]FUNCTION` whose calls are the steps (default: the job's main loop)")
	flags.StringArrayVar(paths, "rules", nil, "read phases and steps from this `file`; can be repeated")
}

func readRuleFiles(paths []string) (files []record.RuleFile, err error) {
	for _, path := range paths {
		file, err := phase.ReadRuleFile(path)
		if err != nil {
			return nil, err
		}
		files = append(files, file)
	}
	return files, nil
}

func registerEndpoint(flags *pflag.FlagSet, endpoint *string) {
	flags.StringVar(endpoint, "otlp-endpoint", "", "send spans, and live metrics, to this `URL` (default: $OTEL_EXPORTER_OTLP_ENDPOINT)")
}

// monitor checks the flags, and returns a monitor that works for the user who typed them.
func (f *tracingFlags) monitor() (*monitor.Monitor, *launch.User, error) {
	user, err := launch.Invoker()
	if err != nil {
		return nil, nil, err
	}
	if err := restoreTelemetrySettings(user); err != nil {
		return nil, nil, err
	}

	percent, err := strconv.ParseFloat(strings.TrimSuffix(f.maxOverhead, "%"), 64)
	if err != nil || !(percent > 0 && percent <= 100) {
		return nil, nil, misuse("--max-overhead %q is not a percentage above 0 and up to 100: write it as in 5%%", f.maxOverhead)
	}
	if f.RuleFiles, err = readRuleFiles(f.rulePaths); err != nil {
		return nil, nil, misuse("%w", err)
	}
	if err := f.Check(); err != nil {
		return nil, nil, misuse("%w", err)
	}
	if percent < 100 {
		complain(errors.New("--max-overhead has no effect in this version, which always traces in full detail"))
	}

	// A reader of stderr that goes away must not cost the recording. Ignoring the
	// signal would do too, but a job would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	f.Version = version
	return &monitor.Monitor{Settings: f.Settings, Log: os.Stderr, Own: user.Own}, user, nil
}

// restoreTelemetrySettings brings back the OTEL_* variables that sudo removed.
func restoreTelemetrySettings(user *launch.User) error {
	for _, variable := range user.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if _, set := os.LookupEnv(name); !set && strings.HasPrefix(name, "OTEL_") {
			if err := os.Setenv(name, value); err != nil {
				return fmt.Errorf("set %s: %w", name, err)
			}
		}
	}
	return nil
}

func parsePID(text string) (int, error) {
	pid, err := strconv.ParseInt(text, 10, 32)
	if err != nil || pid <= 0 {
		return 0, misuse("%q is not a PID: look it up with ps or pgrep -f", text)
	}
	return int(pid), nil
}
