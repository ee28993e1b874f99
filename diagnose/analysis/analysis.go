// Package analysis turns what was observed of a job's processes into a report.
//
// It takes two steps, so that the live loop can pace them apart. [Diagnose] runs the detectors on
// one process, which takes longer as the steps add up. A [Builder] then makes a report of the
// processes as they are now, and of their latest diagnoses.
package analysis

import (
	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/correction"
	"github.com/memphase/memphase/diagnose/internal/detect"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/diagnose/internal/ledger"
	"github.com/memphase/memphase/diagnose/internal/peak"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A Diagnosis is what one process shows by itself. The zero value has found nothing.
type Diagnosis struct {
	// Findings come worst first. A report adds what takes several processes to see.
	Findings []diagnose.Finding
	// WantsTouches is set while a sample of the process's page faults could name a line.
	WantsTouches bool

	doubts     []diagnose.Fact
	atFailures []diagnose.FailureUsage
	inventory  *diagnose.Inventory
	peaks      []diagnose.Peak
}

// Diagnose runs the detectors on a process.
func Diagnose(p *observed.Process) Diagnosis { return diagnoseCorrected(correction.Apply(p)) }

// UpdateFindings runs the detectors again. It keeps the accounts of the peaks and the holders, which take most of the time of [Diagnose].
func (d *Diagnosis) UpdateFindings(p *observed.Process) { d.judge(correction.Apply(p)) }

// fromHistory returns a process of a recording, with its inferred lines corrected for charts as well as for a diagnosis.
func fromHistory(history *record.History, timeline *series.Timeline) *observed.Process {
	return correction.Apply(observed.FromHistory(history, timeline))
}

func diagnoseCorrected(p *observed.Process) Diagnosis {
	d := Diagnosis{inventory: holder.Inventory(p), peaks: peak.OfProcess(p)}
	d.judge(p)
	return d
}

func (d *Diagnosis) judge(p *observed.Process) {
	v := detect.Judge(p)
	peak.ExplainFailures(p, v.Findings)
	d.Findings, d.WantsTouches, d.doubts, d.atFailures = v.Findings, v.WantsTouches, v.Doubts, detect.UsageAtFailures(p)
}

// Analyze returns the report on a recording.
func Analyze(recording *record.Recording, rules *phase.Rules) *diagnose.Report {
	return AnalyzeSteps(recording, rules, Steps{}).Report
}

// Consume is [Analyze] in less memory. It frees the intervals of each process once it is done with them.
func Consume(recording *record.Recording, rules *phase.Rules) *diagnose.Report {
	b := NewBuilder(recording.Job)
	for _, history := range recording.Processes {
		p := fromHistory(history, series.Build(rules, history))
		b.Add(p, diagnoseCorrected(p))
		p.Timeline.Compact()
		history.Intervals = nil
	}
	return b.Finish().Report
}

// HeapGrowth returns the bytes a step by which the heap of a process has grown since
// some step, or zero unless that is enough to ask who allocates them.
func HeapGrowth(p *observed.Process, since int) int64 { return growth.HeapGrowth(p, since) }

// TakeInventory describes the last of some searches that has a result, or returns nil.
func TakeInventory(searches []record.Search) *diagnose.Inventory {
	return holder.TakeInventory(searches)
}

// LedgersAfter returns the ledgers of a process after any step, with no growth.
func LedgersAfter(p *observed.Process, step *series.Step) []diagnose.Ledger {
	return ledger.AfterStep(p, step)
}

// Minor is [diagnose.Process.Minor] for a process that is in no report yet.
func Minor(p *observed.Process) bool {
	if !p.Timeline.NoLoop || p.Timeline.Cells {
		return false
	}
	summary := diagnose.Process{Process: p.Process, Timeline: diagnose.Timeline{NoLoop: true}, Layers: ledger.Layers(p)}
	return summary.Minor()
}
