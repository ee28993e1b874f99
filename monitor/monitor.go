// Package monitor is the live loop: it drains the tracer, and records,
// diagnoses and exports what that yields.
//
// A session owns the tracer, and a loop runs over it, or over any other source. The loop
// diagnoses each process, lets three policies steer the probes (governor, heapsampler and
// holdersearch), and shows each job to the outputs in package sink.
package monitor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/monitor/internal/console"
	"github.com/memphase/memphase/tracer"
)

// A Monitor traces jobs. Each of its methods returns when its context ends, and
// its error says if a recording is incomplete.
type Monitor struct {
	Settings
	// Log gets messages, findings as they come, and each job's closing summary. It must not wait.
	Log io.Writer
	// Own, if set, is called on each file that is created.
	Own func(path string) error
	// Watch, if set, is shown the analysis of each job twice a second. It must not wait, or keep them.
	Watch func([]*diagnose.Analysis)
	// Caller is as in [tracer.Options].
	Caller int
}

// Attach traces running processes and their descendants as one job, until they
// end. If there is a selector, those that it picks, now or later, join them.
func (m *Monitor) Attach(ctx context.Context, pids []int, selector *tracer.Selector) error {
	pids = slices.Clone(pids)
	for i := range pids {
		var err error
		if pids[i], err = tracer.Resolve(pids[i]); err != nil {
			return err
		}
	}
	first := pids
	if len(first) == 0 {
		if first = selector.Picked(); len(first) == 0 {
			return errors.New("no running process meets the selectors: try them with pgrep, or use memphase node, which waits for jobs")
		}
	}
	tracer.LeaveJobLimit(first, nil)
	return m.withSession(nil, func(s *session) error {
		j, err := s.loop.createJob(m.outputFor(first[0]), tracer.Name(first[0]))
		if err != nil {
			return err
		}
		if err := s.tracer.Attach(pids...); err != nil {
			return err
		}
		if selector != nil {
			if err := s.tracer.Watch(*selector); err != nil {
				return err
			}
		}
		tuneOwnProcess()
		if err := m.signalReadyWithoutStalling(); err != nil {
			return err
		}
		if err := s.loop.drain(j.add); err != nil {
			return err
		}
		j.greet(m.console())
		return s.trace(ctx, j.add, func() bool { return s.tracer.Running() > 0 })
	})
}

// Follow traces, as one job, the children that a process is about to start by running program. It
// calls ready once they may start, which they also may if there is no memory to trace them.
func (m *Monitor) Follow(ctx context.Context, parent int, program string, argv []string, ready func()) error {
	err := m.withSession(nil, func(s *session) error {
		j, err := s.loop.createJob(m.outputFor(parent), jobName(argv))
		if err != nil {
			return err
		}
		if err := errors.Join(s.tracer.FollowChildren(parent, program), m.signalReady()); err != nil {
			return err
		}
		ready()
		// Any earlier, and a job that is our own child would inherit the settings.
		tuneOwnProcess()
		return s.trace(s.afterCleaners(ctx), j.add, func() bool { return true })
	})
	if errors.Is(err, tracer.ErrNoRoom) {
		return m.runUntraced(err, ready)
	}
	return err
}

// runUntraced lets a job start without the tracer, which there is no room for.
func (m *Monitor) runUntraced(reason error, ready func()) error {
	m.console().Say("the job runs untraced, as %v", reason)
	// A script must not wait for probes that will never come.
	if err := m.signalReady(); err != nil {
		return err
	}
	ready()
	return nil
}

// jobName looks past wrappers such as env, numactl and uv run.
func jobName(argv []string) string {
	for i, arg := range argv {
		switch base := filepath.Base(arg); {
		case strings.Contains(arg, "="):
		case strings.HasPrefix(base, "python"):
			return tracer.CommandName(argv[i:])
		case strings.HasSuffix(base, ".py") && i > 0:
			return tracer.CommandName(argv) + " " + base
		}
	}
	return tracer.CommandName(argv)
}

func (m *Monitor) outputFor(pid int) string {
	if m.Output != "" {
		return m.Output
	}
	return recordingName(pid)
}

func recordingName(pid int) string {
	return fmt.Sprintf("memphase-%s-%d.db", time.Now().Format("20060102-150405"), pid)
}

func (m *Monitor) console() console.Console { return console.Console{Out: m.Log} }

// own hands a new file over to the user.
func (m *Monitor) own(path string) error {
	if m.Own == nil {
		return nil
	}
	// A file system that has no owners, or squashes root, refuses.
	if err := m.Own(path); err != nil && !errors.Is(err, unix.EPERM) {
		return err
	}
	return nil
}

func (m *Monitor) signalReady() error {
	if m.ReadyFile == "" {
		return nil
	}
	file, err := os.OpenFile(m.ReadyFile, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, os.ErrExist) {
		m.console().Say("--ready-file %s was there already, so a script may not have waited for the probes: remove it first", m.ReadyFile)
		return nil
	}
	if err != nil {
		return fmt.Errorf("--ready-file: %w: name a file in a folder that exists and is writable", err)
	}
	return errors.Join(file.Close(), m.own(m.ReadyFile))
}

// signalReadyWithoutStalling is signalReady for when the probes are on, and the loop must
// start. If the disk is slow, the work goes on in the background, and its error becomes a message.
func (m *Monitor) signalReadyWithoutStalling() error {
	const patience = time.Second
	done := make(chan error, 1)
	go func() { done <- m.signalReady() }()
	select {
	case err := <-done:
		return err
	case <-time.After(patience):
		go func() {
			if err := <-done; err != nil {
				m.console().Warn(err)
			}
		}()
		return nil
	}
}

// tuneOwnProcess makes settings that a child would inherit, and that a container may forbid.
func tuneOwnProcess() {
	// A job that runs out of memory is the one whose recording matters. The guard
	// overrules this while memphase takes more than its allowance of a job's limit.
	_ = proc.SetOOMScoreAdj(-900)
	// While any goroutine runs, a thread of Go's runtime wakes every 20 µs, and each time takes a core from the job.
	_ = proc.SetTimerSlack(time.Millisecond)
}
