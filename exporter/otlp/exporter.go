// Package otlp sends steps, phases and findings to an OpenTelemetry back end,
// as spans.
//
// A cursor thins out the steps of each process and cuts them into blocks, and each
// block is one trace. A sender turns the blocks into spans and delivers them in
// order, in the background.
package otlp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/internal/endpoint"
	"github.com/memphase/memphase/record"
)

// maxThrottle outlasts a quota that is renewed every minute.
const maxThrottle = 90 * time.Second

// Config sets up an Exporter. All else comes from the OTEL_* variables.
type Config struct {
	// Endpoint is the value of --otlp-endpoint. If it is empty, the environment decides.
	Endpoint string
	// Sent says what not to send again. Marks for other endpoints are ignored.
	Sent []record.Sent
	// Warn, if set, hears of each kind of trouble once, from within Update or Close.
	Warn func(error)
	// Patient makes Close sit out the waits that a busy back end asks for, up to
	// maxThrottle. It is for when no job's end is held up.
	Patient bool
}

// Stats sum up an export.
type Stats struct {
	Endpoint string
	// Spans counts those that the back end accepted.
	Spans int
	// SkippedSteps counts those that it had before.
	SkippedSteps int
	// TraceID names a trace worth opening: one with the worst finding, if there
	// is any. It is empty if nothing was delivered.
	TraceID string
}

// Counts say what has become of the spans so far.
type Counts struct {
	// Sent were accepted by the back end, and Thinned left out to keep to the budget.
	Sent, Thinned int64
	// Dropped were refused, or still queued at Close. It includes an estimate for
	// the steps that left the live timeline unsent.
	Dropped int64
	// Queued wait now.
	Queued int64
}

// An Exporter sends the spans of one job. Only Counts is safe for concurrent use.
type Exporter struct {
	sender  *sender
	cursors map[record.ProcessID]*cursor
	skipped int
	// findings are the keys of the latest findings, worst first.
	findings []string

	patient bool
	warn    func(error)
	// warned has the topics below, and the statuses of refusals.
	warned map[string]bool
	now    func() time.Time
}

// Topics of warnings.
const (
	unreachable = "unreachable"
	fellBehind  = "fell behind"
)

// New returns an Exporter, which must be closed. It does not wait for the back end.
func New(config Config) (*Exporter, error) {
	target, err := resolve(config.Endpoint)
	if err != nil {
		return nil, err
	}
	client, err := target.connect()
	if err != nil {
		return nil, fmt.Errorf("set up export to %s: %w", target.url, err)
	}
	return &Exporter{
		sender:  startSender(client, target.url),
		cursors: resumeCursors(target.url, config.Sent),
		patient: config.Patient,
		warn:    config.Warn,
		warned:  make(map[string]bool),
		now:     time.Now,
	}, nil
}

// Update queues what is new in an analysis and ready to go, which is everything if final
// is set. It does not wait for the network. Of the analysis it keeps only steps and stacks.
func (e *Exporter) Update(a *diagnose.Analysis, final bool) {
	findings := make(map[record.ProcessID][]*diagnose.Finding)
	e.findings = e.findings[:0]
	for i := range a.Findings {
		f := &a.Findings[i]
		findings[f.Process] = append(findings[f.Process], f)
		e.findings = append(e.findings, f.Key())
	}
	e.sender.forgetTraces(e.findings)

	now := e.now()
	wanted := e.follow(a, findings, now)
	budget := newBudget(wanted)
	for _, p := range wanted {
		c, last := e.cursors[p.ID], final || p.Ending != ""
		if !c.ready(p, findings[p.ID], now, final) {
			continue
		}
		// While the queue is full, steps wait in their timeline.
		if !final && e.sender.full() {
			c.postpone(p, budget)
			continue
		}
		blocks, left := c.cut(&a.Job, p, findings[p.ID], budget, last)
		if c.finished = p.Ending != ""; len(blocks) > 0 {
			c.lastCut = now
		}
		e.sender.enqueue(blocks)
		e.count(left)
	}

	// After the final update, it is for Close to tell.
	if !final {
		e.reportFailure("still trying, and the recording is not affected")
		e.reportRefusals()
	}
}

func (e *Exporter) reportFailure(outlook string) {
	if failure := e.sender.lastFailure(); failure != nil {
		e.report(unreachable, fmt.Errorf("cannot send spans to %s: %w; %s", e.sender.endpoint, failure, outlook))
	}
}

func (e *Exporter) reportRefusals() {
	for _, r := range e.sender.listRefusals() {
		if r.partial {
			e.report(r.failure.Status, r)
		} else {
			e.report(r.failure.Status, fmt.Errorf("%w; later spans are still sent, and memphase report --format otlp can send these again", r))
		}
	}
}

// follow returns the processes that are worth spans, and forgets those that have left the report.
func (e *Exporter) follow(a *diagnose.Analysis, findings map[record.ProcessID][]*diagnose.Finding, now time.Time) (wanted []diagnose.AnalyzedProcess) {
	gone := e.cursors
	e.cursors = make(map[record.ProcessID]*cursor, len(a.Processes))
	for p := range a.All() {
		c := cmp.Or(gone[p.ID], new(cursor))
		e.cursors[p.ID] = c
		delete(gone, p.ID)
		if c.notice(p, findings[p.ID], now) {
			wanted = append(wanted, p)
		}
	}
	for id, c := range gone {
		if c.resumed {
			e.cursors[id] = c
		} else {
			e.count(tally{droppedSpans: c.owed})
		}
	}
	return wanted
}

func (e *Exporter) count(left tally) {
	e.skipped += left.skippedSteps
	e.sender.leaveOut(left.thinnedSpans, left.droppedSpans)
	if left.droppedSpans > 0 {
		e.report(fellBehind, fmt.Errorf("some steps were not sent to %s in time; memphase report --format otlp sends them", e.sender.endpoint))
	}
}

func (e *Exporter) report(topic string, err error) {
	if e.warn != nil && !e.warned[topic] {
		e.warned[topic] = true
		e.warn(err)
	}
}

// Sent returns the marks that have moved since the last call: how far the back
// end has acknowledged the spans of each process. It can be called after Close.
func (e *Exporter) Sent() []record.Sent {
	return e.sender.takeMarks()
}

// Counts can be called at any time, from any goroutine.
func (e *Exporter) Counts() Counts {
	return e.sender.count()
}

// Close delivers what is queued. It gives up when ctx ends, when the back end has
// not answered for a few seconds, or when it asks for a longer wait. It returns an
// error if a later export has spans to send. The Stats are valid in either case.
func (e *Exporter) Close(ctx context.Context) (Stats, error) {
	timeout := closeTimeout()
	if e.patient {
		e.sender.drain(ctx, timeout, max(timeout, maxThrottle), func() { e.reportFailure("waiting") })
	} else {
		e.sender.drain(ctx, timeout, timeout, func() {})
	}
	err := e.sender.close(ctx)
	if failure, ok := errors.AsType[*endpoint.Failure](err); ok {
		e.warned[failure.Status] = true // The caller tells.
	}
	e.reportRefusals()

	stats := e.sender.stats(e.findings)
	stats.SkippedSteps = e.skipped
	return stats, err
}
