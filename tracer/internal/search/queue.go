// Package search runs the searches for what holds a process's memory, and gives them the live blocks that tracing knows of.
package search

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloc/torch"
	"github.com/memphase/memphase/tracer/internal/caching"
	"github.com/memphase/memphase/tracer/internal/headroom"
	"github.com/memphase/memphase/tracer/internal/holders"
	"github.com/memphase/memphase/tracer/internal/poll"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/stall"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// A Query asks what keeps the memory of a process alive.
type Query struct {
	// Urgent ones go first, and cut short a search that is not.
	Urgent bool
	// Thorough is as in [record.Search], and takes seconds.
	Thorough bool
}

// A Process is what the queue remembers of one process.
type Process struct {
	*alloc.Process
	// Paused reports whether tensors have ever been without probes. It needs the lock of the event loop.
	Paused func() bool
	// InferredAtFailure is as in [torch.Tracker]. It needs the lock of the event loop, and may be nil.
	InferredAtFailure func() torch.FailedBlocks

	lengths holders.Lengths
	// The last search at a failure was asked for at failedAt, and the next may be after failureRest.
	failedAt    time.Time
	failureRest time.Duration

	mu sync.Mutex
	// results wait for the next update.
	results []record.Search
}

func (p *Process) addResult(result record.Search) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.results = append(p.results, result)
}

// TakeResults returns the searches that have ended since the last call.
func (p *Process) TakeResults() []record.Search {
	p.mu.Lock()
	defer p.mu.Unlock()
	results := p.results
	p.results = nil
	return results
}

// A request is a query that waits or runs.
type request struct {
	Query
	process *Process
	// atFailure is as in [holders.Target].
	atFailure bool
}

// A request of a higher rank goes first, and cuts the search of a lower one short.
func (r *request) rank() int {
	switch {
	case r.atFailure:
		return 2
	case r.Urgent:
		return 1
	}
	return 0
}

// A Queue runs one search at a time, as each takes a core and much memory. It is safe for concurrent use.
type Queue struct {
	loop  poll.Loop[*Process]
	isOwn func(file string) bool
	// search is [Run], except in tests.
	search func(context.Context, *probe.Library, holders.Target) record.Search
	// wanted gets a value when a process gets a query.
	wanted chan struct{}
	guard  stall.Guard

	// mu guards the rest. Ask may be called with the lock of the event loop, so that lock is never taken under mu.
	mu       sync.Mutex
	requests map[*Process]*request
	// running is the request that is being answered, or nil, and yield cuts its search short.
	running *request
	yield   func()
}

// NewQueue returns a queue, which needs Run. isOwn tells the user's Python files from those of libraries.
func NewQueue(loop poll.Loop[*Process], isOwn func(file string) bool) *Queue {
	return &Queue{loop: loop, isOwn: isOwn, search: Run, wanted: make(chan struct{}, 1), requests: make(map[*Process]*request)}
}

// Ask queues a query, in place of any that the process has unanswered, unless that ranks higher.
func (q *Queue) Ask(p *Process, query Query) { q.add(&request{Query: query, process: p}) }

// AskAtFailure queues a search of a process that has just been refused memory. One that
// fails all the time is searched ever more seldom. It needs the lock of the event loop.
func (q *Queue) AskAtFailure(p *Process, now time.Time) {
	const firstRest, longestRest = time.Second, 10 * time.Minute
	if now.Sub(p.failedAt) >= p.failureRest {
		p.failedAt, p.failureRest = now, min(max(2*p.failureRest, firstRest), longestRest)
		q.add(&request{process: p, atFailure: true})
	}
}

func (q *Queue) add(r *request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if earlier := q.requests[r.process]; earlier != nil && earlier.rank() > r.rank() {
		return
	}
	q.requests[r.process] = r
	if q.running != nil && r.rank() > q.running.rank() {
		q.yield()
	}
	select {
	case q.wanted <- struct{}{}:
	default:
	}
}

// Run answers queries until a context is done.
func (q *Queue) Run(ctx context.Context) {
	for ctx.Err() == nil {
		if searched := q.searchNext(ctx); !searched {
			select {
			case <-q.wanted:
			case <-ctx.Done():
			}
		}
	}
}

// searchNext reports whether any process was waiting.
func (q *Queue) searchNext(ctx context.Context) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	r := q.begin(cancel)
	if r == nil {
		return false
	}
	result, running := q.answer(ctx, r)
	if settled := q.finish(ctx, r); settled && running {
		r.process.addResult(result)
	}
	return true
}

// begin returns the request whose turn it is, or nil. A query of a higher rank calls cancel.
func (q *Queue) begin(cancel func()) (next *request) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, r := range q.requests {
		if next == nil || r.precedes(next) {
			next = r
		}
	}
	q.running, q.yield = next, cancel
	return next
}

