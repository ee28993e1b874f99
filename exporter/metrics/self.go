package metrics

import (
	"maps"
	"syscall"
	"time"

	"github.com/memphase/memphase/internal/proc"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// A lossCounter sums the losses of all processes there have been.
type lossCounter struct {
	totals map[record.Loss]int64
	// counted is what totals has of each process that is still reported.
	counted map[processKey]map[record.Loss]int64
}

// newLossCounter starts each kind at zero, or a rate would miss its first rise.
func newLossCounter() lossCounter {
	return lossCounter{totals: map[record.Loss]int64{
		record.LostEvent: 0, record.LostBlock: 0, record.LostChange: 0, record.LostStack: 0, record.LostInterval: 0,
	}}
}

func (b *lossCounter) update(analyses []*diagnose.Analysis) {
	counted := make(map[processKey]map[record.Loss]int64)
	for _, a := range analyses {
		for i := range a.Processes {
			p := &a.Processes[i]
			if len(p.Lost) == 0 {
				continue
			}
			key := processKey{a.Job.ID, p.ID}
			for loss, n := range p.Lost {
				b.totals[loss] += max(0, n-b.counted[key][loss])
			}
			counted[key] = maps.Clone(p.Lost)
		}
	}
	b.counted = counted
}

// aboutSelf returns memphase's own cost and losses.
func (s *snapshot) aboutSelf() []sample {
	samples := []sample{
		{series{instrument: selfUpdates}, float64(s.updates)},
		{outcome(spanCount, "sent"), float64(s.own.SpansSent)},
		{outcome(spanCount, "thinned"), float64(s.own.SpansThinned)},
		{outcome(spanCount, "dropped"), float64(s.own.SpansDropped)},
		{series{instrument: queuedSpans}, float64(s.own.SpansQueued)},
		{series{instrument: recordingSize}, float64(s.own.RecordingBytes)},
		{series{instrument: incompleteRecordings}, float64(s.own.IncompleteRecordings)},
	}
	for loss, n := range s.losses {
		samples = append(samples, sample{series{instrument: lossCount, key: lossKey, text: string(loss)}, float64(n)})
	}

	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err == nil {
		samples = append(samples, sample{series{instrument: selfCPU}, time.Duration(usage.Utime.Nano() + usage.Stime.Nano()).Seconds()})
	}
	if status, err := proc.Self().Status(); err == nil {
		samples = append(samples, sample{series{instrument: selfResident}, float64(status.RSS())})
	}
	return samples
}

func outcome(i *instrument, name string) series {
	return series{instrument: i, key: outcomeKey, text: name}
}
