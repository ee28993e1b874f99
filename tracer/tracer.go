// Package tracer watches the memory of live processes, and yields records.
//
// It is the only package that touches the kernel or a job. It never writes to a
// job, stops it or signals it.
//
// This package has the table of processes and the event loop. The work is done by parts under internal,
// each of which keeps its own state for each process. allocators.go and pollers.go list them.
package tracer

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc/shm"
	"github.com/memphase/memphase/tracer/internal/headroom"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/oom"
	"github.com/memphase/memphase/tracer/internal/poll"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/search"
	"github.com/memphase/memphase/tracer/internal/stack"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
	"github.com/memphase/memphase/tracer/internal/watchdog"
)

// A Labeler says where a thread's time must be cut into intervals: wherever the
// label of its stack changes. slack is the number of innermost frames that can
// move without changing the label. A Labeler is called from any goroutine.
type Labeler func(*record.Stack) (label uint32, slack int)

// Options configure a Tracer.
type Options struct {
	// Label is the first Labeler of every process. If it is nil, every change
	// of stack opens an interval.
	Label Labeler
	// PerfUprobes keeps the tracer from using uprobe_multi.
	PerfUprobes bool
	// NativeTensors adds native frames to the stacks of tensors, as all others have.
	NativeTensors bool
	// Step names the functions whose calls are the steps of a program without Python.
	Step Functions
	// NoUprobes puts no probe into a process. Stacks are still seen by the
	// timer, and at system calls.
	NoUprobes bool
	// IsOwn tells the user's Python files from those of libraries, for SearchHolders.
	IsOwn func(file string) bool
	// SearchAtFailures has a process searched for holders as soon as it is refused memory. A job that dies of the error cannot wait for a Drain.
	SearchAtFailures bool
	// After is below every ID that processes get, so that they can join an older recording.
	After record.ProcessID
	// Live is for a caller that drains all the time. No process that hangs then holds up the others, and
	// hot probes come off if the caller stops: the probes on the heap, and those on tensors if they cost more than Budget.
	Live bool
	// Budget is a share of a process's time. Zero is no limit.
	Budget float64
	// Caller is the memphase that the user started, if this one traces for it. It waits for the
	// end of tracing, so it is not traced even if it is a child of the job.
	Caller int
}

// Functions picks native functions by their demangled names.
type Functions struct {
	// Match is nil if there are none.
	Match func(name string) bool
	// Word, if set, is an identifier in each of the names, which speeds up the search.
	Word string
}

const (
	// stuckAfter is how long a process's events wait for it. Libraries on a cold file server can take many seconds to read.
	stuckAfter = 20 * time.Second
	// A drain waits for the names of new stacks for this part of its patience, as the probes cannot be taken off meanwhile.
	namingPart = 10
	// lastPatience is the most that the end of tracing waits for a process.
	lastPatience = 3 * time.Second
	// loopLimit is how long the caller may go without a Drain before it counts as stopped.
	loopLimit = 5 * time.Second
)

// Tests replace these, to force the ways of an old kernel or a tight memory limit.
var findFallbacks, tableBudget = kernel.FindFallbacks, headroom.TableBudget

// parts are what all processes share.
type parts struct {
	opts      Options
	kernel    *kernel.Kernel
	clock     kernel.Clock
	libraries *probe.Cache
	linker    *probe.Linker
	stacks    *stack.Store
	shared    *shm.Registry
	failures  *oom.Recorder
}

// A Tracer traces processes, and all that they go on to start.
type Tracer struct {
	*parts
	// mu is the lock of the event loop. It guards the table of processes, and all state that an event can change.
	//
	// Other parts share it where they must see that state at one instant, between two events. Failures are events
	// themselves. A poller sets its answer against the allocation tables, and leaves a reading that the next failure
	// or update uses. A search looks up blocks, stacks and intervals. None holds the lock while it scans a process,
	// asks NVML or walks objects. State that no event touches, such as the queue of searches, has a lock of its own.
	mu        sync.Mutex
	processes *processTable

	ring          *kernel.Ring
	announcements *announcements
	searches      *search.Queue
	pollers       *poll.Scheduler
	// watchdog is nil unless Live is set. drainedAt is the time of the last sign of a Drain.
	watchdog  *watchdog.Watchdog
	drainedAt atomic.Uint64
	drainer   *drainer

	// open is done once Close has begun, which ends the work in the background.
	open      context.Context
	stop      context.CancelFunc
	searching sync.WaitGroup
}

