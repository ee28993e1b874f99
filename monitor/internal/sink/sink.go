// Package sink has the live outputs: spans, the terminal, the recording, metrics and the live view.
//
// To add one, implement [Sink] and list it in [Open].
package sink

import (
	"cmp"
	"sync"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/changes"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/monitor/internal/console"
	"github.com/memphase/memphase/monitor/internal/recorder"
	"github.com/memphase/memphase/record"
)

// A Sink is one live output, for all the jobs that are traced.
//
// Start and Publish run on the loop that ends hot probes, and must never wait. Finish and Close
// may wait, and may run on other goroutines: a node finishes jobs while it traces others.
type Sink interface {
	// Start comes before any other call about a job.
	Start(*Job)
	// Publish follows each drain, with an update for each running job, if there are any.
	Publish([]Update)
	// Finish takes the last analysis of a job. It leaves any wait for the network to the
	// function that it returns, which may be nil, and is called after every sink's Finish.
	Finish(*Job, *diagnose.Analysis) (wait func() error)
	// Close follows the last Publish. It runs beside Finish, so that a dead back end is waited for only once.
	Close()
}

// A Job is what the sinks share of one job.
type Job struct {
	// Recorder gets the job's raw updates straight from the loop, ahead of any diagnosis.
	Recorder *recorder.Recorder
	// Resumed is set if the job goes on with a finished recording, and Sent then has the recording's delivery marks.
	Resumed bool
	Sent    []record.Sent
	// Empty is set at Finish if the job never had a process: it failed to start, or to be attached.
	Empty bool

	// exportErr says why some spans were not sent. The recording's closing words tell how to send them later.
	exportErr error
}

// An Update is the state of a job after a drain. A sink must keep no part of its analysis.
type Update struct {
	Job      *Job
	Analysis *diagnose.Analysis
	// Changes say what is new, revised or withdrawn since the job's last update.
	Changes []changes.Change
}

// Config has the settings of all sinks.
type Config struct {
	Console console.Console
	Now     func() time.Time
	// Style is for the closing summary.
	Style text.Style
	// Endpoint and Listen are the values of --otlp-endpoint and --metrics-listen.
	Endpoint, Listen string
	Host, Version    string
	// Archived, if set, returns the size of the recordings that have no running job, and how many of them failed lately.
	Archived func() (bytes int64, incomplete int)
	// Watch, if set, is shown the analyses of each Publish.
	Watch func([]*diagnose.Analysis)
}

// A Set passes each call on to its sinks, in order.
type Set []Sink

// Open returns the sinks that the user has asked for. It does not wait for the network.
func Open(config Config) (Set, error) {
	spans := &spanSink{console: config.Console, endpoint: config.Endpoint}
	// The order matters at a job's end: its last spans are queued and its summary is
	// printed before the recording waits for the disk.
	set := Set{
		spans,
		&terminalSink{console: config.Console, style: config.Style},
		&recordingSink{console: config.Console, now: config.Now, endpoint: config.Endpoint},
	}
	metrics, err := openMetrics(config, spans.counts)
	if err != nil {
		return nil, err
	}
	if metrics != nil {
		set = append(set, metrics)
	}
	if config.Watch != nil {
		set = append(set, watchSink{watch: config.Watch})
	}
	return set, nil
}

// Start tells the sinks of a new job.
func (set Set) Start(job *Job) {
	for _, s := range set {
		s.Start(job)
	}
}

// Publish shows the sinks every running job.
func (set Set) Publish(updates []Update) {
	for _, s := range set {
		s.Publish(updates)
	}
}

// Finish ends a job in every sink, waits for them, and returns the first error.
func (set Set) Finish(job *Job, last *diagnose.Analysis) (err error) {
	var waits []func() error
	for _, s := range set {
		if wait := s.Finish(job, last); wait != nil {
			waits = append(waits, wait)
		}
	}
	for _, wait := range waits {
		err = cmp.Or(err, wait())
	}
	return err
}

// Close closes the sinks.
func (set Set) Close() {
	for _, s := range set {
		s.Close()
	}
}

// nop supplies the methods that a sink has no use for.
type nop struct{}

func (nop) Start(*Job)                                   {}
func (nop) Finish(*Job, *diagnose.Analysis) func() error { return nil }
func (nop) Close()                                       {}

// perJob holds a sink's state for each job, as jobs are finished beside the loop. The zero value is empty.
type perJob[T any] struct{ states sync.Map }

func (p *perJob[T]) set(job *Job, state T) { p.states.Store(job, state) }
func (p *perJob[T]) delete(job *Job)       { p.states.Delete(job) }

func (p *perJob[T]) get(job *Job) T {
	state, _ := p.states.Load(job)
	return state.(T)
}

// A watchSink feeds the line of status, or the screen of top.
type watchSink struct {
	nop
	watch func([]*diagnose.Analysis)
}

func (s watchSink) Publish(updates []Update) { s.watch(analysesOf(updates)) }

func analysesOf(updates []Update) []*diagnose.Analysis {
	analyses := make([]*diagnose.Analysis, len(updates))
	for i, u := range updates {
		analyses[i] = u.Analysis
	}
	return analyses
}
