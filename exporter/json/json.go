// Package json writes a report as JSON. Fields may be added, and are never renamed.
package json

import (
	"cmp"
	"encoding/json"
	"io"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/record"
)

const schema = 1

type document struct {
	Schema      int          `json:"schema"`
	Processes   []process    `json:"processes"`
	Findings    []finding    `json:"findings"`
	Ledgers     []ledger     `json:"ledgers"`
	SharedFiles []sharedFile `json:"shared_memory"`
	Cluster     clusterView  `json:"cluster"`
	Notes       []string     `json:"notes"`
}

type process struct {
	PID  int    `json:"pid"`
	Host string `json:"host"`
	Rank *int   `json:"rank"`
	identity
	Name       string        `json:"name"`
	Python     string        `json:"python"`
	Ending     record.Ending `json:"ending"`
	Steps      int           `json:"steps"`
	StepSource string        `json:"step_source"`
	// PhaseSources is empty if no phase has a name.
	PhaseSources []string                         `json:"phase_sources"`
	Windows      bool                             `json:"time_windows"`
	Judged       bool                             `json:"judged"`
	Lost         int64                            `json:"lost"`
	Losses       map[record.Loss]int64            `json:"losses"`
	Coverage     map[record.Layer]record.Coverage `json:"coverage"`
	Unseen       []record.Blindspot               `json:"unseen,omitempty"`
	Notes        []string                         `json:"notes"`
	Layers       []layer                          `json:"layers"`
	Peaks        []peak                           `json:"peaks"`
	Phases       []phaseTotal                     `json:"phases"`
	Ledgers      []ledger                         `json:"ledgers"`
	Segments     []segmentSite                    `json:"segments"`
	Calls        []call                           `json:"calls"`
	Holders      *inventory                       `json:"holders"`
	Overhead     overhead                         `json:"overhead"`
}

type overhead struct {
	Seconds      float64  `json:"probe_seconds"`
	Share        float64  `json:"share_of_time"`
	Measured     bool     `json:"measured,omitempty"`
	Helpers      int      `json:"helpers,omitempty"`
	HelperLosses int64    `json:"helper_losses,omitempty"`
	Leader       int      `json:"leader_pid,omitempty"`
	Budget       *float64 `json:"budget"`
	GapCount     int      `json:"gap_count"`
	GapSteps     int      `json:"gap_steps"`
	Gaps         []gap    `json:"gaps"`
}

type gap struct {
	First  int64     `json:"first_step"`
	Last   int64     `json:"last_step"`
	Start  time.Time `json:"start"`
	End    time.Time `json:"end"`
	Detail string    `json:"detail"`
}

type usage struct {
	Layer     record.Layer `json:"layer"`
	Device    *int         `json:"device"`
	Peak      int64        `json:"peak_bytes"`
	Allocated int64        `json:"allocated_bytes"`
	Freed     int64        `json:"freed_bytes"`
}

type layer struct {
	usage
	Live      int64 `json:"live_bytes"`
	Mapped    int64 `json:"mapped_bytes,omitempty"`
	Estimated bool  `json:"estimated,omitempty"`
}

type phaseTotal struct {
	Name    string       `json:"name"`
	Seconds float64      `json:"seconds"`
	Entries int          `json:"entries"`
	Layers  []phaseLayer `json:"layers"`
	// Resident is the net growth of the kernel's counters.
	Resident map[record.View]int64 `json:"resident_growth_bytes"`
	Calls    []call                `json:"calls"`
}

type phaseLayer struct {
	usage
	Retained    int64 `json:"retained_bytes"`
	PeakSampled bool  `json:"peak_is_lower_bound,omitempty"`
}

type frame struct {
	File          string `json:"file"`
	Line          int    `json:"line"`
	Function      string `json:"function"`
	QualifiedName string `json:"qualified_name"`
	// The rest is only for native frames.
	Native bool   `json:"native,omitempty"`
	Module string `json:"module,omitempty"`
	Offset int    `json:"offset,omitempty"`
}

