package otlp

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/memphase/memphase/exporter/internal/endpoint"
	"github.com/memphase/memphase/record"
)

const (
	// maxQueued bounds, in spans, what a dead back end makes us keep.
	maxQueued = 50_000

	firstRetry = 250 * time.Millisecond
	lastRetry  = 10 * time.Second
)

// A sender delivers blocks in order. It tries each until it is taken, so that a
// mark never passes a step that is missing.
type sender struct {
	client   sdktrace.SpanExporter
	endpoint string
	stop     context.CancelFunc
	// work and progress signal that a block was queued, and that a request was taken.
	work, progress chan struct{}
	// closing is closed to have the queue drained, and done once it is.
	closing, done chan struct{}
	closeOnce     sync.Once

	mu     sync.Mutex
	queue  []*block
	counts Counts
	// marks holds those that have not been taken.
	marks map[markKey]record.Sent
	// failure is the cause of the last request's failure, or nil.
	failure   error
	rejection error
	// firstTrace and traces, which is by finding, name delivered traces.
	firstTrace string
	traces     map[string]string
}

type markKey struct {
	endpoint string
	process  record.ProcessID
}

func startSender(client sdktrace.SpanExporter, endpoint string) *sender {
	ctx, stop := context.WithCancel(context.Background())
	s := &sender{
		client: client, endpoint: endpoint, stop: stop,
		work: make(chan struct{}, 1), progress: make(chan struct{}, 1),
		closing: make(chan struct{}), done: make(chan struct{}),
		marks: make(map[markKey]record.Sent), traces: make(map[string]string),
	}
	go s.run(ctx)
	return s
}

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (s *sender) enqueue(blocks []*block) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, b := range blocks {
		s.queue = append(s.queue, b)
		s.counts.Queued += int64(b.spans())
		signal(s.work)
	}
}

func (s *sender) leaveOut(thinned, dropped int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts.Thinned += int64(thinned)
	s.counts.Dropped += int64(dropped)
}

func (s *sender) count() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

func (s *sender) full() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts.Queued >= maxQueued
}

func (s *sender) head() *block {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) == 0 {
		return nil
	}
	return s.queue[0]
}

func (s *sender) run(ctx context.Context) {
	defer close(s.done)
	for closing := false; !closing; {
		select {
		case <-s.work:
		case <-s.closing:
			closing = true
		}
		for b := s.head(); b != nil; b = s.head() {
			for spans := build(b); len(spans) > 0; {
				n := nextRequest(spans)
				if !s.deliver(ctx, spans[:n]) {
					return
				}
				spans = spans[n:]
			}
			s.acknowledge(b)
		}
	}
}

// deliver repeats a request until it is taken, or ctx ends.
func (s *sender) deliver(ctx context.Context, spans []sdktrace.ReadOnlySpan) bool {
	for wait := firstRetry; ; wait = min(2*wait, lastRetry) {
		err := s.client.ExportSpans(ctx, spans)
		if err != nil && ctx.Err() != nil {
			return false
		}
		if s.note(len(spans), err) {
			signal(s.progress)
			return true
		}
		select {
		case <-time.After(wait):
		case <-s.closing:
			// Little time is left, so there is no more backing off.
			select {
			case <-time.After(firstRetry):
			case <-ctx.Done():
				return false
			}
		}
	}
}

// note records the outcome of a request, and reports whether it was taken.
func (s *sender) note(spans int, err error) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	lost := 0
	if err != nil {
		rejected, reason, ok := partlyAccepted(err)
		if !ok {
			s.failure = endpoint.Cause(err)
			return false
		}
		if lost = min(rejected, spans); lost > 0 {
			s.rejection = fmt.Errorf("%s rejected some spans: %s", s.endpoint, reason)
		}
	}
	s.failure = nil
	s.counts.Queued -= int64(spans)
	s.counts.Sent += int64(spans - lost)
	s.counts.Dropped += int64(lost)
	return true
}

// acknowledge takes a delivered block off the queue.
func (s *sender) acknowledge(b *block) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queue[0] = nil
	s.queue = s.queue[1:]
	for _, mark := range b.marks(s.endpoint) {
		s.marks[markKey{mark.Endpoint, mark.Process}] = mark
	}

	id := b.root.TraceID().String()
	s.firstTrace = cmp.Or(s.firstTrace, id)
	for _, v := range b.verdicts {
		if len(b.steps) > 0 || s.traces[v.key] == "" {
			s.traces[v.key] = id
		}
	}
}

func (s *sender) takeMarks() []record.Sent {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer clear(s.marks)
	return slices.SortedFunc(maps.Values(s.marks), func(a, b record.Sent) int {
		return cmp.Or(cmp.Compare(a.Process, b.Process), cmp.Compare(a.Endpoint, b.Endpoint))
	})
}

// forgetTraces keeps only those of the findings that stand.
func (s *sender) forgetTraces(standing []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	kept := make(map[string]string, len(standing))
	for _, key := range standing {
		kept[key] = s.traces[key]
	}
	s.traces = kept
}

func (s *sender) troubles() (failure, rejection error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.failure != nil {
		failure = fmt.Errorf("cannot send spans to %s: %w", s.endpoint, s.failure)
	}
	return failure, s.rejection
}

// stats picks the trace of the first of the findings that has one.
func (s *sender) stats(findings []string) Stats {
	s.mu.Lock()
	defer s.mu.Unlock()
	stats := Stats{Endpoint: s.endpoint, Spans: int(s.counts.Sent), TraceID: s.firstTrace}
	for _, key := range slices.Backward(findings) {
		stats.TraceID = cmp.Or(s.traces[key], stats.TraceID)
	}
	return stats
}

// close drains the queue for as long as a request is taken within each timeout.
func (s *sender) close(ctx context.Context, timeout time.Duration) error {
	s.closeOnce.Do(func() { close(s.closing) })
	for waiting := true; waiting; {
		waiting = false
		select {
		case <-s.progress:
			waiting = true
		case <-s.done:
		case <-ctx.Done():
		case <-time.After(timeout):
		}
	}
	s.stop()
	<-s.done
	_ = s.client.Shutdown(ctx) // It has nothing of its own to flush.

	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.queue) == 0 {
		return nil
	}
	s.counts.Dropped, s.counts.Queued = s.counts.Dropped+s.counts.Queued, 0
	return fmt.Errorf("cannot send spans to %s: %w", s.endpoint, cmp.Or(s.failure, ctx.Err(), endpoint.ErrNoAnswer))
}
