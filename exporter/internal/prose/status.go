package prose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/record"
)

// Status says in one line how the tracing of some jobs stands, the most telling first.
func Status(jobs []*diagnose.Analysis) string {
	var reports []*diagnose.Report
	var lead *diagnose.Process
	running, paused := 0, false
	for _, job := range jobs {
		r := job.Report
		reports = append(reports, r)
		for _, p := range Major(r) {
			if lead == nil && p.Ending == "" {
				lead, paused = p, job.Of(p).Observed.Paused()
			}
		}
		for i := range r.Processes {
			if r.Processes[i].Ending == "" {
				running++
			}
		}
	}
	if lead == nil {
		return "waiting for a job"
	}
	verdict, _ := Standing(reports)
	parts := []string{verdict, fmt.Sprintf("%s %d of pid %d", StepUnit(lead), lead.StepNumber(lead.Timeline.Count+1), lead.PID)}
	if paused {
		parts = append(parts, "tensors paused")
	}
	gpu, resident := Totals(lead)
	if gpu > 0 {
		parts = append(parts, Size(gpu)+" on GPU")
	}
	if resident > 0 {
		parts = append(parts, Size(resident)+" resident")
	}
	if running > 1 {
		parts = append(parts, english.Plural(running, "process", "processes"))
	}
	return printable.String(strings.Join(parts, ", "))
}

// Standing gives the verdict so far in a few words.
func Standing(reports []*diagnose.Report) (string, Tone) {
	problems, elsewhere, judged, rising := 0, 0, false, false
	for _, r := range reports {
		for _, f := range r.Findings {
			if f.Severity == diagnose.Problem {
				problems++
			}
		}
		elsewhere += r.Elsewhere
		judged = judged || slices.ContainsFunc(r.Processes, func(p diagnose.Process) bool { return p.Judged })
		rising = rising || slices.ContainsFunc(r.Processes, func(p diagnose.Process) bool { return p.RisesSteadily() })
	}
	switch {
	case problems > 0:
		return english.Plural(problems, "problem", ""), Bad
	case elsewhere > 0:
		return english.Plural(elsewhere, "problem", "") + " elsewhere", Caution
	case judged && !rising && slices.ContainsFunc(reports, func(r *diagnose.Report) bool { return r.Unseen() != nil }):
		return "no leak in the part that is seen", Caution
	case judged && !rising:
		return "no leak so far", Good
	default:
		return "too early to tell", Caution
	}
}

// Totals returns what a process held after its last step.
func Totals(p *diagnose.Process) (gpu, resident int64) {
	for _, l := range p.Layers {
		if l.Pool.Layer.IsOnDevice() {
			gpu += l.Live
		}
	}
	for _, u := range p.Resident {
		resident += u.Live
	}
	for _, l := range p.Ledgers {
		if l.Scope == record.HostScope && resident == 0 {
			resident = l.Total.Bytes
		}
	}
	return gpu, resident
}
