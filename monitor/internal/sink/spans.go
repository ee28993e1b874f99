package sink

import (
	"context"
	"sync"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/otlp"
	"github.com/memphase/memphase/monitor/internal/console"
)

// A spanSink gives each job an exporter of spans, if the user has named a back end.
type spanSink struct {
	nop
	console  console.Console
	endpoint string

	// mu guards the rest, so that counts finds each exporter either open or closed.
	mu     sync.Mutex
	open   map[*Job]*otlp.Exporter
	closed otlp.Counts
}

func (s *spanSink) Start(job *Job) {
	if !otlp.Configured(s.endpoint) {
		return
	}
	exporter, err := otlp.New(otlp.Config{Endpoint: s.endpoint, Sent: job.Sent, Warn: s.console.Warn})
	if err != nil {
		s.console.Say("no spans will be sent: %v", err)
		return
	}
	job.Recorder.NoteDeliveries(exporter.Sent)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = make(map[*Job]*otlp.Exporter)
	}
	s.open[job] = exporter
}

// exporterOf returns nil if the job has none.
func (s *spanSink) exporterOf(job *Job) *otlp.Exporter {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[job]
}

// Publish passes on whole analyses. A span cannot be changed once it is sent, so the exporter
// holds steps back, and shows its own tracker the findings only when it sends some.
func (s *spanSink) Publish(updates []Update) {
	for _, u := range updates {
		if exporter := s.exporterOf(u.Job); exporter != nil {
			exporter.Update(u.Analysis, false)
		}
	}
}

func (s *spanSink) Finish(job *Job, last *diagnose.Analysis) func() error {
	exporter := s.exporterOf(job)
	if exporter == nil {
		return nil
	}
	exporter.Update(last, true)
	return func() error {
		// Spans that are not sent are no failure of the tracing, for the recording has all that they would show.
		sent, err := exporter.Close(context.Background())
		job.exportErr = err
		if sent.Spans > 0 {
			s.console.Say("sent %s to %s; start at trace %s", english.Plural(sent.Spans, "span", ""), sent.Endpoint, sent.TraceID)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, job)
		s.closed = addCounts(s.closed, exporter.Counts())
		return nil
	}
}

// counts sums up the spans of all jobs so far.
func (s *spanSink) counts() otlp.Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	sum := s.closed
	for _, exporter := range s.open {
		sum = addCounts(sum, exporter.Counts())
	}
	return sum
}

func addCounts(a, b otlp.Counts) otlp.Counts {
	return otlp.Counts{Sent: a.Sent + b.Sent, Thinned: a.Thinned + b.Thinned, Dropped: a.Dropped + b.Dropped, Queued: a.Queued + b.Queued}
}
