package json

import (
	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

type peak struct {
	Layer        record.Layer `json:"layer"`
	Device       *int         `json:"device"`
	Bytes        int64        `json:"bytes"`
	BeforeAttach int64        `json:"before_attach_bytes,omitempty"`
	Earlier      int64        `json:"earlier_bytes,omitempty"`
	LowerBound   bool         `json:"lower_bound,omitempty"`
	Step         int64        `json:"step"`
	Phase        string       `json:"phase"`
	Roles        []roleBytes  `json:"roles"`
	Searched     bool         `json:"searched"`
	Lines        []peakLine   `json:"lines"`
	GPU          *gpuAtPeak   `json:"gpu"`
	Estimates    []estimate   `json:"estimates"`
}

type roleBytes struct {
	Role      record.Role `json:"role"`
	Bytes     int64       `json:"bytes"`
	Estimated bool        `json:"estimated,omitempty"`
}

type peakLine struct {
	Site     frame  `json:"site"`
	Caller   *frame `json:"caller,omitempty"`
	Phase    string `json:"phase"`
	Bytes    int64  `json:"bytes"`
	Inferred int64  `json:"inferred_bytes,omitempty"`
}

type gpuAtPeak struct {
	Cache          int64  `json:"cache_bytes"`
	Other          *int64 `json:"other_bytes"`
	OtherProcesses *int64 `json:"other_processes_bytes"`
	Free           *int64 `json:"free_bytes"`
	Capacity       *int64 `json:"capacity_bytes"`
	Headroom       *int64 `json:"headroom_bytes"`
}

type estimate struct {
	Change       diagnose.JobChange `json:"change"`
	Ranks        int                `json:"ranks,omitempty"`
	Bytes        int64              `json:"bytes"`
	Phase        string             `json:"phase"`
	LargestBatch *float64           `json:"largest_batch"`
	Unfragmented *float64           `json:"largest_batch_unfragmented"`
}

type saving struct {
	Change    diagnose.JobChange `json:"change"`
	Ranks     int                `json:"ranks,omitempty"`
	Bytes     int64              `json:"bytes"`
	MakesRoom *bool              `json:"makes_room"`
}

// measured turns record.Unknown into null.
func measured[T int64 | float64](value T) *T {
	if value == record.Unknown {
		return nil
	}
	return &value
}

func newPeak(p diagnose.Peak) peak {
	out := peak{
		Layer: p.Pool.Layer, Device: known(p.Pool.Device), Bytes: p.Bytes, BeforeAttach: p.BeforeAttach,
		Earlier: p.Earlier, LowerBound: p.LowerBound, Step: p.Step, Phase: p.Phase,
		Roles: each(p.Roles, newRoleBytes), Searched: p.Searched, Lines: each(p.Lines, newPeakLine), Estimates: each(p.Estimates, newEstimate),
	}
	if g := p.GPU; g != nil {
		out.GPU = &gpuAtPeak{g.Cache, measured(g.Other), measured(g.OtherProcesses), measured(p.Free()), measured(g.Capacity), measured(p.Headroom())}
	}
	return out
}

func newRoleBytes(r diagnose.RoleBytes) roleBytes { return roleBytes(r) }

func newPeakLine(l diagnose.PeakLine) peakLine {
	out := peakLine{Site: newFrame(l.Site), Phase: l.Phase, Bytes: l.Bytes, Inferred: l.Inferred}
	if l.Caller.Function != nil {
		out.Caller = new(newFrame(l.Caller))
	}
	return out
}

func newEstimate(e diagnose.Estimate) estimate {
	return estimate{e.Change, e.Ranks, e.Bytes, e.Phase, measured(e.LargestBatch), measured(e.UnfragmentedBatch)}
}

func newSavings(m *diagnose.Postmortem) []saving {
	return each(m.Savings, func(s diagnose.Saving) saving {
		out := saving{Change: s.Change, Ranks: s.Ranks, Bytes: s.Bytes}
		if m.Missing > 0 {
			out.MakesRoom = new(m.MakesRoom(s))
		}
		return out
	})
}
