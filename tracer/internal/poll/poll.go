// Package poll schedules the readers that look at a job now and then, each of which is a package below it.
package poll

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/tracer/internal/kernel"
)

// A Poller takes readings now and then.
type Poller interface {
	// Poll takes the readings that are due. rested is how long the scheduler has waited before this call.
	// A poller that holds anything between calls also has a method Close, which is called after the last.
	Poll(ctx context.Context, rested time.Duration) Round
}

// A Round is what a call of Poll has done.
type Round struct {
	// Work is how long the readings took, by whichever clock shows their cost best.
	Work time.Duration
	// Period is the least time until the next call.
	Period time.Duration
}

// A Budget bounds the share of the time that a poller works.
type Budget struct {
	// First is the wait before the first round.
	First time.Duration
	// Rest is how many times longer than its work the wait after each round is, at least.
	Rest int
	// SustainedRest is the same for the long run, which begins once Credit of work has been spent.
	SustainedRest int
	Credit        time.Duration
}

// A Pace applies a budget.
type Pace struct {
	Budget
	// paidUntil runs ahead of the clock as work is done.
	paidUntil time.Time
}

// Wait returns how long to wait after a round.
func (p *Pace) Wait(r Round, now time.Time) time.Duration {
	if p.paidUntil.Before(now) {
		p.paidUntil = now
	}
	sustained := time.Duration(p.SustainedRest)
	p.paidUntil = p.paidUntil.Add(sustained * r.Work)
	return max(r.Period, time.Duration(p.Rest)*r.Work, p.paidUntil.Sub(now)-sustained*p.Credit)
}

// A Scheduler runs pollers, each within its budget and on a goroutine of its own, so that one that hangs holds up no other.
type Scheduler struct {
	ctx     context.Context
	running sync.WaitGroup
}

// NewScheduler returns a scheduler whose pollers run until a context is done.
func NewScheduler(ctx context.Context) *Scheduler { return &Scheduler{ctx: ctx} }

// Start starts a poller.
func (s *Scheduler) Start(p Poller, budget Budget) { s.running.Go(func() { s.run(p, budget) }) }

// StartUnawaited starts a poller that Wait does not wait for, as it is known to hang for good at times.
func (s *Scheduler) StartUnawaited(p Poller, budget Budget) { go s.run(p, budget) }

// Wait returns when the context is done and the pollers have ended.
func (s *Scheduler) Wait() { s.running.Wait() }

func (s *Scheduler) run(p Poller, budget Budget) {
	if closer, ok := p.(interface{ Close() }); ok {
		defer closer.Close()
	}
	pace := Pace{Budget: budget}
	for rest := budget.First; Sleep(s.ctx, rest); {
		round := p.Poll(s.ctx, rest)
		rest = pace.Wait(round, time.Now())
	}
}

// Sleep waits for about some time, and reports whether a context is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(Aligned(time.Now(), d)):
		return true
	}
}

// tick is the unit of all but the shortest waits.
const tick = 50 * time.Millisecond

// Aligned makes a wait end at the nearest tick, so that readers wake together. To wake costs more than to find that nothing is due.
func Aligned(now time.Time, d time.Duration) time.Duration {
	if d < tick {
		return d
	}
	return now.Add(d).Round(tick).Sub(now)
}

// A Loop is what work in the background needs of the event loop. P is the part of a process that the work is about.
type Loop[P any] struct {
	// Lock is that of the event loop. No read that can hang is made while it is held.
	Lock sync.Locker
	// Processes returns all traced processes, parents first. It needs the lock.
	Processes func() []P
	// CatchUp returns once every event sent so far has been handled. It must be called without the lock.
	CatchUp func()
	Clock   kernel.Clock
}

// A ThreadMeter sums up work on the threads' own clocks, which a busy machine does not stretch. It is safe for concurrent use.
type ThreadMeter struct{ spent atomic.Int64 }

// Measure runs a function, and adds its time.
func (m *ThreadMeter) Measure(work func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	start := kernel.ReadClock(unix.CLOCK_THREAD_CPUTIME_ID)
	work()
	m.spent.Add(int64(kernel.ReadClock(unix.CLOCK_THREAD_CPUTIME_ID) - start))
}

// Take returns the sum, and starts it again.
func (m *ThreadMeter) Take() time.Duration { return time.Duration(m.spent.Swap(0)) }
