package diagnose

import (
	"cmp"
	"slices"
	"time"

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

// A Process is a traced process, and what was inferred of it.
type Process struct {
	record.Process
	Host     string
	Timeline *phase.Timeline
	// Judged is set once enough steps were seen for "no leak" to mean something.
	Judged bool
}

// Analyze diagnoses a recording.
func Analyze(recording *record.Recording, rules *phase.Rules) *Report {
	report := &Report{Job: recording.Job}
	for _, history := range recording.Processes {
		timeline := phase.Build(rules, history)
		report.Add(history.Process, timeline, Leaks(&history.Process, timeline))
	}
	return report
}

// Add adds a process and its findings to a report, unless it only passed by on
// the way to another program.
func (r *Report) Add(process record.Process, timeline *phase.Timeline, findings []Finding) {
	hadSteps := !timeline.Windows && timeline.Count > 0
	idle := len(timeline.Layers()) == 0 && !process.Late
	if len(findings) == 0 && !hadSteps && (process.Ending == record.Replaced || idle) {
		return
	}
	r.Processes = append(r.Processes, Process{process, r.Job.Host, timeline, judged(&process, timeline)})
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

// Minor reports whether a process looks like a helper of the job: one with no
// loop, that holds a few mappings at most.
func (p *Process) Minor() bool {
	const few = 64 << 20
	return p.Timeline.Windows && !slices.ContainsFunc(p.Timeline.Layers(), func(u record.Usage) bool {
		return u.Pool.Layer != record.Mmap && u.Peak > 0 || u.Peak > few
	})
}

// tooYoung reports whether what looks like the loop of a running process may
// yet turn out to be part of its start-up.
func tooYoung(process *record.Process, timeline *phase.Timeline) bool {
	return process.Ending == "" && timeline.Guessed && timeline.Duration < 2*time.Second
}

func judged(process *record.Process, timeline *phase.Timeline) bool {
	needed := 1 + minRises
	if timeline.Windows {
		needed = 2 + minWindowRises
	}
	return timeline.Count >= needed && !tooYoung(process, timeline)
}
