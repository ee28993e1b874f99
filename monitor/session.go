package monitor

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"runtime/debug"
	"sync"
	"time"

	"github.com/memphase/memphase/monitor/internal/archive"
	"github.com/memphase/memphase/monitor/internal/console"
	"github.com/memphase/memphase/monitor/internal/sink"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/tracer"
)

// An abandoned session waits for lastWordsTime to say why, and its caller has exitGrace to restore the terminal.
const lastWordsTime, exitGrace = 10 * time.Millisecond, 200 * time.Millisecond

// A session is one life of the tracer. It ends early, and gives way, if a job needs memphase's memory.
type session struct {
	console console.Console
	tracer  *tracer.Tracer
	guard   *tracer.MemoryGuard
	loop    *loop
	// closeTracer may be called twice.
	closeTracer func() error
	// announced is for the message that the session gives way.
	announced sync.Once
}

// withSession calls run with a tracer that traces nothing yet, and then finishes the jobs
// and closes the tracer. folder is nil but for a node.
func (m *Monitor) withSession(folder *archive.Archive, run func(*session) error) error {
	rules, err := phase.NewRules(m.Phases, m.Step, m.RuleFiles...)
	if err != nil {
		return err
	}
	options := tracer.Options{
		Label: rules.Label, NativeTensors: m.Native, IsOwn: phase.IsOwnFile, SearchAtFailures: !m.NoHolders,
		Live: true, Budget: m.MaxOverhead, Caller: m.Caller,
	}
	options.Step.Match, options.Step.Word = rules.NativeStep()
	outputs := m.sinkConfig(time.Now)
	if folder != nil {
		options.After, outputs.Archived = folder.LastProcess(), folder.Usage
	}
	t, err := tracer.New(options)
	if err != nil {
		return err
	}
	s := &session{console: m.console(), tracer: t, guard: t.GuardMemory(), closeTracer: sync.OnceValue(t.Close)}
	defer s.guard.Stop()
	slog.Debug("the tracer is loaded", "max_overhead", m.MaxOverhead, "credit", m.Credit, "shares_memory_limit", s.guard.SharesLimit())

	return s.unlessAbandoned(func() error {
		sinks, err := sink.Open(outputs)
		if err != nil {
			return errors.Join(err, s.closeTracer())
		}
		s.loop = newLoop(m, liveSource{t}, rules, sinks)
		s.loop.sharesLimit, s.loop.giveWay = s.guard.SharesLimit(), s.guard.GiveWay()
		runErr := run(s)
		var closing sync.WaitGroup
		closing.Go(sinks.Close)
		defer closing.Wait()
		// The probes are on their way out by now, which on older kernels takes seconds.
		return errors.Join(runErr, s.loop.finishJobs(), s.closeTracer())
	})
}

// trace runs the loop, and gives way if that is why the loop has ended.
func (s *session) trace(ctx context.Context, route router, more func() bool) error {
	err := s.loop.run(ctx, route, more)
	if errors.Is(err, errGiveWay) {
		return s.giveWay(route)
	}
	return err
}

// unlessAbandoned returns the result of work, unless a job needs memphase's memory before work
// has ended. The process then exits, and leaves its recordings as they were at their last commit.
func (s *session) unlessAbandoned(work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	for giveWay := s.guard.GiveWay(); ; {
		select {
		case err := <-done:
			return err
		case <-giveWay:
			// The loop may be in a long drain, and the console may be blocked.
			giveWay = nil
			go s.announceGivingWay()
		case <-s.guard.Overdue():
			time.AfterFunc(exitGrace, func() { os.Exit(1) })
			go s.announceGivingWay()
			time.Sleep(lastWordsTime)
			return errors.New("there was no time to close the recording, which opens but lacks its end")
		}
	}
}

// giveWay ends tracing, and frees the tracer's memory before the jobs are finished, which may wait for the network.
func (s *session) giveWay(route router) error {
	s.tracer.NoteOnAll(s.guard.Reason().Error())
	err := s.loop.detach(route)
	_ = s.closeTracer() // The session's own call returns the same error.
	debug.FreeOSMemory()
	// The reason comes before the summary.
	s.announceGivingWay()
	return err
}

func (s *session) announceGivingWay() {
	s.announced.Do(func() { s.console.Warn(s.guard.Reason()) })
}

// afterCleaners returns a context that ends up to a few seconds after another, if
// the job has left both shared memory and processes behind. Python and PyTorch
// each have one that outlives the job in order to remove its files.
func (s *session) afterCleaners(ctx context.Context) context.Context {
	const patience = 3 * time.Second
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	context.AfterFunc(ctx, func() {
		defer cancel()
		for start := time.Now(); time.Since(start) < patience && s.tracer.Running() > 0 && s.tracer.HasNamedFiles(); {
			time.Sleep(drainPeriod / 10)
		}
	})
	return later
}
