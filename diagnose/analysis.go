package diagnose

import (
	"iter"

	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// An Analysis is a report together with its input: the steps and readings of every process in it.
// It is for the views that show single steps, and for forecasts. A digest cannot give one.
//
// Its size grows with the number of steps, and the live loop goes on changing the input.
// To keep only the conclusions, keep the Report.
type Analysis struct {
	*Report
	inputs map[record.ProcessID]*observed.Process
}

// An AnalyzedProcess is a process of a report, and what was observed of it. Neither is nil.
type AnalyzedProcess struct {
	*Process
	Observed *observed.Process
}

// NewAnalysis returns an analysis that has no process yet.
func NewAnalysis(job record.Job) *Analysis {
	return &Analysis{&Report{Job: job}, make(map[record.ProcessID]*observed.Process)}
}

// Add copies a process into the report, and keeps its input. Processes are added in no other way.
func (a *Analysis) Add(p AnalyzedProcess) {
	a.Processes = append(a.Processes, *p.Process)
	a.inputs[p.ID] = p.Observed
}

// Of pairs one of the report's processes with its input.
func (a *Analysis) Of(p *Process) AnalyzedProcess {
	return AnalyzedProcess{p, a.inputs[p.ID]}
}

// All yields the processes in the report's order.
func (a *Analysis) All() iter.Seq[AnalyzedProcess] {
	return func(yield func(AnalyzedProcess) bool) {
		for i := range a.Processes {
			if !yield(a.Of(&a.Processes[i])) {
				return
			}
		}
	}
}

// Only is [Report.Only] that keeps the input.
func (a *Analysis) Only(wanted func(*Process) bool) *Analysis {
	part := &Analysis{a.Report.Only(wanted), make(map[record.ProcessID]*observed.Process)}
	for _, p := range part.Processes {
		part.inputs[p.ID] = a.inputs[p.ID]
	}
	return part
}

// Narrow is [Report.Narrow] that narrows the steps too.
func (a *Analysis) Narrow(f *Filter) *Analysis {
	part := &Analysis{a.Report.Narrow(f), make(map[record.ProcessID]*observed.Process)}
	for _, p := range part.Processes {
		input := *a.inputs[p.ID]
		if f.SplitsProcesses() {
			input.Timeline = input.Timeline.Narrow(f.HasPhase, f.HasPool)
		}
		part.inputs[p.ID] = &input
	}
	return part
}

// MergeAnalyses is [Merge] that keeps the input.
func MergeAnalyses(analyses ...*Analysis) *Analysis {
	var reports []*Report
	var inputs []*observed.Process
	for _, a := range analyses {
		reports = append(reports, a.Report)
		for p := range a.All() {
			inputs = append(inputs, p.Observed)
		}
	}
	merged := &Analysis{Merge(reports...), make(map[record.ProcessID]*observed.Process)}
	for i, p := range merged.Processes {
		merged.inputs[p.ID] = inputs[i]
	}
	return merged
}
