package diagnose

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A Report is what the exporters show.
type Report struct {
	Job       record.Job
	Processes []Process
	// Findings come worst first.
	Findings []Finding
}

// Analyze diagnoses a recording.
func Analyze(recording *record.Recording, rules *phase.Rules) *Report {
	report := &Report{Job: recording.Job}
	for _, history := range recording.Processes {
		p := &Process{Process: history.Process, Timeline: phase.Build(rules, history)}
		p.Readings.Add(history.Readings...)
		p.AddSharedFiles(history.SharedFiles...)
		report.Add(*p, p.Leaks())
	}
	return report
}

// Add adds a process and its findings to a report, unless it only passed by on
// the way to another program.
func (r *Report) Add(p Process, findings []Finding) {
	hadSteps := !p.Timeline.Windows && p.Timeline.Count > 0
	if p.Ending == record.Replaced && len(findings) == 0 && !hadSteps && p.SharedFiles == nil {
		return
	}
	p.Host, p.Judged = r.Job.Host, p.judged()
	notes, doubts := p.heapRemarks(findings)
	p.Doubts = slices.Concat(p.Timeline.Notes, doubts)
	p.Notes = slices.Concat(p.Notes, notes, p.Doubts)
	r.Processes = append(r.Processes, p)
	r.addFindings(findings...)
}

// Merge returns one report on the processes of several.
func Merge(reports ...*Report) *Report {
	merged := &Report{Job: reports[0].Job}
	var highest record.ProcessID
	for _, r := range reports {
		offset := highest
		for _, p := range r.Processes {
			if p.ID += offset; p.Parent != 0 {
				p.Parent += offset
			}
			merged.Processes, highest = append(merged.Processes, p), max(highest, p.ID)
		}
		for _, f := range r.Findings {
			f.Process += offset
			merged.addFindings(f)
		}
	}
	return merged
}

func (r *Report) addFindings(findings ...Finding) {
	if len(findings) == 0 {
		return
	}
	r.Findings = append(r.Findings, findings...)
	slices.SortStableFunc(r.Findings, func(a, b Finding) int { return cmp.Compare(b.BytesPerStep, a.BytesPerStep) })
}

// Process returns the process that a finding is about.
func (r *Report) Process(f *Finding) *Process {
	return &r.Processes[slices.IndexFunc(r.Processes, func(p Process) bool { return p.ID == f.Process })]
}

// HasFindings reports whether any finding is about a process.
func (r *Report) HasFindings(p *Process) bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Process == p.ID })
}

// HasProblem reports whether any finding needs action.
func (r *Report) HasProblem() bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Severity == Problem })
}
