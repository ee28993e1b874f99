package digest

import (
	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// This file has the stored types of a peak, under the rules of schema.go, and their conversions.

type peak struct {
	Pool         pool            `cbor:"pool"`
	Bytes        int64           `cbor:"bytes"`
	BeforeAttach int64           `cbor:"before_attach"`
	Earlier      int64           `cbor:"earlier,omitempty"`
	LowerBound   bool            `cbor:"lower_bound,omitempty"`
	Step         int64           `cbor:"step"`
	Phase        string          `cbor:"phase"`
	Roles        list[roleBytes] `cbor:"roles"`
	Searched     bool            `cbor:"searched"`
	Lines        list[peakLine]  `cbor:"lines"`
	GPU          *gpuAtPeak      `cbor:"gpu"`
	Estimates    list[estimate]  `cbor:"estimates"`
}

type roleBytes struct {
	Role      string `cbor:"role"`
	Bytes     int64  `cbor:"bytes"`
	Estimated bool   `cbor:"estimated"`
}

type peakLine struct {
	Site     frame  `cbor:"site"`
	Caller   frame  `cbor:"caller"`
	Phase    string `cbor:"phase"`
	Bytes    int64  `cbor:"bytes"`
	Inferred int64  `cbor:"inferred"`
}

type gpuAtPeak struct {
	Cache          int64 `cbor:"cache"`
	Other          int64 `cbor:"other"`
	OtherProcesses int64 `cbor:"other_processes"`
	Capacity       int64 `cbor:"capacity"`
}

type estimate struct {
	Change            string  `cbor:"change"`
	Ranks             int     `cbor:"ranks"`
	Bytes             int64   `cbor:"bytes"`
	Phase             string  `cbor:"phase"`
	LargestBatch      float64 `cbor:"largest_batch"`
	UnfragmentedBatch float64 `cbor:"unfragmented_batch"`
}

type saving struct {
	Change string `cbor:"change"`
	Ranks  int    `cbor:"ranks"`
	Bytes  int64  `cbor:"bytes"`
}

func encodePeak(e *encoder, v diagnose.Peak) peak {
	return peak{
		Pool: encodePool(v.Pool), Bytes: v.Bytes, BeforeAttach: v.BeforeAttach, Earlier: v.Earlier, LowerBound: v.LowerBound, Step: v.Step, Phase: v.Phase,
		Roles: each(v.Roles, encodeRoleBytes), Searched: v.Searched, Lines: eachWith(e, v.Lines, encodePeakLine),
		GPU: (*gpuAtPeak)(v.GPU), Estimates: each(v.Estimates, encodeEstimate),
	}
}

func decodePeak(d *decoder, v peak) diagnose.Peak {
	return diagnose.Peak{
		Pool: decodePool(v.Pool), Bytes: v.Bytes, BeforeAttach: v.BeforeAttach, Earlier: v.Earlier, LowerBound: v.LowerBound, Step: v.Step, Phase: v.Phase,
		Roles: each(v.Roles, decodeRoleBytes), Searched: v.Searched, Lines: eachWith(d, v.Lines, decodePeakLine),
		GPU: (*diagnose.GPUAtPeak)(v.GPU), Estimates: each(v.Estimates, decodeEstimate),
	}
}

func encodeRoleBytes(v diagnose.RoleBytes) roleBytes {
	return roleBytes{Role: string(v.Role), Bytes: v.Bytes, Estimated: v.Estimated}
}

func decodeRoleBytes(v roleBytes) diagnose.RoleBytes {
	return diagnose.RoleBytes{Role: record.Role(v.Role), Bytes: v.Bytes, Estimated: v.Estimated}
}

func encodePeakLine(e *encoder, v diagnose.PeakLine) peakLine {
	return peakLine{Site: encodeFrame(e, v.Site), Caller: encodeFrame(e, v.Caller), Phase: v.Phase, Bytes: v.Bytes, Inferred: v.Inferred}
}

func decodePeakLine(d *decoder, v peakLine) diagnose.PeakLine {
	return diagnose.PeakLine{Site: decodeFrame(d, v.Site), Caller: decodeFrame(d, v.Caller), Phase: v.Phase, Bytes: v.Bytes, Inferred: v.Inferred}
}

func encodeEstimate(v diagnose.Estimate) estimate {
	return estimate{
		Change: string(v.Change), Ranks: v.Ranks, Bytes: v.Bytes, Phase: v.Phase, LargestBatch: v.LargestBatch, UnfragmentedBatch: v.UnfragmentedBatch,
	}
}

func decodeEstimate(v estimate) diagnose.Estimate {
	return diagnose.Estimate{
		Change: diagnose.JobChange(v.Change), Ranks: v.Ranks, Bytes: v.Bytes, Phase: v.Phase, LargestBatch: v.LargestBatch, UnfragmentedBatch: v.UnfragmentedBatch,
	}
}

func encodeSaving(v diagnose.Saving) saving {
	return saving{Change: string(v.Change), Ranks: v.Ranks, Bytes: v.Bytes}
}

func decodeSaving(v saving) diagnose.Saving {
	return diagnose.Saving{Change: diagnose.JobChange(v.Change), Ranks: v.Ranks, Bytes: v.Bytes}
}
