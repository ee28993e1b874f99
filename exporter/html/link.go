package html

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/chart"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/record"
)

// evidence is what the charts should select to show a finding.
type evidence struct {
	Process     record.ProcessID
	Pool, Place string
	// Mode is the flame graph's, or empty if that has nothing to show of the finding.
	Mode string
	// Blame is the index of the process's, or -1. Grew is set if the grid of phases has it.
	Blame int
	Grew  bool
	// Step is the one to zoom in on, or zero. Failure is the time of one that must be in sight, or -1.
	Step, Failure int64
	// Map is the index of the process's that is of the finding's failure, or -1.
	Map int
}

func evidenceOf(f *diagnose.Finding, p *diagnose.Process, c *chart.Data) *evidence {
	e := &evidence{Process: p.ID, Pool: printable.String(prose.PoolName(f.Pool)), Failure: -1}
	e.Map = slices.IndexFunc(c.Maps, func(m chart.Map) bool {
		shown := f.Kind == diagnose.OutOfMemory || f.Kind == diagnose.Fragmented
		return shown && m.Device == f.Pool.Device && m.Trigger == record.AtFailure && m.Time.Equal(f.Failure)
	})
	e.Blame = slices.IndexFunc(c.Blames, func(b chart.Blame) bool { return b.Key == f.Key() && b.Stacks != nil })
	if e.Blame >= 0 {
		e.Mode, e.Grew = "finding", c.Blames[e.Blame].Grew
		if own := f.OwnFrame(); own.Function != nil {
			e.Place = printable.String(prose.ShortPlace(own))
		}
	}
	if e.Grew {
		return e
	}
	if !f.Failure.IsZero() || f.Kind == diagnose.Spike || f.Kind == diagnose.HeldAcrossPhase || f.Kind == diagnose.CostlyRelease {
		e.Step = p.StepNumber(f.FirstStep)
	}
	// A trimmed recording may have given up the failure.
	if slices.ContainsFunc(c.Marks, func(m chart.Mark) bool { return m.Event == chart.Failure && m.Time.Equal(f.Failure) }) {
		e.Failure = f.Failure.Sub(p.Start).Microseconds()
		held := func(k chart.Peak) bool { return k.Time.Equal(f.Failure) && k.Pool == f.Pool && len(k.Stacks) > 0 }
		if f.Kind == diagnose.OutOfMemory && slices.ContainsFunc(c.Peaks, held) {
			e.Mode = "failure"
		}
	}
	return e
}
