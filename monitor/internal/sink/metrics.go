package sink

import (
	"context"

	"github.com/memphase/memphase/exporter/metrics"
	"github.com/memphase/memphase/exporter/otlp"
	"github.com/memphase/memphase/monitor/internal/console"
)

// A metricsSink shows all jobs as metrics, with the state of memphase's own spans and recordings.
type metricsSink struct {
	nop
	console    console.Console
	exporter   *metrics.Exporter
	spanCounts func() otlp.Counts
	// archived is [Config.Archived].
	archived func() (bytes int64, incomplete int)
}

// openMetrics returns nil unless the user has asked for metrics.
func openMetrics(config Config, spanCounts func() otlp.Counts) (*metricsSink, error) {
	if !metrics.Configured(config.Endpoint, config.Listen) {
		return nil, nil
	}
	exporter, err := metrics.New(metrics.Config{Endpoint: config.Endpoint, Listen: config.Listen, Host: config.Host, Version: config.Version, Warn: config.Console.Warn})
	if err != nil {
		return nil, err
	}
	if address := exporter.Address(); address != "" {
		config.Console.Say("metrics are at http://%s/metrics", address)
	}
	return &metricsSink{console: config.Console, exporter: exporter, spanCounts: spanCounts, archived: config.Archived}, nil
}

func (s *metricsSink) Publish(updates []Update) {
	spans := s.spanCounts()
	own := metrics.Own{SpansSent: spans.Sent, SpansThinned: spans.Thinned, SpansDropped: spans.Dropped, SpansQueued: spans.Queued}
	if s.archived != nil {
		own.RecordingBytes, own.IncompleteRecordings = s.archived()
	}
	for _, u := range updates {
		own.RecordingBytes += u.Job.Recorder.Size()
		if u.Job.Recorder.Failure() != nil {
			own.IncompleteRecordings++
		}
	}
	s.exporter.Update(analysesOf(updates), own)
}

func (s *metricsSink) Close() {
	if err := s.exporter.Close(context.Background()); err != nil {
		s.console.Warn(err)
	}
}