// Write writes a report.
func Write(w io.Writer, report *diagnose.Report) error {
	return encode(w, document{
		Schema:      schema,
		Processes:   each(report.Processes, newProcess),
		Findings:    each(report.Findings, func(f diagnose.Finding) finding { return newFinding(f, report.Process(&f)) }),
		Ledgers:     each(report.Ledgers, func(l diagnose.SharedLedger) ledger { return newLedger(l.Ledger, l.Host) }),
		SharedFiles: each(report.SharedFiles, newSharedFile),
		Cluster:     newClusterView(report),
		Notes:       append([]string{}, report.Notes...),
	})
}

func encode(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}

// each converts a list. The result is never nil, which would be written as null.
func each[In, Out any](list []In, convert func(In) Out) []Out {
	converted := make([]Out, len(list))
	for i, item := range list {
		converted[i] = convert(item)
	}
	return converted
}

// known turns NoRank and NoDevice into null.
func known[T int | int64](n T) *T {
	if n < 0 {
		return nil
	}
	return &n
}

func newProcess(p diagnose.Process) process {
	out := process{
		PID: p.PID, Host: p.Host, Rank: known(p.Rank), Name: p.Name, Python: p.Python, Ending: p.Ending, identity: newIdentity(p.Identity),
		Steps: p.Timeline.Count, StepSource: p.Timeline.Source, Windows: p.Timeline.NoLoop && !p.Timeline.Cells, Judged: p.Judged,
		PhaseSources: append([]string{}, p.Timeline.PhaseSources...),
		Lost:         p.TotalLost(),
		Losses:       p.Lost,
		Unseen:       p.Unseen,
		Coverage:     make(map[record.Layer]record.Coverage),
		Notes:        append([]string{}, prose.Notes(&p)...),
		Layers: each(p.Layers, func(l diagnose.Layer) layer {
			return layer{newUsage(l.Usage), l.Live, l.Mapped, p.Estimates(l.Pool.Layer)}
		}),
		Ledgers:  each(p.Ledgers, func(l diagnose.Ledger) ledger { return newLedger(l, p.Host) }),
		Peaks:    each(p.Peaks, newPeak),
		Segments: each(p.Segments, newSegmentSite),
		Calls:    each(p.Timeline.Calls, newCall),
		Holders:  newInventory(p.Inventory),
		Phases:   each(p.Timeline.Phases, newPhase),
		Overhead: newOverhead(p.Overhead, p.Slowdown),
	}
	if out.Losses == nil {
		out.Losses = map[record.Loss]int64{}
	}
	for _, l := range record.Layers() {
		out.Coverage[l] = p.CoverageOf(l)
	}
	return out
}

func newOverhead(o diagnose.Overhead, s record.Slowdown) overhead {
	gaps := each(o.Gaps, func(g diagnose.Gap) gap { return gap{g.First, g.Last, g.Start.UTC(), g.End.UTC(), g.Detail.String()} })
	var budget *float64
	if o.Budget > 0 {
		budget = &o.Budget
	}
	return overhead{o.Time.Seconds(), o.Share, s.Measured, s.Helpers, s.HelperLosses, s.Leader, budget, o.GapCount, o.GapSteps, gaps}
}

func newUsage(u record.Usage) usage {
	return usage{u.Pool.Layer, known(u.Pool.Device), u.Peak, u.Allocated, u.Freed}
}

func newPhase(p series.Phase) phaseTotal {
	out := phaseTotal{p.Path, p.Active.Seconds(), p.Entries, []phaseLayer{}, make(map[record.View]int64), each(p.Calls, newCall)}
	for _, u := range p.Usage {
		if u.Pool.View.IsResident() {
			out.Resident[u.Pool.View] = u.Allocated - u.Freed
		} else if !u.Pool.IsView() {
			out.Layers = append(out.Layers, phaseLayer{newUsage(u.Usage), u.Retained, u.PeakSampled})
		}
	}
	return out
}

func newFrame(f record.Frame) frame {
	if f.Function == nil {
		return frame{}
	}
	out := frame{File: f.Function.File, Line: f.Line, Function: f.Function.PlainName(), QualifiedName: f.Function.Name}
	if f.Function.Kind == record.NativeCode {
		out.File = cmp.Or(out.File, f.Function.Module)
		out.Native, out.Module, out.Offset = true, f.Function.Module, f.Position
	}
	return out
}
