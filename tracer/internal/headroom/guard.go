package headroom

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/memphase/memphase/internal/proc"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/native"
	"github.com/memphase/memphase/tracer/internal/poll"
)

const (
	// allowance is the most that memphase keeps of a limit that a job is about to reach. A job that
	// has 64 MiB to spare is then safe, and one that runs out of memory has its post-mortem.
	allowance = 56 << 20
	// reserve is the room at which a memphase that is over its allowance gives way.
	reserve = 32 << 20
	// lastReserve is the room at which it no longer waits to close its recordings.
	lastReserve = 6 << 20

	// How far ahead the room is judged: to let go of caches, to end tracing in good order, and to exit.
	shedTime, giveWayTime, exitTime = time.Second, 500 * time.Millisecond, 30 * time.Millisecond
	// shrinkPatience is how long garbage has to go before tracing ends.
	shrinkPatience = 100 * time.Millisecond
	// giveWayPatience is how long a blocked disk or terminal may hold up giving way, while the job keeps still.
	giveWayPatience = 10 * time.Second
	// surveyPeriod spaces out the searches for who is under each limit, and for what they have open.
	// Once the tracer is closing, its tables can go at any time.
	surveyPeriod, closingSurveyPeriod = time.Second, 100 * time.Millisecond

	// Debug information gets a part of the room: a small one if that is also a job's.
	sharedRoomPerByte, roomPerByte = 32, 2
	// leastDebugInfo holds that of a small program.
	leastDebugInfo = 2 << 20
)

// A Cache holds memory that the guard can ask back. Its methods are called from any goroutine.
type Cache interface {
	// Shed frees what has not been needed lately, and may take its time.
	Shed()
	// Shedding reports whether Shed is running.
	Shedding() bool
}

// A Guard keeps memphase from taking memory that a job under the same limit needs. It fits
// the heap to the room that is left, and tells when that is not enough. It waits for
// no disk, no output and no lock of the tracer's.
type Guard struct {
	kernel *kernel.Kernel
	cache  Cache
	limits []*guardedLimit
	heap   heapLimit
	// sharesLimit is set if other processes were under one of the limits when the guard started.
	sharesLimit bool
	// oomScore is the adjustment that the process had before it became the OOM killer's first choice, or nil.
	oomScore *int

	// The cause of givingWay is the reason.
	givingWay context.Context
	giveWay   context.CancelCauseFunc
	overdue   chan struct{}

	stop    chan struct{}
	running sync.WaitGroup
}

type guardedLimit struct {
	*roomGauge
	// allowance is less than usual if memphase found less room than that.
	allowance int64
	// shared and own are from the last survey.
	shared bool
	own    OwnUsage
	// share is the memory that memphase took at the last reading.
	share int64
	surge surgeMeter
	// pressedSince is zero unless memphase is over its allowance and the job is near the limit.
	pressedSince time.Time
}

func (l *guardedLimit) update() {
	// What memphase frees between the readings must not pass for a peak of the job's.
	before := l.own.total()
	l.read()
	l.share = l.own.total()
	l.surge.note(time.Now(), l.room+max(before, l.share))
}

// roomAfter and roomAtPeak are the meter's forecasts, less memphase's share.
func (l *guardedLimit) roomAfter(d time.Duration) int64  { return l.surge.after(d) - l.share }
func (l *guardedLimit) roomAtPeak(d time.Duration) int64 { return l.surge.atPeak(d) - l.share }

func (l *guardedLimit) oversized() bool { return l.shared && l.share > l.allowance }

// StartGuard starts the guard of this process. It can outlive the kernel side, and must be stopped.
func StartGuard(k *kernel.Kernel, cache Cache) *Guard {
	g := &Guard{kernel: k, cache: cache, heap: newHeapLimit(), overdue: make(chan struct{}), stop: make(chan struct{})}
	g.givingWay, g.giveWay = context.WithCancelCause(context.Background())
	for _, gauge := range ownGauges() {
		g.limits = append(g.limits, &guardedLimit{roomGauge: gauge})
	}
	if len(g.limits) == 0 {
		return g
	}
	g.survey()
	for _, l := range g.limits {
		l.update()
		l.allowance = min(allowance, l.room+l.share-2*lastReserve)
		g.sharesLimit = g.sharesLimit || l.shared
	}
	g.fitHeap()
	g.running.Go(g.run)
	return g
}

