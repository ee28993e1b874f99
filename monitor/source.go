package monitor

import (
	"time"

	"github.com/memphase/memphase/monitor/internal/governor"
	"github.com/memphase/memphase/monitor/internal/heapsampler"
	"github.com/memphase/memphase/monitor/internal/holdersearch"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

// A source is what the loop runs over: the tracer, or the replay of a recording.
// Its methods are as in [tracer.Tracer], but for the clock.
type source interface {
	// Now and After are the only clock of the loop and its policies, so that a replay takes no real time.
	Now() time.Time
	After(time.Duration) <-chan time.Time

	Drain() ([]record.Update, error)
	Detach() ([]record.Update, error)
	Exits() <-chan struct{}
	Failures() <-chan struct{}

	controls
}

// controls are the part of a source through which a process asks for more detail, or for less.
type controls interface {
	governor.Probes
	heapsampler.Probes
	holdersearch.Searcher
	SampleTouches(id record.ProcessID, sample bool)
	Relabel(record.ProcessID, tracer.Labeler)
	ReadSource(p *record.Process, file string) (string, error)
}

// A liveSource is the tracer, with the system's clock and files.
type liveSource struct{ *tracer.Tracer }

func (liveSource) Now() time.Time                         { return time.Now() }
func (liveSource) After(d time.Duration) <-chan time.Time { return time.After(d) }

func (liveSource) ReadSource(p *record.Process, file string) (string, error) {
	return tracer.ReadSource(p, file)
}
