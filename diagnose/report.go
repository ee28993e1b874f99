// Package diagnose defines the report: the conclusions about a job, as plain data.
//
// A report is the same whether diagnose/analysis made it from the live loop or from a recording, or
// diagnose/digest read it back. It holds figures and no sentences: the exporters word them. This
// package also has what can be done to finished reports, which is to merge and to narrow them.
//
// A report has no single steps. A view that shows them takes an [Analysis].
package diagnose

import (
	"slices"

	"github.com/memphase/memphase/record"
)

// A Report is what the exporters show.
type Report struct {
	Job       record.Job
	Processes []Process
	// Findings come worst first.
	Findings []Finding
	// Ledgers are the ones that processes share: each GPU's, then each cgroup's.
	Ledgers []SharedLedger
	// SharedFiles are the files that lasted or were anomalous: the anomalous first, then by size.
	SharedFiles []SharedFile

	// Notes say what the report as a whole leaves out. They come from whoever read the recordings.
	Notes []string
	// Elsewhere counts the problems of these processes that a filter has left out.
	Elsewhere int
}

// Merge returns one report on the processes of several. It keeps their order, and gives them new IDs.
func Merge(reports ...*Report) *Report {
	merged := &Report{Job: reports[0].Job}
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
			merged.Findings = append(merged.Findings, f)
		}
		merged.Notes = append(merged.Notes, r.Notes...)
		merged.Ledgers = append(merged.Ledgers, r.Ledgers...)
		merged.SharedFiles = append(merged.SharedFiles, r.SharedFiles...)
	}
	merged.Ledgers, merged.SharedFiles = MergeLedgers(merged.Ledgers), MergeSharedFiles(merged.SharedFiles)
	merged.Reconcile()
	return merged
}

// Only returns the report on some of the processes.
func (r *Report) Only(wanted func(*Process) bool) *Report {
	part := &Report{Job: r.Job, Notes: r.Notes}
	ids, hosts := make(map[record.ProcessID]bool), make(map[string]bool)
	for _, p := range r.Processes {
		if wanted(&p) {
			part.Processes = append(part.Processes, p)
			ids[p.ID], hosts[p.Host] = true, true
		}
	}
	part.Findings = slices.DeleteFunc(slices.Clone(r.Findings), func(f Finding) bool { return !ids[f.Process] })
	part.Ledgers = slices.DeleteFunc(slices.Clone(r.Ledgers), func(l SharedLedger) bool { return !hosts[l.Host] })
	part.SharedFiles = slices.DeleteFunc(slices.Clone(r.SharedFiles), func(f SharedFile) bool { return !hosts[f.Host] })
	return part
}

// Process returns the process that a finding is about.
func (r *Report) Process(f *Finding) *Process {
	return &r.Processes[slices.IndexFunc(r.Processes, func(p Process) bool { return p.ID == f.Process })]
}

// HasFindings reports whether any finding is about a process.
func (r *Report) HasFindings(p *Process) bool {
	return slices.ContainsFunc(r.Findings, func(f Finding) bool { return f.Process == p.ID })
}

// HighestPeak returns the highest peak of any process's tensors on a GPU, or if there are none, of any process's resident memory.
func (r *Report) HighestPeak() (process *Process, peak record.Usage) {
	consider := func(p *Process, u record.Usage) {
		if u.Peak > peak.Peak {
			process, peak = p, u
		}
	}
	for i, p := range r.Processes {
		for _, l := range p.Layers {
			if l.Pool.Layer == record.CUDATensor {
				consider(&r.Processes[i], l.Usage)
			}
		}
	}
	if process == nil {
		for i, p := range r.Processes {
			consider(&r.Processes[i], p.ResidentPeak())
		}
	}
	return process, peak
}

// Unseen returns the blind spots of all processes, each once.
func (r *Report) Unseen() (spots []record.Blindspot) {
	for i := range r.Processes {
		spots = append(spots, r.Processes[i].Unseen...)
	}
	slices.Sort(spots)
	return slices.Compact(spots)
}

// HasProblem reports whether any finding needs action.
func (r *Report) HasProblem() bool { return r.problems() > 0 }

func (r *Report) problems() (n int) {
	for i := range r.Findings {
		if r.Findings[i].Severity == Problem {
			n++
		}
	}
	return n
}
