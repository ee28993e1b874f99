package digest

import (
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// Each stored type has a pair of functions here, that map it to the report's type and back.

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

func encodeSharedLedger(v diagnose.SharedLedger) sharedLedger {
	return sharedLedger{Ledger: encodeLedger(v.Ledger), Host: v.Host}
}

func decodeSharedLedger(v sharedLedger) diagnose.SharedLedger {
	return diagnose.SharedLedger{Ledger: decodeLedger(v.Ledger), Host: v.Host}
}

func encodeLedger(v diagnose.Ledger) ledger {
	return ledger{
		Scope: string(v.Scope), Subject: v.Subject, Device: v.Device, Time: v.Time, Age: int64(v.Age), Total: encodeLine(v.Total),
		Lines: each(v.Lines, encodeLine), Since: v.Since, Figures: v.Figures, Note: v.Note,
	}
}

func decodeLedger(v ledger) diagnose.Ledger {
	return diagnose.Ledger{
		Scope: record.Scope(v.Scope), Subject: v.Subject, Device: v.Device, Time: v.Time, Age: time.Duration(v.Age),
		Total: decodeLine(v.Total), Lines: each(v.Lines, decodeLine), Since: v.Since, Figures: v.Figures, Note: v.Note,
	}
}

func encodeLine(v diagnose.Line) line {
	return line{User: encodeUser(v.User), Bytes: v.Bytes, Growth: v.Growth}
}

func decodeLine(v line) diagnose.Line {
	return diagnose.Line{User: decodeUser(v.User), Bytes: v.Bytes, Growth: v.Growth}
}

func encodeUser(v diagnose.User) user {
	return user{Name: v.Name, IsProcess: v.IsProcess, PID: v.PID}
}

func decodeUser(v user) diagnose.User {
	return diagnose.User{Name: v.Name, IsProcess: v.IsProcess, PID: v.PID}
}

func encodeInventory(v diagnose.Inventory) inventory {
	return inventory{
		Time: v.Time, Step: v.Step, Since: v.Since, Objects: v.Objects, Took: int64(v.Took), Note: v.Note,
		Roles: each(v.Roles, encodeRoleSum), Items: each(v.Items, encodeItem), Allocated: each(v.Allocated, encodeAllocated),
		Tensors: each(v.Tensors, encodeTensorGroup),
	}
}

func decodeInventory(v inventory) diagnose.Inventory {
	return diagnose.Inventory{
		Time: v.Time, Step: v.Step, Since: v.Since, Objects: v.Objects, Took: time.Duration(v.Took), Note: v.Note,
		Roles: each(v.Roles, decodeRoleSum), Items: each(v.Items, decodeItem), Allocated: each(v.Allocated, decodeAllocated),
		Tensors: each(v.Tensors, decodeTensorGroup),
	}
}

func encodeAllocated(v record.Allocated) allocated {
	return allocated{Pool: encodePool(v.Pool), Time: v.Time, Bytes: v.Bytes, Blocks: v.Blocks}
}

func decodeAllocated(v allocated) record.Allocated {
	return record.Allocated{Pool: decodePool(v.Pool), Time: v.Time, Bytes: v.Bytes, Blocks: v.Blocks}
}

func encodeRoleSum(v diagnose.RoleSum) roleSum {
	return roleSum{Pool: encodePool(v.Pool), Role: string(v.Role), Bytes: v.Bytes, Blocks: v.Blocks}
}

func decodeRoleSum(v roleSum) diagnose.RoleSum {
	return diagnose.RoleSum{Pool: decodePool(v.Pool), Role: record.Role(v.Role), Bytes: v.Bytes, Blocks: v.Blocks}
}

func encodeItem(v diagnose.Item) item {
	return item{
		Holder: encodeHolder(v.Holder), RoleSum: encodeRoleSum(v.RoleSum), New: v.New, Growth: v.Growth, Unseen: v.Unseen,
		Rest: v.Rest, Foreign: v.Foreign,
	}
}

func decodeItem(v item) diagnose.Item {
	return diagnose.Item{
		Holder: decodeHolder(v.Holder), RoleSum: decodeRoleSum(v.RoleSum), New: v.New, Growth: v.Growth, Unseen: v.Unseen,
		Rest: v.Rest, Foreign: v.Foreign,
	}
}

func encodeHolder(v diagnose.Holder) holder {
	return holder{
		Route: encodeRoute(v.Holder), Common: v.Common, Role: string(v.Role), Blocks: v.Blocks, Types: v.Types,
		Container: v.Container, NewEntries: v.NewEntries, EntriesPerStep: v.EntriesPerStep, Approximate: v.Approximate,
		InStep: v.InStep, Rivals: v.Rivals,
		Reason: string(v.Reason), Message: v.Message, Recorded: v.Recorded,
	}
}

func decodeHolder(v holder) diagnose.Holder {
	return diagnose.Holder{
		Holder: decodeRoute(v.Route), Common: v.Common, Role: record.Role(v.Role), Blocks: v.Blocks, Types: v.Types,
		Container: v.Container, NewEntries: v.NewEntries, EntriesPerStep: v.EntriesPerStep, Approximate: v.Approximate,
		InStep: v.InStep, Rivals: v.Rivals,
		Reason: diagnose.Reason(v.Reason), Message: v.Message, Recorded: v.Recorded,
	}
}

func encodeRoute(v record.Holder) route {
	return route{Kind: string(v.Kind), Path: each(v.Path, encodeLink), Scope: v.Scope, Cycle: v.Cycle}
}

func decodeRoute(v route) record.Holder {
	return record.Holder{Kind: record.Hold(v.Kind), Path: each(v.Path, decodeLink), Scope: v.Scope, Cycle: v.Cycle}
}

func encodeLink(v record.Link) link {
	return link{
		Text: v.Text, Container: v.Container, Length: v.Length, Limit: v.Limit, Type: v.Type, Own: v.Own,
	}
}

func decodeLink(v link) record.Link {
	return record.Link{
		Text: v.Text, Container: v.Container, Length: v.Length, Limit: v.Limit, Type: v.Type, Own: v.Own,
	}
}

func encodeFinding(e *encoder, v diagnose.Finding) finding {
	return finding{
		Kind: string(v.Kind), Severity: string(v.Severity), Confidence: string(v.Confidence), Process: uint32(v.Process), PID: v.PID,
		Pool: encodePool(v.Pool), Phase: v.Phase, Site: encodeFrame(e, v.Site), Caller: encodeFrame(e, v.Caller),
		Native: encodeFrame(e, v.Native), Stack: e.stack(v.Stack), Bytes: v.Bytes, BytesPerStep: v.BytesPerStep,
		FirstStep: v.FirstStep, BytesPerSecond: v.BytesPerSecond, Period: v.Period, Also: eachWith(e, v.Also, encodePart),
		Summed: v.Summed, Blurred: v.Blurred, Estimated: v.Estimated, Swells: v.Swells, Blockless: v.Blockless,
		SpareCache: v.SpareCache, Forecast: optional(v.Forecast, encodeForecast), Sketch: optional(v.Sketch, encodeSketch),
		Evidence: e.facts(v.Evidence), Advice: encodeAdvice(v.Advice), Holders: each(v.Holders, encodeHolder),
		HolderStep: v.HolderStep, Failure: v.Failure, Otherwise: string(v.Otherwise),
		Postmortem: optionalWith(e, v.Postmortem, encodePostmortem), Release: optional(v.Release, encodeRelease),
	}
}

func decodeFinding(d *decoder, v finding) diagnose.Finding {
	return diagnose.Finding{
		Kind: diagnose.Kind(v.Kind), Severity: diagnose.Severity(v.Severity), Confidence: diagnose.Confidence(v.Confidence),
		Process: record.ProcessID(v.Process), PID: v.PID, Pool: decodePool(v.Pool), Phase: v.Phase, Site: decodeFrame(d, v.Site),
		Caller: decodeFrame(d, v.Caller), Native: decodeFrame(d, v.Native), Stack: d.stack(v.Stack), Bytes: v.Bytes,
		BytesPerStep: v.BytesPerStep, FirstStep: v.FirstStep, BytesPerSecond: v.BytesPerSecond, Period: v.Period,
		Also: eachWith(d, v.Also, decodePart), Summed: v.Summed, Blurred: v.Blurred, Estimated: v.Estimated, Swells: v.Swells,
		Blockless: v.Blockless, SpareCache: v.SpareCache, Forecast: optional(v.Forecast, decodeForecast),
		Sketch: optional(v.Sketch, decodeSketch), Evidence: d.facts(v.Evidence), Advice: decodeAdvice(v.Advice),
		Holders: each(v.Holders, decodeHolder), HolderStep: v.HolderStep, Failure: v.Failure,
		Otherwise: diagnose.Severity(v.Otherwise), Postmortem: optionalWith(d, v.Postmortem, decodePostmortem),
		Release: optional(v.Release, decodeRelease),
	}
}

func encodePart(e *encoder, v diagnose.Part) part {
	return part{
		Pool: encodePool(v.Pool), Phase: v.Phase, Site: encodeFrame(e, v.Site), Caller: encodeFrame(e, v.Caller), Bytes: v.Bytes,
		BytesPerStep: v.BytesPerStep, Included: v.Included,
	}
}

func decodePart(d *decoder, v part) diagnose.Part {
	return diagnose.Part{
		Pool: decodePool(v.Pool), Phase: v.Phase, Site: decodeFrame(d, v.Site), Caller: decodeFrame(d, v.Caller), Bytes: v.Bytes,
		BytesPerStep: v.BytesPerStep, Included: v.Included,
	}
}

func encodeForecast(v diagnose.Forecast) forecast {
	return forecast{Scope: string(v.Scope), Subject: v.Subject, Room: v.Room, Seconds: v.Seconds, Steps: v.Steps}
}

func decodeForecast(v forecast) diagnose.Forecast {
	return diagnose.Forecast{
		Scope: record.Scope(v.Scope), Subject: v.Subject, Room: v.Room, Seconds: v.Seconds, Steps: v.Steps,
	}
}

func encodeSketch(v diagnose.Sketch) sketch {
	return sketch{Levels: v.Levels, First: v.First, Last: v.Last, Of: string(v.Of)}
}

func decodeSketch(v sketch) diagnose.Sketch {
	return diagnose.Sketch{Levels: v.Levels, First: v.First, Last: v.Last, Of: diagnose.Measure(v.Of)}
}

func encodeAdvice(v diagnose.Advice) advice {
	return advice{
		Remedy: string(v.Remedy), Subject: v.Subject, More: each(v.More, asString[string, diagnose.Remedy]),
	}
}

func decodeAdvice(v advice) diagnose.Advice {
	return diagnose.Advice{
		Remedy: diagnose.Remedy(v.Remedy), Subject: v.Subject, More: each(v.More, asString[diagnose.Remedy, string]),
	}
}

func encodeRelease(v diagnose.Release) release {
	return release{
		Freeing: int64(v.Freeing), Regrowing: int64(v.Regrowing), Share: v.Share, Others: v.Others, Together: v.Together,
		Limit: v.Limit,
	}
}

func decodeRelease(v release) diagnose.Release {
	return diagnose.Release{
		Freeing: time.Duration(v.Freeing), Regrowing: time.Duration(v.Regrowing), Share: v.Share, Others: v.Others,
		Together: v.Together, Limit: v.Limit,
	}
}

func encodePostmortem(e *encoder, v diagnose.Postmortem) postmortem {
	return postmortem{
		Tensors:     each(v.Tensors, encodeTensorGroup),
		FailureKind: string(v.FailureKind), Scope: string(v.Scope), Subject: v.Subject, Used: v.Used, Limit: v.Limit, Wanted: v.Wanted,
		Count: v.Count, Sender: v.Sender, Program: v.Program, Users: each(v.Users, encodeLine), Missing: v.Missing,
		Recovered: v.Recovered, InPause: v.InPause, StepsFitted: v.StepsFitted, Held: eachWith(e, v.Held, encodeFailureUsage),
		Causes: eachWith(e, v.Causes, encodeCause), Innocent: v.Innocent, Roles: each(v.Roles, encodeRoleBytes), Savings: each(v.Savings, encodeSaving),
		Estimates: each(v.Estimates, encodeEstimate),
	}
}

func decodePostmortem(d *decoder, v postmortem) diagnose.Postmortem {
	return diagnose.Postmortem{
		Tensors:     each(v.Tensors, decodeTensorGroup),
		FailureKind: record.FailureKind(v.FailureKind), Scope: record.Scope(v.Scope), Subject: v.Subject, Used: v.Used, Limit: v.Limit,
		Wanted: v.Wanted, Count: v.Count, Sender: v.Sender, Program: v.Program, Users: each(v.Users, decodeLine), Missing: v.Missing,
		Recovered: v.Recovered, InPause: v.InPause, StepsFitted: v.StepsFitted, Held: eachWith(d, v.Held, decodeFailureUsage),
		Causes: eachWith(d, v.Causes, decodeCause), Innocent: v.Innocent, Roles: each(v.Roles, decodeRoleBytes), Savings: each(v.Savings, decodeSaving),
		Estimates: each(v.Estimates, decodeEstimate),
	}
}

func encodeFailureUsage(e *encoder, v diagnose.FailureUsage) failureUsage {
	return failureUsage{
		Failure: v.Failure, User: encodeUser(v.User), Layer: string(v.Layer), Phase: v.Phase, Site: encodeFrame(e, v.Site),
		Bytes: v.Bytes, Before: v.Before, Inferred: v.Inferred,
	}
}

func decodeFailureUsage(d *decoder, v failureUsage) diagnose.FailureUsage {
	return diagnose.FailureUsage{
		Failure: v.Failure, User: decodeUser(v.User), Layer: record.Layer(v.Layer), Phase: v.Phase, Site: decodeFrame(d, v.Site),
		Bytes: v.Bytes, Before: v.Before, Inferred: v.Inferred,
	}
}

func encodeCause(e *encoder, v diagnose.Cause) cause {
	return cause{Kind: string(v.Kind), Site: encodeFrame(e, v.Site), PID: v.PID}
}

func decodeCause(d *decoder, v cause) diagnose.Cause {
	return diagnose.Cause{Kind: diagnose.Kind(v.Kind), Site: decodeFrame(d, v.Site), PID: v.PID}
}

func encodeSharedFile(e *encoder, v diagnose.SharedFile) sharedFile {
	return sharedFile{
		File: encodeInode(e, v.SharedFile), Host: v.Host, Phase: v.Phase, Site: encodeFrame(e, v.Site), LeftBehind: v.LeftBehind,
	}
}

func decodeSharedFile(d *decoder, v sharedFile) diagnose.SharedFile {
	return diagnose.SharedFile{
		SharedFile: decodeInode(d, v.File), Host: v.Host, Phase: v.Phase, Site: decodeFrame(d, v.Site), LeftBehind: v.LeftBehind,
	}
}

func encodeInode(e *encoder, v record.SharedFile) inode {
	return inode{
		ID: v.ID, Time: v.Time, Inode: v.Inode, Name: v.Name, Size: v.Size, Creator: v.Creator, Stack: e.stack(v.Stack),
		Mappers: v.Mappers, Holders: v.Holders, Named: v.Named, Gone: v.Gone, Unlink: optional(v.Unlink, encodeUnlink),
		FailedUnlink: optional(v.FailedUnlink, encodeUnlink), FailedUnlinks: v.FailedUnlinks,
	}
}

func decodeInode(d *decoder, v inode) record.SharedFile {
	return record.SharedFile{
		ID: v.ID, Time: v.Time, Inode: v.Inode, Name: v.Name, Size: v.Size, Creator: v.Creator, Stack: d.stack(v.Stack),
		Mappers: v.Mappers, Holders: v.Holders, Named: v.Named, Gone: v.Gone, Unlink: optional(v.Unlink, decodeUnlink),
		FailedUnlink: optional(v.FailedUnlink, decodeUnlink), FailedUnlinks: v.FailedUnlinks,
	}
}

func encodeUnlink(v record.Unlink) unlink {
	return unlink{Time: v.Time, PID: v.PID, Program: v.Program, Outside: v.Outside, Errno: v.Errno}
}

func decodeUnlink(v unlink) record.Unlink {
	return record.Unlink{Time: v.Time, PID: v.PID, Program: v.Program, Outside: v.Outside, Errno: v.Errno}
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
