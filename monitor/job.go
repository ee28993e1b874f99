package monitor

import (
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/changes"
	"github.com/memphase/memphase/monitor/internal/console"
	"github.com/memphase/memphase/monitor/internal/sink"
	"github.com/memphase/memphase/record"
)

// A job is the processes that share a recording.
type job struct {
	description record.Job
	output      *sink.Job
	newProcess  func(record.Process) *process

	processes []*process
	byID      map[record.ProcessID]*process
	// joined is set once the job has had any process.
	joined   bool
	findings changes.Announcer
}

func (j *job) ended() bool {
	return !slices.ContainsFunc(j.processes, func(p *process) bool { return p.Ending == "" })
}

// add is the router of a job that every process belongs to.
func (j *job) add(updates []record.Update) {
	for _, update := range updates {
		p := j.byID[update.Process.ID]
		if p == nil {
			p = j.newProcess(update.Process)
			j.join(p)
		}
		p.add(&update)
		j.output.Recorder.Add(update)
	}
}

func (j *job) join(p *process) {
	j.processes, j.byID[p.ID], j.joined = append(j.processes, p), p, true
	p.section = nil
}

// greet says what an attach has found.
func (j *job) greet(out console.Console) {
	if len(j.processes) == 0 {
		return
	}
	first := j.processes[0]
	for _, note := range first.Notes {
		out.Say("pid %d: %s", first.PID, note)
	}
	others := ""
	if n := len(j.processes) - 1; n > 0 {
		others = " and " + english.Plural(n, "other process", "other processes")
	}
	out.Say("tracing pid %d (%s)%s into %s; Ctrl-C stops, and leaves the job running", first.PID, first.Name, others, j.output.Recorder.Path())
}

func (j *job) analyze() *diagnose.Analysis {
	builder := analysis.NewBuilder(j.description)
	for _, p := range j.processes {
		if p.section == nil {
			p.section = builder.NewSection(&p.Process, p.diagnosis)
		}
		builder.AddSection(p.section)
	}
	return builder.Finish()
}

// update diagnoses the job, and says what has changed since the last call.
func (j *job) update() sink.Update {
	a := j.analyze()
	return sink.Update{Job: j.output, Analysis: a, Changes: j.findings.Update(a.Report)}
}

// forgetEnded keeps, of the processes that are long gone, the latest that the
// summary would show. A loader can start new workers in every epoch, for weeks.
func (j *job) forgetEnded(report *diagnose.Report, now time.Time) {
	const mostWithProblems, mostOthers = 256, 32
	notable, tools := make(map[record.ProcessID]bool), report.Tools()
	for i := range report.Processes {
		p := &report.Processes[i]
		notable[p.ID] = p.Ending != "" && !p.Minor() && (!tools[p] || report.HasFindings(p))
	}
	var kept []*process
	var withProblems, others int
	for _, p := range slices.Backward(j.processes) {
		keep := true
		if p.longGone(now) {
			if j.byID[p.ID] != nil {
				delete(j.byID, p.ID)
				p.Timeline.Compact()
				p.section = nil
			}
			switch {
			case slices.ContainsFunc(report.Findings, func(f diagnose.Finding) bool { return f.Process == p.ID && f.Severity == diagnose.Problem }):
				withProblems++
				keep = withProblems <= mostWithProblems
			case notable[p.ID]:
				others++
				keep = others <= mostOthers
			default:
				keep = false
			}
		}
		if keep {
			kept = append(kept, p)
		}
	}
	slices.Reverse(kept)
	j.processes = kept
}

// finish ends the job in every output. It waits for the disk and for back ends.
func (j *job) finish(sinks sink.Set) error {
	// The earlier processes of a resumed recording count, or it would be discarded if none came now.
	j.output.Empty = !j.joined && !j.output.Resumed
	return sinks.Finish(j.output, j.analyze())
}
