package diagnose

import (
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// conclusions stand in for the steps and readings of a condensed process.
type conclusions struct {
	Layers    []Layer
	Ledgers   []Ledger
	Segments  []SegmentSite
	Inventory *Inventory
}

// Condense returns a report that reads the same as text or JSON, and whose size does
// not grow with the number of steps. It cannot give spans, or be diagnosed again.
func (r *Report) Condense() *Report {
	condensed := &Report{Job: r.Job, Findings: r.Findings, Notes: r.Notes, ledgers: r.Ledgers(), files: r.SharedFiles(), withoutFiles: r.withoutFiles}
	for _, p := range r.Processes {
		outline := r.outline(&p)
		p.concluded = &conclusions{p.Layers(), p.Ledgers(), p.SegmentSites(), p.Inventory()}
		p.Timeline, p.Readings, p.SharedFiles, p.Searches, p.Snapshots, p.History = outline.Timeline(), Readings{}, nil, nil, nil, nil
		condensed.Processes = append(condensed.Processes, p)
	}
	return condensed
}

// outline returns that of a process, which can still name the first step of each finding.
func (r *Report) outline(p *Process) phase.Outline {
	var steps []int
	for i := range r.Findings {
		if f := &r.Findings[i]; f.Process == p.ID {
			steps = append(steps, f.FirstStep)
		}
	}
	return p.Timeline.Outline(steps...)
}

// AnalyzeCondensed is [Analyze] and then [Report.Condense], in less memory. It uses up the recording.
func AnalyzeCondensed(recording *record.Recording, rules *phase.Rules) *Report {
	report := &Report{Job: recording.Job}
	for _, history := range recording.Processes {
		p := newProcess(history, rules)
		findings := p.Findings()
		report.Add(*p, findings)
		p.Timeline.Compact()
		history.Intervals = nil
	}
	report.Conclude()
	return report.Condense()
}