func loadKernel(opts Options) (*kernel.Kernel, error) {
	return kernel.Load(kernel.Options{
		PerfUprobes: opts.PerfUprobes, NativeTensors: opts.NativeTensors, After: uint32(opts.After),
		TableBudget: tableBudget, Fallbacks: findFallbacks,
	})
}

// New loads the kernel side. Nothing is traced until Attach, Watch or FollowChildren.
func New(opts Options) (*Tracer, error) {
	if opts.IsOwn == nil {
		opts.IsOwn = func(string) bool { return true }
	}
	k, err := loadKernel(opts)
	if err != nil {
		return nil, err
	}
	ring, err := k.OpenRing()
	if err != nil {
		return nil, errors.Join(err, k.Close())
	}
	t := &Tracer{ring: ring, announcements: newAnnouncements()}
	scheduler := &stall.Scheduler{Lock: &t.mu}
	if opts.Live {
		t.watchdog, err = watchdog.Start(&k.KernelObjects, k.Multi)
		if err != nil {
			return nil, errors.Join(err, ring.Close(), k.Close())
		}
		scheduler.Patience, scheduler.Limit = tracee.Patience, stuckAfter
		// An import of PyTorch can send a whole ring of events while its libraries are read from a cold disk.
		scheduler.SharedBacklog = 2 * ring.Size()
	}
	t.open, t.stop = context.WithCancel(context.Background())

	t.parts = &parts{
		opts: opts, kernel: k, clock: kernel.NewClock(),
		libraries: probe.NewCache(catalog), stacks: stack.NewStore(k, tensorLibraries), shared: shm.NewRegistry(),
	}
	t.processes = newProcessTable(t.parts, scheduler)
	t.linker = &probe.Linker{Kernel: k, Catalog: catalog, Watchdog: t.watchdog, Budget: cmp.Or(opts.Budget, 1), Sets: t.processes.probeSets}
	t.drainer = &drainer{parts: t.parts, lock: &t.mu, processes: t.processes, ring: ring, outbox: t.stacks.NewOutbox(scheduler.Patience/namingPart, scheduler.Limit)}
	t.searches = search.NewQueue(loopOver(t, func(p *process) *search.Process { return p.search }), opts.IsOwn)
	t.startPollers()

	go ring.Read(t.onEvent)
	t.searching.Go(func() { t.searches.Run(t.open) })
	if opts.Live {
		go t.sendHeartbeats()
	}
	return t, nil
}

// sendHeartbeats tells the watchdog that hot probes are looked after, for as long as the caller goes on draining.
func (t *Tracer) sendHeartbeats() {
	for poll.Sleep(t.open, watchdog.BeatPeriod) {
		if last := t.drainedAt.Load(); last == 0 || time.Duration(kernel.Now()-last) < loopLimit {
			t.watchdog.Beat()
		}
	}
}

// Close removes every probe. What has not been drained is lost; see Detach.
func (t *Tracer) Close() error {
	t.stop()
	// A read that hangs is left behind, and finds the tables closed if it ever returns.
	new(stall.Guard).Run(0, lastPatience, func() {
		t.pollers.Wait()
		t.searching.Wait()
	})
	err := t.ring.Close()
	t.ring.Wait()

	t.mu.Lock()
	defer t.mu.Unlock()
	t.processes.close()
	err = errors.Join(err, t.kernel.Close())
	if t.watchdog != nil {
		err = errors.Join(err, t.watchdog.Close())
	}
	// A file whose file system hangs is left to the end of the program.
	closeErr, _ := stall.Try(new(stall.Guard), 0, lastPatience, func() error { return errors.Join(t.libraries.Close(), t.stacks.Modules.Close()) })
	return errors.Join(err, closeErr)
}
