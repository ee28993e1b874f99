package digest

import (
	"errors"
	"maps"
	"slices"

	"github.com/memphase/memphase/diagnose"
	v1 "github.com/memphase/memphase/diagnose/digest/internal/v1"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// migrate turns a digest of version 1 into a report. Its evidence, advice and holders were stored as sentences, and stay so.
func migrate(d *v1.Digest) (*diagnose.Report, error) {
	r := &diagnose.Report{
		Processes: each(d.Processes, migrateDigestProcess), Findings: each(d.Findings, migrateFinding),
		Ledgers: each(d.Ledgers, func(l v1.SharedLedger) diagnose.SharedLedger {
			return diagnose.SharedLedger{Ledger: migrateLedger(l.Ledger), Host: l.Host}
		}),
	}
	stacks := each(d.Stacks, migrateStack)
	for _, stored := range d.Files {
		if stored.Stack < 0 || stored.Stack > len(stacks) {
			return nil, errors.New("a shared file lacks its stack")
		}
		file := migrateSharedFile(stored.File)
		if stored.Stack > 0 {
			file.Stack = &stacks[stored.Stack-1]
		}
		r.SharedFiles = append(r.SharedFiles, file)
	}
	return r, nil
}

func migrateDigestProcess(v v1.DigestProcess) diagnose.Process {
	c := &v.Conclusions
	p := diagnose.Process{
		Process: migrateProcess(v.Process), Timeline: migrateOutline(v.Outline), Judged: v.Judged, Overhead: migrateOverhead(v.Overhead),
		Doubts: each(v.Doubts, recorded), Layers: each(c.Layers, migrateLayer), Ledgers: each(c.Ledgers, migrateLedger),
		Segments: each(c.Segments, migrateSegmentSite), Inventory: optional(c.Inventory, migrateInventory), AtFailures: each(v.Stakes, migrateFailureUsage),
	}
	p.Notes = p.Notes[:max(0, len(p.Notes)-len(v.Doubts))]
	return p
}

func recorded(text string) diagnose.Fact { return diagnose.Recorded{Text: text} }

func migrateOutline(v v1.Outline) diagnose.Timeline {
	t := diagnose.Timeline{
		Count: v.Count, Duration: v.Duration, NoLoop: v.Windows, Guessed: v.Guessed, Numbered: v.Numbered, Unsure: !v.Windows && 2*v.Unsure > v.Count,
		Source: v.Source, PhaseSources: v.PhaseSources, Phases: each(v.Phases, migratePhase), Calls: each(v.Calls, migrateCall),
	}
	// This is how version 1 took its sample. Any other milestone is there for a finding.
	const spread, latest = 128, 16
	stride := 1
	for v.Count/stride > spread {
		stride *= 2
	}
	for _, m := range each(v.Milestones, migrateMilestone) {
		if m.Step == 1 || m.Step%stride == 0 || m.Step > v.Count-latest {
			t.Ends = append(t.Ends, m)
		} else {
			t.Onsets = append(t.Onsets, m)
		}
	}
	return t
}

func migrateFinding(v v1.Finding) diagnose.Finding {
	f := diagnose.Finding{
		Kind: diagnose.Kind(v.Kind), Severity: diagnose.Severity(v.Severity), Confidence: diagnose.Confidence(v.Confidence),
		Process: record.ProcessID(v.Process), PID: v.PID, Pool: migratePool(v.Pool), Phase: v.Phase,
		Site: migrateFrame(v.Site), Caller: migrateFrame(v.Caller), Native: migrateFrame(v.Native), Stack: optional(v.Stack, migrateStack),
		Bytes: v.Bytes, BytesPerStep: v.BytesPerStep, FirstStep: v.FirstStep, Period: v.Period, Also: each(v.Also, migratePart),
		Blurred: v.Blurred, Estimated: v.Estimated, Swells: v.Swells, Blockless: v.Blockless,
		Forecast: optional(v.Forecast, migrateForecast), Sketch: optional(v.Sketch, migrateSketch),
		Evidence: []diagnose.Fact{recorded(v.Evidence)}, Advice: diagnose.Advice{Remedy: diagnose.RecordedAdvice, Subject: v.Advice},
		HolderStep: v.HolderStep, Failure: v.Failure, Otherwise: diagnose.Severity(v.Otherwise),
		Postmortem: optional(v.Postmortem, migratePostmortem), Release: optional(v.Release, migrateRelease),
	}
	if v.Hold != "" {
		f.Holders = []diagnose.Holder{{Holder: record.Holder{Kind: record.Hold(v.Hold)}, Container: -1, Recorded: v.Holder}}
	}
	return f
}

// measures has the only two phrases that version 1 gave a sketch.
var measures = map[string]diagnose.Measure{"all tensors on GPUs": diagnose.GPUTensors, "anonymous resident memory": diagnose.AnonymousMemory}

func migrateSketch(v v1.Sketch) diagnose.Sketch {
	return diagnose.Sketch{Levels: v.Levels, First: v.First, Last: v.Last, Of: measures[v.Of]}
}

func migratePostmortem(v v1.Postmortem) diagnose.Postmortem {
	s := &v.Shortage
	m := diagnose.Postmortem{
		FailureKind: record.FailureKind(s.Trouble), Scope: record.Scope(s.Scope), Subject: s.Subject, Used: s.Used, Limit: s.Limit, Wanted: s.Wanted,
		Count: s.Count, Sender: s.Sender, Program: s.Program,
		Missing: v.Missing, Recovered: v.Recovered, InPause: v.InPause, Held: each(v.Stakes, migrateFailureUsage), Innocent: v.Innocent,
	}
	for _, name := range slices.Sorted(maps.Keys(s.Users)) {
		m.Users = append(m.Users, migrateLine(v1.Line{Name: name, Bytes: s.Users[name]}))
	}
	return m
}

func migrateFailureUsage(v v1.Stake) diagnose.FailureUsage {
	return diagnose.FailureUsage{
		Failure: v.Failure, User: migrateUser(v.User), Layer: record.Layer(v.Layer), Phase: v.Phase, Site: migrateFrame(v.Site), Bytes: v.Bytes, Before: v.Before,
	}
}

func migrateUser(line string) diagnose.User {
	if processes, _ := observed.SplitLines(record.Amounts{line: 0}); processes != nil {
		return diagnose.ProcessUser(processes[0].PID, processes[0].Name)
	}
	return diagnose.User{Name: line}
}

func migrateLedger(v v1.Ledger) diagnose.Ledger {
	return diagnose.Ledger{
		Scope: record.Scope(v.Scope), Subject: v.Subject, Device: v.Device, Time: v.Time,
		Total: migrateLine(v.Total), Lines: each(v.Lines, migrateLine), Since: v.Since, Figures: v.Figures, Note: v.Note,
	}
}

func migrateLine(v v1.Line) diagnose.Line {
	return diagnose.Line{User: migrateUser(v.Name), Bytes: v.Bytes, Growth: v.Growth}
}

func migrateInventory(v v1.Inventory) diagnose.Inventory {
	return diagnose.Inventory{
		Time: v.Time, Step: v.Step, Since: v.Since, Objects: v.Objects, Took: v.Took, Note: v.Note,
		Roles: each(v.Roles, migrateRoleSum), Items: each(v.Items, migrateItem),
	}
}

func migrateItem(v v1.Item) diagnose.Item {
	h := diagnose.Holder{Holder: record.Holder{Kind: record.Hold(v.Hold), Path: []record.Link{{Text: v.Path}}}, Container: -1, Recorded: v.Text}
	return diagnose.Item{Holder: h, RoleSum: migrateRoleSum(v.RoleSum), New: v.New, Growth: v.Growth, Unseen: v.Unseen}
}

func migrateStack(v v1.Stack) record.Stack {
	return record.Stack{Frames: each(v.Frames, migrateFrame)}
}

func migrateProcess(v v1.Process) record.Process {
	return record.Process{
		ID: record.ProcessID(v.ID), Parent: record.ProcessID(v.Parent), PID: v.PID, Name: v.Name, Rank: v.Rank,
		Identity: migrateIdentity(v.Identity), Python: v.Python, Late: v.Late, TrimmedBefore: v.TrimmedBefore, Start: v.Start,
		End: v.End, Ending: record.Ending(v.Ending), Status: v.Status, Coverage: decodeCoverage(v.Coverage), Notes: v.Notes,
		Lost: withKeys[record.Loss](v.Lost), Sources: each(v.Sources, migrateSource),
	}
}

func migrateIdentity(v v1.Identity) record.Identity {
	return record.Identity{
		Job: v.Job, JobName: v.JobName, Launcher: v.Launcher, Allocation: v.Allocation, Role: v.Role, RankFrom: v.RankFrom,
		WorldSize: v.WorldSize, Worker: v.Worker, UID: v.UID, InnerPID: v.InnerPID, ContainerID: v.ContainerID, PodUID: v.PodUID,
		PodName: v.PodName, PodNamespace: v.PodNamespace, TraceParent: v.TraceParent,
	}
}

func migrateSource(v v1.Source) record.Source {
	return record.Source{File: v.File, Line: v.Line, Text: v.Text}
}

func migrateMilestone(v v1.Milestone) diagnose.StepEnd {
	return diagnose.StepEnd{
		Step: v.Step, Name: v.Name, End: v.End, Tensors: v.Tensors, Driver: v.Driver, Resident: v.Resident,
	}
}

func migratePhase(v v1.Phase) series.Phase {
	return series.Phase{Path: v.Path, Span: migrateSpan(v.Span), Entries: v.Entries, Active: v.Active}
}

func migrateSpan(v v1.Span) series.Span {
	return series.Span{
		Start: v.Start, End: v.End, Usage: slices.DeleteFunc(each(v.Usage, migratePhaseUsage), isProbing), Calls: each(v.Calls, migrateCall),
	}
}

// isProbing reports whether a usage is one of the gauges of a [record.Probing], which version 1 kept among the pools.
func isProbing(u series.Usage) bool {
	return slices.Contains([]string{"tensor-detail", "heap-period", "probe-time"}, u.Pool.Name())
}

func migratePhaseUsage(v v1.PhaseUsage) series.Usage {
	return series.Usage{Usage: migrateUsage(v.Usage), Retained: v.Retained}
}

func migrateCall(v v1.Call) record.Call {
	return record.Call{Function: v.Function, Count: v.Count, Failed: v.Failed, Time: v.Time}
}

func migrateOverhead(v v1.Overhead) diagnose.Overhead {
	return diagnose.Overhead{
		Time: v.Time, Share: v.Share, Budget: v.Budget, InPauses: v.InPauses, Gaps: each(v.Gaps, migrateGap), GapCount: v.GapCount,
		GapSteps: v.GapSteps, FirstGap: v.FirstGap,
	}
}

func migrateGap(v v1.Gap) diagnose.Gap {
	return diagnose.Gap{First: v.First, Last: v.Last, Start: v.Start, End: v.End, Detail: record.Detail(v.Detail)}
}

func migratePool(v v1.Pool) record.Pool {
	return record.PoolNamed(v.Layer, v.Device)
}

func migrateUsage(v v1.Usage) record.Usage {
	return record.Usage{Pool: migratePool(v.Pool), Allocated: v.Allocated, Freed: v.Freed, Peak: v.Peak, Live: v.Live}
}

func migrateLayer(v v1.Layer) diagnose.Layer {
	return diagnose.Layer{Usage: migrateUsage(v.Usage), Mapped: v.Mapped}
}

func migrateSegmentSite(v v1.SegmentSite) diagnose.SegmentSite {
	return diagnose.SegmentSite{Device: v.Device, Phase: v.Phase, Site: migrateFrame(v.Site), Bytes: v.Bytes, Count: v.Count}
}

func migrateRoleSum(v v1.RoleSum) diagnose.RoleSum {
	return diagnose.RoleSum{Pool: migratePool(v.Pool), Role: record.Role(v.Role), Bytes: v.Bytes, Blocks: v.Blocks}
}

func migratePart(v v1.Part) diagnose.Part {
	return diagnose.Part{
		Pool: migratePool(v.Pool), Phase: v.Phase, Site: migrateFrame(v.Site), Caller: migrateFrame(v.Caller), Bytes: v.Bytes,
		BytesPerStep: v.BytesPerStep,
	}
}

func migrateForecast(v v1.Forecast) diagnose.Forecast {
	return diagnose.Forecast{
		Scope: record.Scope(v.Scope), Subject: v.Subject, Room: v.Room, Seconds: v.Seconds, Steps: v.Steps,
	}
}

func migrateRelease(v v1.Release) diagnose.Release {
	return diagnose.Release{
		Freeing: v.Freeing, Regrowing: v.Regrowing, Share: v.Share, Others: v.Others, Together: v.Together, Limit: v.Limit,
	}
}

func migrateSharedFile(v v1.SharedFile) diagnose.SharedFile {
	return diagnose.SharedFile{
		SharedFile: migrateInode(v.SharedFile), Host: v.Host, Phase: v.Phase, Site: migrateFrame(v.Site), LeftBehind: v.LeftBehind,
	}
}

func migrateInode(v v1.Inode) record.SharedFile {
	return record.SharedFile{
		ID: v.ID, Time: v.Time, Inode: v.Inode, Name: v.Name, Size: v.Size, Creator: v.Creator,
		Stack: optional(v.Stack, migrateStack), Mappers: v.Mappers, Holders: v.Holders, Named: v.Named, Gone: v.Gone,
		Unlink: optional(v.Unlink, migrateUnlink), FailedUnlink: optional(v.FailedUnlink, migrateUnlink),
		FailedUnlinks: v.FailedUnlinks,
	}
}

func migrateUnlink(v v1.Unlink) record.Unlink {
	return record.Unlink{Time: v.Time, PID: v.PID, Program: v.Program, Outside: v.Outside, Errno: v.Errno}
}

func migrateFrame(v v1.Frame) record.Frame {
	return record.Frame{Function: optional(v.Function, migrateFunction), Line: v.Line, Position: v.Position}
}

func migrateFunction(v v1.Function) record.Function {
	return record.Function{
		Kind: record.Kind(v.Kind), File: v.File, Name: v.Name, Module: v.Module, Unqualified: v.Unqualified, Wrapper: v.Wrapper,
		Resumable: v.Resumable, Loops: each(v.Loops, migrateLoop),
	}
}

func migrateLoop(v v1.Loop) record.Loop {
	return record.Loop{First: v.First, Last: v.Last, Line: v.Line}
}
