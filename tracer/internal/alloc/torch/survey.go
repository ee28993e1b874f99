package torch

import (
	"log/slog"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/attribution"
)

// A Survey is a look at the allocator of one process.
type Survey struct {
	follower *Follower
	turn     int
	time     uint64
	// pools is a copy of the follower's, as a survey may be discarded.
	pools  poolListers
	result survey
	err    error
}

// PID returns that of the process.
func (s *Survey) PID() int { return s.follower.process.PID }

// Read reads the process. It can hang, and must be called without the lock.
func (s *Survey) Read() { s.result, s.err = s.follower.reader.survey(&s.pools) }

// Apply acts on what Read has found. The events from before the read must have been handled.
func (s *Survey) Apply() {
	f := s.follower
	state, running := f.process.State()
	if !running || f.process.Ended() || f.probes.turn != s.turn {
		return
	}
	first := !f.found()
	if s.err == nil {
		s.err = f.tellKernel(&s.result)
	}
	if s.err != nil {
		f.fail(s.err, state.Interval)
		return
	}
	if f.surveyedTurn != s.turn {
		slog.Debug("blocks listed, as the probes have gone off or on", "pid", f.process.PID, "detail", f.probes.detail)
	}
	f.surveyedTurn, f.failures, f.nextSurvey = s.turn, 0, time.Now().Add(surveyPeriod)
	f.pools = s.pools
	// If the allocator was not found as the pause began, its blocks have been forgotten by now.
	f.process.Intervals.Keeps.OnGPUs = true
	for i, d := range s.result.devices {
		f.process.Table.Cache.AddPrivate(i, d.private, s.time)
		// A pause can hide any level up to this peak, as such a level does not move the counter.
		if first && f.process.Late && d.peak > 0 {
			peak := record.Change{Origin: record.Origin{Pool: record.EarlierPeak.On(i)}, Bytes: d.peak}
			f.process.Intervals.AddEntry(alloctable.Entry{Moment: alloctable.Moment{Time: s.time, Interval: state.Interval}, Change: peak})
		}
		if c := d.counters; c != nil && c.Reserved.Peak > 0 {
			f.expandable = f.expandable || c.Reserved.Current > 0 && c.Segments.Current == 0
			// It fails once the job has had a reading of its own.
			_ = f.process.Run(f.process.Kernel.SetTotals, uint64(i), uint64(c.Allocated.Current), uint64(c.Reserved.Current))
		}
		list := attribution.List{Blocks: d.live, Time: s.time, Interval: state.Interval, InPause: f.probes.detail == record.Paused}
		f.tables[i].Update(list, blockStore{f.process, i, state.Interval})
	}
}
