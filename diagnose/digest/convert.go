package digest

import (
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// Each stored type has a pair of functions, here or in the file of its subject, that map it to the report's type and back.

func encodeReport(e *encoder, v diagnose.Report) report {
	return report{
		Processes: eachWith(e, v.Processes, encodeProcess), Findings: eachWith(e, v.Findings, encodeFinding),
		Ledgers: each(v.Ledgers, encodeSharedLedger), SharedFiles: eachWith(e, v.SharedFiles, encodeSharedFile),
	}
}

func decodeReport(d *decoder, v report) diagnose.Report {
	return diagnose.Report{
		Processes: eachWith(d, v.Processes, decodeProcess), Findings: eachWith(d, v.Findings, decodeFinding),
		Ledgers: each(v.Ledgers, decodeSharedLedger), SharedFiles: eachWith(d, v.SharedFiles, decodeSharedFile),
	}
}

func encodeProcess(e *encoder, v diagnose.Process) process {
	return process{
		Description: encodeDescription(v.Process), Timeline: encodeTimeline(v.Timeline), Judged: v.Judged,
		Caveats: e.facts(v.Caveats), Doubts: e.facts(v.Doubts), Overhead: encodeOverhead(v.Overhead),
		Layers: each(v.Layers, encodeLayer), Resident: each(v.Resident, encodeUsage), Ledgers: each(v.Ledgers, encodeLedger),
		Segments: eachWith(e, v.Segments, encodeSegmentSite), Inventory: optional(v.Inventory, encodeInventory),
		AtFailures: eachWith(e, v.AtFailures, encodeFailureUsage), Peaks: eachWith(e, v.Peaks, encodePeak),
	}
}

func decodeProcess(d *decoder, v process) diagnose.Process {
	return diagnose.Process{
		Process: decodeDescription(v.Description), Timeline: decodeTimeline(v.Timeline), Judged: v.Judged,
		Caveats: d.facts(v.Caveats), Doubts: d.facts(v.Doubts), Overhead: decodeOverhead(v.Overhead),
		Layers: each(v.Layers, decodeLayer), Resident: each(v.Resident, decodeUsage), Ledgers: each(v.Ledgers, decodeLedger),
		Segments: eachWith(d, v.Segments, decodeSegmentSite), Inventory: optional(v.Inventory, decodeInventory),
		AtFailures: eachWith(d, v.AtFailures, decodeFailureUsage), Peaks: eachWith(d, v.Peaks, decodePeak),
	}
}

func encodeDescription(v record.Process) description {
	return description{
		ID: uint32(v.ID), Parent: uint32(v.Parent), PID: v.PID, Name: v.Name, Rank: v.Rank, Identity: encodeIdentity(v.Identity),
		Python: v.Python, Late: v.Late, AllocatorRead: v.AllocatorRead, StoragesListed: v.StoragesListed,
		Slowdown: slowdown(v.Slowdown), TrimmedBefore: v.TrimmedBefore, Start: v.Start, End: v.End, Ending: string(v.Ending),
		Status: v.Status, Coverage: encodeCoverage(v.Coverage), Notes: v.Notes, Lost: withKeys[string](v.Lost),
		Sources: each(v.Sources, encodeSource), Unseen: each(v.Unseen, func(b record.Blindspot) string { return string(b) }),
	}
}

func decodeDescription(v description) record.Process {
	return record.Process{
		ID: record.ProcessID(v.ID), Parent: record.ProcessID(v.Parent), PID: v.PID, Name: v.Name, Rank: v.Rank,
		Identity: decodeIdentity(v.Identity), Python: v.Python, Late: v.Late, AllocatorRead: v.AllocatorRead, StoragesListed: v.StoragesListed,
		Slowdown: record.Slowdown(v.Slowdown), TrimmedBefore: v.TrimmedBefore, Start: v.Start,
		End: v.End, Ending: record.Ending(v.Ending), Status: v.Status, Coverage: decodeCoverage(v.Coverage), Notes: v.Notes,
		Lost: withKeys[record.Loss](v.Lost), Sources: each(v.Sources, decodeSource),
		Unseen: each(v.Unseen, func(name string) record.Blindspot { return record.Blindspot(name) }),
	}
}

func encodeIdentity(v record.Identity) identity {
	return identity{
		Job: v.Job, JobName: v.JobName, Launcher: v.Launcher, Allocation: v.Allocation, Role: v.Role, RankFrom: v.RankFrom,
		WorldSize: v.WorldSize, Worker: v.Worker, UID: v.UID, InnerPID: v.InnerPID, ContainerID: v.ContainerID, PodUID: v.PodUID,
		PodName: v.PodName, PodNamespace: v.PodNamespace, TraceParent: v.TraceParent,
	}
}

func decodeIdentity(v identity) record.Identity {
	return record.Identity{
		Job: v.Job, JobName: v.JobName, Launcher: v.Launcher, Allocation: v.Allocation, Role: v.Role, RankFrom: v.RankFrom,
		WorldSize: v.WorldSize, Worker: v.Worker, UID: v.UID, InnerPID: v.InnerPID, ContainerID: v.ContainerID, PodUID: v.PodUID,
		PodName: v.PodName, PodNamespace: v.PodNamespace, TraceParent: v.TraceParent,
	}
}

func encodeSource(v record.Source) source {
	return source{File: v.File, Line: v.Line, Text: v.Text}
}

func decodeSource(v source) record.Source {
	return record.Source{File: v.File, Line: v.Line, Text: v.Text}
}

func encodeTimeline(v diagnose.Timeline) timeline {
	return timeline{
		Count: v.Count, Duration: int64(v.Duration), NoLoop: v.NoLoop, Cells: v.Cells, Guessed: v.Guessed, Numbered: v.Numbered, Unsure: v.Unsure,
		Source: v.Source, PhaseSources: v.PhaseSources, Phases: each(v.Phases, encodePhaseTotal), Calls: each(v.Calls, encodeCall),
		Ends: each(v.Ends, encodeStepEnd), Onsets: each(v.Onsets, encodeStepEnd),
	}
}

func decodeTimeline(v timeline) diagnose.Timeline {
	return diagnose.Timeline{
		Count: v.Count, Duration: time.Duration(v.Duration), NoLoop: v.NoLoop, Cells: v.Cells, Guessed: v.Guessed, Numbered: v.Numbered,
		Unsure: v.Unsure, Source: v.Source, PhaseSources: v.PhaseSources, Phases: each(v.Phases, decodePhaseTotal),
		Calls: each(v.Calls, decodeCall), Ends: each(v.Ends, decodeStepEnd), Onsets: each(v.Onsets, decodeStepEnd),
	}
}

func encodeStepEnd(v diagnose.StepEnd) stepEnd {
	return stepEnd{
		Step: v.Step, Name: v.Name, End: v.End, Tensors: v.Tensors, Driver: v.Driver, Resident: v.Resident,
	}
}

func decodeStepEnd(v stepEnd) diagnose.StepEnd {
	return diagnose.StepEnd{
		Step: v.Step, Name: v.Name, End: v.End, Tensors: v.Tensors, Driver: v.Driver, Resident: v.Resident,
	}
}

func encodePhaseTotal(v series.Phase) phaseTotal {
	return phaseTotal{Path: v.Path, Span: encodeSpan(v.Span), Entries: v.Entries, Active: int64(v.Active)}
}

func decodePhaseTotal(v phaseTotal) series.Phase {
	return series.Phase{Path: v.Path, Span: decodeSpan(v.Span), Entries: v.Entries, Active: time.Duration(v.Active)}
}

func encodeSpan(v series.Span) span {
	return span{
		Start: v.Start, End: v.End, Usage: each(v.Usage, encodePhaseUsage), Calls: each(v.Calls, encodeCall),
	}
}

func decodeSpan(v span) series.Span {
	return series.Span{
		Start: v.Start, End: v.End, Usage: each(v.Usage, decodePhaseUsage), Calls: each(v.Calls, decodeCall),
	}
}

func encodePhaseUsage(v series.Usage) phaseUsage {
	return phaseUsage{Usage: encodeUsage(v.Usage), Retained: v.Retained, PeakSampled: v.PeakSampled}
}

func decodePhaseUsage(v phaseUsage) series.Usage {
	return series.Usage{Usage: decodeUsage(v.Usage), Retained: v.Retained, PeakSampled: v.PeakSampled}
}

func encodeCall(v record.Call) call {
	return call{Function: v.Function, Count: v.Count, Failed: v.Failed, Time: int64(v.Time)}
}

func decodeCall(v call) record.Call {
	return record.Call{Function: v.Function, Count: v.Count, Failed: v.Failed, Time: time.Duration(v.Time)}
}

func encodeOverhead(v diagnose.Overhead) overhead {
	return overhead{
		Time: int64(v.Time), Share: v.Share, Budget: v.Budget, InPauses: v.InPauses, Gaps: each(v.Gaps, encodeGap),
		GapCount: v.GapCount, GapSteps: v.GapSteps, FirstGap: v.FirstGap,
	}
}

func decodeOverhead(v overhead) diagnose.Overhead {
	return diagnose.Overhead{
		Time: time.Duration(v.Time), Share: v.Share, Budget: v.Budget, InPauses: v.InPauses, Gaps: each(v.Gaps, decodeGap),
		GapCount: v.GapCount, GapSteps: v.GapSteps, FirstGap: v.FirstGap,
	}
}

func encodeGap(v diagnose.Gap) gap {
	return gap{First: v.First, Last: v.Last, Start: v.Start, End: v.End, Detail: int(v.Detail)}
}

func decodeGap(v gap) diagnose.Gap {
	return diagnose.Gap{First: v.First, Last: v.Last, Start: v.Start, End: v.End, Detail: record.Detail(v.Detail)}
}

func encodePool(v record.Pool) pool {
	return pool{Layer: v.Name(), Device: v.Device}
}

func decodePool(v pool) record.Pool {
	return record.PoolNamed(v.Layer, v.Device)
}

func encodeUsage(v record.Usage) usage {
	return usage{Pool: encodePool(v.Pool), Allocated: v.Allocated, Freed: v.Freed, Peak: v.Peak, Live: v.Live}
}

func decodeUsage(v usage) record.Usage {
	return record.Usage{Pool: decodePool(v.Pool), Allocated: v.Allocated, Freed: v.Freed, Peak: v.Peak, Live: v.Live}
}

func encodeLayer(v diagnose.Layer) layer {
	return layer{Usage: encodeUsage(v.Usage), Mapped: v.Mapped}
}

func decodeLayer(v layer) diagnose.Layer {
	return diagnose.Layer{Usage: decodeUsage(v.Usage), Mapped: v.Mapped}
}

func encodeSegmentSite(e *encoder, v diagnose.SegmentSite) segmentSite {
	return segmentSite{Device: v.Device, Phase: v.Phase, Site: encodeFrame(e, v.Site), Bytes: v.Bytes, Count: v.Count}
}

func decodeSegmentSite(d *decoder, v segmentSite) diagnose.SegmentSite {
	return diagnose.SegmentSite{Device: v.Device, Phase: v.Phase, Site: decodeFrame(d, v.Site), Bytes: v.Bytes, Count: v.Count}
}

func encodeFrame(e *encoder, v record.Frame) frame {
	return frame{Function: e.function(v.Function), Line: v.Line, Position: v.Position}
}

func decodeFrame(d *decoder, v frame) record.Frame {
	return record.Frame{Function: d.function(v.Function), Line: v.Line, Position: v.Position}
}

func encodeFunction(v record.Function) function {
	return function{
		Kind: int(v.Kind), File: v.File, Name: v.Name, Module: v.Module, Unqualified: v.Unqualified, Wrapper: v.Wrapper,
		Resumable: v.Resumable, Loops: each(v.Loops, encodeLoop),
	}
}

func decodeFunction(v function) record.Function {
	return record.Function{
		Kind: record.Kind(v.Kind), File: v.File, Name: v.Name, Module: v.Module, Unqualified: v.Unqualified, Wrapper: v.Wrapper,
		Resumable: v.Resumable, Loops: each(v.Loops, decodeLoop),
	}
}

func encodeLoop(v record.Loop) loop {
	return loop{First: v.First, Last: v.Last, Line: v.Line}
}

func decodeLoop(v loop) record.Loop {
	return record.Loop{First: v.First, Last: v.Last, Line: v.Line}
}
