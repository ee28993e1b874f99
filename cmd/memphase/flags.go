package main

import (
	"fmt"
	"math"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/launch"
	"github.com/memphase/memphase/internal/terminal"
	"github.com/memphase/memphase/monitor"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// The defaults of --max-overhead. A service runs beside jobs whose owners have not asked for it.
const jobOverhead, nodeOverhead = "5%", "1%"

// tracingFlags are those that run, attach and node share.
type tracingFlags struct {
	monitor.Settings
	rulePaths   []string
	maxOverhead string
	maxSize     string
}

func (f *tracingFlags) register(flags *pflag.FlagSet, outputUsage, maxOverhead string) {
	flags.SortFlags = false
	flags.StringVarP(&f.Output, "output", "o", "", outputUsage)
	flags.DurationVar(&f.Duration, "duration", 0, "stop tracing after this `time`, such as 90s or 10m")
	registerRules(flags, &f.Phases, &f.Step, &f.rulePaths)
	flags.BoolVar(&f.Native, "native", false, "add native frames to the stacks of tensors too, which costs more")
	flags.BoolVar(&f.NoHolders, "no-holders", false, "never read the job's Python objects to find what holds its memory")
	flags.BoolVar(&f.NoSource, "no-source", false, "never read the job's source files, and so save none of their lines in the recording")
	registerEndpoint(flags, &f.Endpoint)
	flags.StringVar(&f.Listen, "metrics-listen", "", "serve metrics for Prometheus at this `address`; a port alone means loopback")
	flags.StringVar(&f.Host, "node-name", "", "the `name` of this machine in recordings, spans and metrics (default: its host name)")
	flags.StringVar(&f.ReadyFile, "ready-file", "", "create this `file` once the probes are on")
	flags.StringVar(&f.maxOverhead, "max-overhead", maxOverhead, "the `percentage` by which probes may slow the job in the long run; 100% is always full detail")
	flags.DurationVar(&f.Credit, "credit", 30*time.Second, "trace a job in full detail for this `time`, unless that makes it 1.5 times slower")
	flags.StringVar(&f.maxSize, "max-size", "256MB", "the largest `size` of a recording, from 4MiB; its oldest steps are summed up to make room")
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
	if err := restoreSettings(user); err != nil {
		return nil, nil, err
	}

	percent, err := strconv.ParseFloat(strings.TrimSuffix(f.maxOverhead, "%"), 64)
	// A bare 0.05 could be meant as 5%.
	if err != nil || !(percent > 0 && percent <= 100) || percent < 1 && !strings.HasSuffix(f.maxOverhead, "%") {
		return nil, nil, misuse("--max-overhead %q is not a percentage above 0 and up to 100: write it as in 5%%", f.maxOverhead)
	}
	f.MaxOverhead = percent / 100
	if f.Credit < 0 {
		return nil, nil, misuse("--credit %v is negative: give a length of time, such as 0s or 10m", f.Credit)
	}
	if f.MaxSize, err = parseSize("--max-size", f.maxSize, monitor.MinSize, "256MB"); err != nil {
		return nil, nil, err
	}
	if f.RuleFiles, err = readRuleFiles(f.rulePaths); err != nil {
		return nil, nil, misuse("%w", err)
	}
	if err := f.Check(); err != nil {
		return nil, nil, misuse("%w", err)
	}

	// A reader of stderr that goes away must not cost the recording. Ignoring the
	// signal would do too, but a job would inherit that.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	f.Version, f.Style = version, terminal.Style(os.Stderr)
	return &monitor.Monitor{Settings: f.Settings, Log: stderr, Own: user.Own}, user, nil
}

// showStatus keeps a line on the terminal that says how the tracing stands, until hide is called.
func showStatus(m *monitor.Monitor) (hide func()) {
	status := stderr.NewStatus()
	m.Log = status
	restoreLog := debugOutput.Redirect(status)
	if terminal.CanDraw(os.Stderr) {
		m.Watch = func(jobs []*diagnose.Analysis) { status.Set(text.Status(jobs)) }
	}
	return func() {
		status.Close()
		restoreLog()
	}
}

// changedFlags names the flags that were given, less --verbose, which goes with any others.
func changedFlags(cmd *cobra.Command) (names []string) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Name != verboseFlag {
			names = append(names, flag.Name)
		}
	})
	return names
}

// restoreSettings brings back the variables of ours that sudo removed.
func restoreSettings(user *launch.User) error {
	for _, variable := range user.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if _, set := os.LookupEnv(name); !set && (strings.HasPrefix(name, "OTEL_") || name == "NO_COLOR") {
			if err := os.Setenv(name, value); err != nil {
				return fmt.Errorf("set %s: %w", name, err)
			}
		}
	}
	return nil
}

func parseSize(flag, text string, least uint64, example string) (int64, error) {
	size, err := humanize.ParseBytes(text)
	if err != nil || size < least || size > math.MaxInt64 {
		return 0, misuse("%s %q is not a size of %s or more: write it as in %s", flag, text, humanize.IBytes(least), example)
	}
	return int64(size), nil
}

func parsePID(text string) (int, error) {
	pid, err := strconv.ParseInt(text, 10, 32)
	if err != nil || pid <= 0 {
		return 0, misuse("%q is not a PID: look it up with ps or pgrep -f", text)
	}
	return int(pid), nil
}