// SharesLimit reports whether memphase has stayed under a limit with other processes.
func (g *Guard) SharesLimit() bool { return g.sharesLimit }

// GiveWay is closed when tracing has to end, and the tracer be closed, to make room for a job.
func (g *Guard) GiveWay() <-chan struct{} { return g.givingWay.Done() }

// Reason says why to give way, or is nil.
func (g *Guard) Reason() error { return context.Cause(g.givingWay) }

// Overdue is closed if giving way is too slow for the job, and the process has to exit.
func (g *Guard) Overdue() <-chan struct{} { return g.overdue }

// Stop ends the guard.
func (g *Guard) Stop() {
	close(g.stop)
	g.running.Wait()
}

func (g *Guard) run() {
	for surveyedAt, wait := time.Now(), time.Duration(0); ; {
		select {
		case <-g.stop:
			return
		case <-time.After(wait):
		}
		period := surveyPeriod
		if g.Reason() != nil {
			period = closingSurveyPeriod
		}
		if time.Since(surveyedAt) >= period {
			g.survey()
			surveyedAt = time.Now()
		}
		wait = poll.Aligned(time.Now(), slowestReadings)
		for _, l := range g.limits {
			l.update()
			if l.oversized() {
				wait = min(wait, l.nextReading())
			}
		}
		g.fitHeap()
		g.offerToOOMKiller(slices.ContainsFunc(g.limits, (*guardedLimit).oversized))
		for _, l := range g.limits {
			if overdue := g.relieve(l); overdue {
				close(g.overdue)
				return
			}
		}
	}
}

// relieve does what a limit calls for: nothing, to stop a search, or to give way. It reports whether that is overdue.
func (g *Guard) relieve(l *guardedLimit) (overdue bool) {
	if !l.oversized() || l.roomAtPeak(giveWayTime) >= reserve {
		l.pressedSince = time.Time{}
		return false
	}
	// The tracer could not close before a search has ended, and then it may not have to.
	shrinking := stopSearch() || g.cache.Shedding()
	if l.pressedSince.IsZero() {
		l.pressedSince = time.Now()
	}
	pressed := time.Since(l.pressedSince)
	// On a busy machine, the next reading may come as late as the last ones did.
	overdue = l.roomAfter(exitTime+2*l.surge.longestGap()) < lastReserve || pressed > giveWayPatience
	if overdue || !shrinking && pressed > shrinkPatience {
		// Only the first reason is kept.
		g.giveWay(fmt.Errorf("tracing ends here, to leave memory to the job: at its peak the job leaves %s of the %s of cgroup %s, and memphase takes %s; "+
			"raise the limit, or trace from outside the cgroup", formatBytes(max(0, l.surge.atPeak(0))), formatBytes(l.Bytes), l.Path, formatBytes(l.share)))
	}
	return overdue
}

func (g *Guard) survey() {
	for _, l := range g.limits {
		pids := l.PIDs()
		l.shared, l.own = isShared(pids), OwnUsageAmong(pids, g.kernel)
	}
}

// fitHeap keeps garbage small, and bounds the debug information and searches by the room at the job's peak.
func (g *Guard) fitHeap() {
	spare, atPeak := int64(math.MaxInt64), int64(math.MaxInt64)
	for _, l := range g.limits {
		divisor := int64(roomPerByte)
		if l.shared {
			divisor, atPeak = sharedRoomPerByte, min(atPeak, l.roomAtPeak(0))
		}
		spare = min(spare, max(0, l.roomAtPeak(shedTime))/divisor)
	}
	roomAtPeak.Store(&atPeak)
	g.heap.fit()
	if exceeded := native.LimitDebugInfo(leastDebugInfo + spare); exceeded {
		go g.cache.Shed()
	}
}

// offerToOOMKiller makes this process the kernel's first choice, or takes that back.
func (g *Guard) offerToOOMKiller(offer bool) {
	const first = 1000
	if !offer {
		if g.oomScore != nil {
			_ = proc.SetOOMScoreAdj(*g.oomScore) // A container may forbid it.
			g.oomScore = nil
		}
		return
	}
	// The caller may have asked to be spared since the last offer.
	if score, err := proc.OOMScoreAdj(); err == nil && score != first {
		g.oomScore = &score
		_ = proc.SetOOMScoreAdj(first) // Any process may raise its own.
	}
}
