// Package otlp sends steps, phases and findings to an OpenTelemetry back end,
// as spans.
//
// A track thins out the steps of each process and cuts them into blocks, and each
// block is one trace. A sender turns the blocks into spans and delivers them in
// order, in the background.
package otlp

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// Config sets up an Exporter. All else comes from the OTEL_* variables.
type Config struct {
	// Endpoint is the value of --otlp-endpoint. If it is empty, the environment decides.
	Endpoint string
	// Sent says what not to send again. Marks for other endpoints are ignored.
	Sent []record.Sent
	// Warn, if set, hears of each kind of trouble once, from within Update or Close.
	Warn func(error)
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
	// Dropped were rejected, or still queued at Close. It includes an estimate for
	// the steps that left the live timeline unsent.
	Dropped int64
	// Queued wait now.
	Queued int64
}

// An Exporter sends the spans of one job. Only Counts is safe for concurrent use.
type Exporter struct {
	sender  *sender
	tracks  map[record.ProcessID]*track
	skipped int
	// findings are the keys of the latest findings, worst first.
	findings []string

	warn   func(error)
	warned map[trouble]bool
	now    func() time.Time
}

// A trouble is a kind of warning.
type trouble int

const (
	unreachable trouble = iota
	rejected
	fellBehind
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
		sender: startSender(client, target.url),
		tracks: resumeTracks(target.url, config.Sent),
		warn:   config.Warn,
		warned: make(map[trouble]bool),
		now:    time.Now,
	}, nil
}

// Update queues what is new in r and ready to go, which is everything if final
// is set. It does not wait for the network. Of r it keeps only steps and stacks.
func (e *Exporter) Update(r *diagnose.Report, final bool) {
	findings := make(map[record.ProcessID][]*diagnose.Finding)
	e.findings = e.findings[:0]
	for i := range r.Findings {
		f := &r.Findings[i]
		findings[f.Process] = append(findings[f.Process], f)
		e.findings = append(e.findings, f.Key())
	}
	e.sender.forgetTraces(e.findings)

	now := e.now()
	wanted := e.follow(r, findings, now)
	crowd := newCrowd(wanted)
	for _, p := range wanted {
		t, last := e.tracks[p.ID], final || p.Ending != ""
		if !t.ready(p, findings[p.ID], now, final) {
			continue
		}
		// While the queue is full, steps wait in their timeline.
		if !final && e.sender.full() {
			t.postpone(p, crowd)
			continue
		}
		blocks, left := t.cut(&r.Job, p, findings[p.ID], crowd, last)
		if t.finished = p.Ending != ""; len(blocks) > 0 {
			t.lastCut = now
		}
		e.sender.enqueue(blocks)
		e.count(left)
	}

	// After the final update, it is for Close to tell.
	if !final {
		failure, rejection := e.sender.troubles()
		if failure != nil {
			e.report(unreachable, fmt.Errorf("%w; still trying, and the recording is not affected", failure))
		}
		e.report(rejected, rejection)
	}
}

// follow returns the processes that are worth spans, and forgets those that have left the report.
func (e *Exporter) follow(r *diagnose.Report, findings map[record.ProcessID][]*diagnose.Finding, now time.Time) (wanted []*diagnose.Process) {
	gone := e.tracks
	e.tracks = make(map[record.ProcessID]*track, len(r.Processes))
	for i := range r.Processes {
		p := &r.Processes[i]
		t := cmp.Or(gone[p.ID], new(track))
		e.tracks[p.ID] = t
		delete(gone, p.ID)
		if p.Timeline != nil && t.notice(p, findings[p.ID], now) {
			wanted = append(wanted, p)
		}
	}
	for id, t := range gone {
		if t.resumed {
			e.tracks[id] = t
		} else {
			e.count(tally{droppedSpans: t.owed})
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

func (e *Exporter) report(kind trouble, err error) {
	if err != nil && e.warn != nil && !e.warned[kind] {
		e.warned[kind] = true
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

// Close delivers what is queued. It gives up when ctx ends, or when the back end
// has taken nothing for a few seconds. The Stats are valid in either case.
func (e *Exporter) Close(ctx context.Context) (Stats, error) {
	err := e.sender.close(ctx, closeTimeout())
	_, rejection := e.sender.troubles()
	e.report(rejected, rejection)

	stats := e.sender.stats(e.findings)
	stats.SkippedSteps = e.skipped
	return stats, err
}
