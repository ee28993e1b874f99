package diagnose

import (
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
	// Notes say what the report as a whole leaves out.
	Notes []string
	// Elsewhere counts the problems of these processes that a filter has left out.
	Elsewhere int

	// ledgers and files are those of the processes that are condensed.
	ledgers []SharedLedger
	files   []SharedFile
	// withoutFiles is set if a filter leaves out shared memory.
	withoutFiles bool
}

// Analyze diagnoses a recording.
func Analyze(recording *record.Recording, rules *phase.Rules) *Report {
	report := &Report{Job: recording.Job}
	for _, history := range recording.Processes {
		p := newProcess(history, rules)
		findings := p.Findings()
		report.Add(*p, findings)
	}
	report.Conclude()
	return report
}

// Add adds a process and its findings to a report, unless it only passed by on
// the way to another program. [Report.Conclude] should follow the last.
func (r *Report) Add(p Process, findings []Finding) {
	hadSteps := !p.Timeline.Windows && p.Timeline.Count > 0
	if p.Ending == record.Replaced && len(findings) == 0 && !hadSteps && p.SharedFiles == nil {
		return
	}
	p.Host, p.Recording, p.Judged = r.Job.Host, r.Job.ID, p.judged()
	notes, doubts := p.heapRemarks(findings)
	gapNotes, gapDoubts := p.gapRemarks()
	p.Doubts, p.Overhead = slices.Concat(p.Timeline.Notes, doubts, gapDoubts), p.overhead(r.Job.MaxOverhead)
	p.Notes = slices.Concat(p.Notes, notes, gapNotes, p.Doubts)
	r.Processes = append(r.Processes, p)
	r.addFindings(findings...)
}

// Merge returns one report on the processes of several. It gives them new IDs.
func Merge(reports ...*Report) *Report {
	merged := &Report{Job: reports[0].Job}
	var findings []Finding
	for _, r := range reports {
		ids := make(map[record.ProcessID]record.ProcessID)
		for i, p := range r.Processes {
			ids[p.ID] = record.ProcessID(len(merged.Processes) + i + 1)
		}
		for _, p := range r.Processes {
			p.ID, p.Parent = ids[p.ID], ids[p.Parent]
			merged.Processes = append(merged.Processes, p)
		}
		for _, f := range r.Findings {
			f.Process = ids[f.Process]
			findings = append(findings, f)
		}
		merged.Notes = append(merged.Notes, r.Notes...)
		merged.ledgers, merged.files = append(merged.ledgers, r.ledgers...), append(merged.files, r.files...)
	}
	merged.addFindings(findings...)
	merged.reconcile()
	return merged
}

// Only returns the report on some of the processes.
func (r *Report) Only(wanted func(*Process) bool) *Report {
	part := &Report{Job: r.Job, Notes: r.Notes, withoutFiles: r.withoutFiles}
	ids, hosts := make(map[record.ProcessID]bool), make(map[string]bool)
	for _, p := range r.Processes {
		if wanted(&p) {
			part.Processes, ids[p.ID], hosts[p.Host] = append(part.Processes, p), true, true
		}
	}
	part.Findings = slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return !ids[f.Process] })
	part.ledgers = slices.DeleteFunc(slices.Clone(r.ledgers), func(l SharedLedger) bool { return !hosts[l.Host] })
	part.files = slices.DeleteFunc(slices.Clone(r.files), func(f SharedFile) bool { return !hosts[f.Host] })
	return part
}

func (r *Report) addFindings(findings ...Finding) {
	if len(findings) == 0 {
		return
	}
	r.Findings = append(r.Findings, findings...)
	slices.SortStableFunc(r.Findings, compareFindings)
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