// precedes puts higher ranks first, and then older processes.
func (r *request) precedes(other *request) bool {
	return cmp.Or(other.rank()-r.rank(), r.process.Start.Compare(other.process.Start), cmp.Compare(r.process.ID, other.process.ID)) < 0
}

// finish takes a request off the queue, unless its search was cut short or a later query has replaced it.
func (q *Queue) finish(ctx context.Context, r *request) (settled bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.running = nil
	if ctx.Err() != nil || q.requests[r.process] != r {
		return false
	}
	delete(q.requests, r.process)
	return true
}

// answer searches a process. running is unset if the process has ended, before the search or during it.
func (q *Queue) answer(ctx context.Context, r *request) (result record.Search, running bool) {
	p := r.process
	q.loop.Lock.Lock()
	ended, late, lib := p.Ended(), p.Late || p.Forked || p.Paused(), p.Probes.Interpreter()
	allocator := AllocatorIn(p.PID, p.Probes.Libraries...)
	// A fork has a copy of its parent's objects and allocator, and none of the GPU's memory.
	onlyCopies := p.Forked && !p.Intervals.Saw(record.CUDATensor)
	inferred := p.inferredBlocks()
	q.loop.Lock.Unlock()
	if ended {
		return record.Search{}, false
	}

	blocks := blockSource{q.loop, p}
	result = q.searchUnlessHung(ctx, lib, holders.Target{
		PID: p.PID, Late: late, IsOwn: q.isOwn, Thorough: r.Thorough, AtFailure: r.atFailure,
		Blocks: blocks.each, Inferred: inferred, BlockAt: blocks.at, Dates: blocks.dates, Allocator: allocator, Lengths: &p.lengths,
	})
	if onlyCopies {
		dropGPUs(&result)
	}
	// The record has the tracer's clock, which the system's may have left.
	onClock := func(t time.Time) time.Time { return q.loop.Clock.Now().Add(-time.Since(t)) }
	result.Time = onClock(result.Time)
	for i := range result.Breakdowns {
		result.Breakdowns[i].Time = onClock(result.Breakdowns[i].Time)
	}
	slog.Debug("search for holders ended", "pid", p.PID, "took", result.Took, "failure", result.Failure, "cut_short", ctx.Err() != nil)

	q.loop.Lock.Lock()
	defer q.loop.Lock.Unlock()
	return result, !p.Ended()
}

func dropGPUs(s *record.Search) {
	s.Breakdowns = nil
	s.Holdings = slices.DeleteFunc(s.Holdings, func(h record.Holding) bool { return h.Pool.Layer.IsOnDevice() })
	s.Tensors = slices.DeleteFunc(s.Tensors, func(g record.TensorGroup) bool { return g.Pool.Layer.IsOnDevice() })
}

// searchUnlessHung keeps a process that hangs from holding up the searches of the others for good.
func (q *Queue) searchUnlessHung(ctx context.Context, lib *probe.Library, target holders.Target) record.Search {
	// A search keeps to a time limit of its own, unless one of its reads hangs.
	const limit = time.Minute
	start := time.Now()
	if !tracee.Scans.Overdue(target.PID) {
		if result, done := stall.Try(&q.guard, target.PID, limit, func() record.Search { return q.search(ctx, lib, target) }); done {
			return result
		}
	}
	return record.Search{Time: start, Took: time.Since(start), Failure: stall.ErrStuck.Error()}
}

// AllocatorIn returns the Allocator of a [holders.Target], which is nil unless one of the libraries has PyTorch's.
func AllocatorIn(pid int, libs ...*probe.Library) func() (uint64, error) {
	for _, lib := range libs {
		if offset := lib.Variables[caching.Symbol]; offset != 0 {
			return func() (uint64, error) { return lib.AddressOf(pid, offset) }
		}
	}
	return nil
}

// Run searches a target at once. It completes the target with the interpreter in a library, and puts any failure into words.
func Run(ctx context.Context, lib *probe.Library, target holders.Target) record.Search {
	start := time.Now()
	var result record.Search
	var err error
	target.Runtime, err = lib.PythonRuntime(target.PID)
	if err == nil {
		target.Python = lib.Python
		result, err = headroom.Search(ctx, target)
	}
	switch {
	// The pages of a process that is exiting read as nothing.
	case !tracee.WillExit(target.PID) || tracee.Gone(err) || errors.Is(err, os.ErrProcessDone):
		result = record.Search{Time: start, Failure: record.EndedFirst}
	case err != nil:
		result = record.Search{Time: start, Failure: err.Error()}
	}
	result.Took = time.Since(start)
	return result
}
