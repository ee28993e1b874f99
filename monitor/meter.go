package monitor

import (
	"context"
	"sync"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/metrics"
	"github.com/memphase/memphase/exporter/otlp"
)

// A meter feeds the metrics of a session. Its methods do nothing if it is nil.
type meter struct {
	console
	exporter *metrics.Exporter

	// mu guards the rest, as a node's jobs finish in the background.
	mu      sync.Mutex
	sending map[*otlp.Exporter]bool
	closed  otlp.Counts
}

// newMeter returns nil unless the user has asked for metrics.
func newMeter(m *Monitor, c console) (*meter, error) {
	if !metrics.Configured(m.Endpoint, m.Listen) {
		return nil, nil
	}
	exporter, err := metrics.New(metrics.Config{Endpoint: m.Endpoint, Listen: m.Listen, Host: m.host(), Version: m.Version, Warn: c.warn})
	if err != nil {
		return nil, err
	}
	if address := exporter.Address(); address != "" {
		c.say("metrics are at http://%s/metrics", address)
	}
	return &meter{console: c, exporter: exporter, sending: make(map[*otlp.Exporter]bool)}, nil
}

// count takes in the spans of a job, until it is told that their exporter has closed.
func (m *meter) count(spans *otlp.Exporter) (closed func()) {
	if m == nil {
		return func() {}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sending[spans] = true
	return func() {
		m.mu.Lock()
		defer m.mu.Unlock()
		delete(m.sending, spans)
		m.closed = addCounts(m.closed, spans.Counts())
	}
}

func addCounts(a, b otlp.Counts) otlp.Counts {
	return otlp.Counts{Sent: a.Sent + b.Sent, Thinned: a.Thinned + b.Thinned, Dropped: a.Dropped + b.Dropped, Queued: a.Queued + b.Queued}
}

// update takes own with the figures of the recordings.
func (m *meter) update(reports []*diagnose.Report, own metrics.Own) {
	if m == nil {
		return
	}
	m.mu.Lock()
	sum := m.closed
	for spans := range m.sending {
		sum = addCounts(sum, spans.Counts())
	}
	m.mu.Unlock()
	own.SpansSent, own.SpansThinned, own.SpansDropped, own.SpansQueued = sum.Sent, sum.Thinned, sum.Dropped, sum.Queued
	m.exporter.Update(reports, own)
}

func (m *meter) close() {
	if m == nil {
		return
	}
	if err := m.exporter.Close(context.Background()); err != nil {
		m.warn(err)
	}
}
