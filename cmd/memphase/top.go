package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/top"
	"github.com/memphase/memphase/internal/recordings"
	"github.com/memphase/memphase/internal/terminal"
)

var topFilters = []string{"job", "pid", "rank", "layer", "steps"}

func newTopCommand() *cobra.Command {
	var flags tracingFlags
	var f readingFlags
	cmd := &cobra.Command{
		Use:   "top [flags] PID... | FILE...",
		Short: "Watch processes, or a recording, as they change",
		Long: "Watch the steps, layers, growing lines and findings of a job, live. With PIDs, this is\n" +
			"attach with a screen: it needs root, and leaves a recording. With recordings or a folder\n" +
			"of them, growing or finished, it needs no privileges, and prints one screen to a pipe.",
		Example: "  sudo memphase top $(pgrep -f train.py)\n  memphase top memphase-20260301-120000-4007.db\n  memphase top --job 8812 /var/lib/memphase",
		RunE: func(cmd *cobra.Command, args []string) error {
			var pids []int
			for _, arg := range args {
				if _, err := strconv.Atoi(arg); err == nil {
					pid, err := parsePID(arg)
					if pids = append(pids, pid); err != nil {
						return err
					}
				}
			}
			switch ctx := untilInterrupted(cmd.Context()); {
			case len(args) == 0:
				return misuse("top needs a PID or a recording: look the job up with pgrep -f, or name the file that run or attach writes")
			case pids == nil:
				return topOfRecordings(ctx, cmd, args, &flags, &f)
			case len(pids) < len(args):
				return misuse("top takes PIDs or recordings, not both: write a file whose name is a number as ./%d", pids[0])
			case slices.ContainsFunc(changedFlags(cmd), func(name string) bool { return slices.Contains(topFilters, name) }):
				return misuse("filters are for recordings: trace with memphase attach, and give top the file that it writes")
			case !hasScreen():
				return misuse("top needs a terminal to watch a PID: use memphase attach, which prints findings as they come")
			default:
				return topOfProcesses(ctx, pids, &flags)
			}
		},
	}
	f.registerPickers(cmd.Flags())
	f.registerFilters(cmd.Flags())
	flags.register(cmd.Flags(), recordingUsage, jobOverhead)
	cmd.Flags().Lookup("phase").Usage = phaseUsage
	return cmd
}

func hasScreen() bool { return terminal.Is(os.Stdin) && terminal.CanDraw(os.Stdout) }

// watch shows the states that feed offers, from its first until the user quits or it fails.
func watch(ctx context.Context, feed func(ctx context.Context, offer func(*top.State)) error) error {
	releaseLog := holdLog()
	defer releaseLog()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	states, begun, fed := make(chan *top.State, 1), make(chan struct{}), make(chan error, 1)
	begin := sync.OnceFunc(func() { close(begun) })
	go func() {
		err := feed(ctx, func(state *top.State) {
			// The screen may be stopped, and only the latest state matters.
			select {
			case <-states:
			default:
			}
			states <- state
			begin()
		})
		if fed <- err; err != nil {
			cancel()
		}
	}()
	var err error
	select {
	case <-ctx.Done():
	case <-begun:
		err = top.Run(ctx, os.Stdin, os.Stdout, terminal.Style(os.Stdout).Color, states)
	}
	cancel()
	return errors.Join(err, <-fed)
}

// A backlog holds messages until the screen is gone.
type backlog struct {
	mu   sync.Mutex
	text bytes.Buffer
	last string
}

func (b *backlog) Write(message []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if line, ok := strings.CutPrefix(string(message), "memphase: "); ok && !strings.HasPrefix(line, "tracing pid") {
		b.last = strings.TrimSpace(line)
	}
	return b.text.Write(message)
}

func (b *backlog) latest() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.last
}

func topOfProcesses(ctx context.Context, pids []int, flags *tracingFlags) error {
	m, _, err := flags.monitor()
	if err != nil {
		return err
	}
	log := new(backlog)
	m.Log = log
	defer func() { _, _ = log.text.WriteTo(stderr) }()
	return watch(ctx, func(ctx context.Context, offer func(*top.State)) error {
		var last top.State
		m.Watch = func(jobs []*diagnose.Analysis) {
			state := top.NewState(jobs[0])
			state.Remark, last = log.latest(), *state
			offer(state)
		}
		if err := m.Attach(ctx, pids, nil); err != nil {
			return err
		}
		last.Remark = "tracing has ended"
		offer(&last)
		return nil
	})
}

func topOfRecordings(ctx context.Context, cmd *cobra.Command, paths []string, flags *tracingFlags, f *readingFlags) error {
	for _, name := range changedFlags(cmd) {
		if !slices.Contains(append([]string{"phase", "step", "rules"}, topFilters...), name) {
			return misuse("--%s is for tracing a PID: leave it out to watch a recording", name)
		}
	}
	f.phases, f.step, f.rulePaths = flags.Phases, flags.Step, flags.rulePaths
	if err := f.check(); err != nil {
		return misuse("%w", err)
	}
	defer f.done()
	set, err := f.open(paths)
	if err != nil {
		return err
	}
	state, err := f.readState(set)
	if f.done(); err != nil {
		return err
	}
	if !hasScreen() {
		return top.Write(os.Stdout, state)
	}
	return watch(ctx, func(ctx context.Context, offer func(*top.State)) error {
		offer(state)
		// A read can take seconds, which the user should not wait for on the way out.
		go set.Follow(ctx, paths, func(set *recordings.Set, err error) {
			var next *top.State
			if err == nil {
				next, err = f.readState(set)
			}
			if err != nil {
				next = new(*state)
				next.Remark = err.Error()
			}
			state = next
			offer(next)
		})
		return nil
	})
}

func (f *readingFlags) readState(set *recordings.Set) (*top.State, error) {
	state, err := f.newState(set)
	if err != nil {
		return nil, err
	}
	switch end, growing := set.End(); {
	case !growing:
		state.Remark = "the recording is finished"
	case set.Large && !f.anew():
		state.Remark = "large, so updated once a minute"
	default:
		state.Remark = fmt.Sprint("as of ", end.Local().Format(time.TimeOnly))
	}
	return state, nil
}

// newState leaves out the steps of recordings that are too large to keep in memory.
func (f *readingFlags) newState(set *recordings.Set) (*top.State, error) {
	if set.Large {
		report, err := set.Report(f.rulesFor, f.anew())
		if err == nil {
			report, err = f.narrow(report)
		}
		if err != nil {
			return nil, err
		}
		return top.NewStateWithoutSteps(report), nil
	}
	whole, err := set.Analysis(f.rulesFor)
	if err != nil {
		return nil, err
	}
	// This refuses a filter that picks nothing.
	if _, err := f.narrow(whole.Report); err != nil {
		return nil, err
	}
	return top.NewState(whole.Narrow(&f.filter)), nil
}
