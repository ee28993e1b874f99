package sink

import (
	"bytes"
	"fmt"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/changes"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/monitor/internal/console"
)

// A terminalSink announces each change of a finding in a line, and prints a job's summary at its end.
type terminalSink struct {
	nop
	console console.Console
	style   text.Style
	// headlines has, by the ID of its changes, the words in which each standing finding was announced.
	headlines perJob[map[int]string]
}

func (s *terminalSink) Start(job *Job) { s.headlines.set(job, make(map[int]string)) }

func (s *terminalSink) Publish(updates []Update) {
	for _, u := range updates {
		headlines := s.headlines.get(u.Job)
		for _, change := range u.Changes {
			switch f := change.Finding; change.Kind {
			case changes.Raised, changes.Revised:
				p := u.Analysis.Process(f)
				headlines[change.ID] = text.Headline(f, p)
				s.console.Say("%s%s", prefixOf(change, u.Analysis.Of(p)), headlines[change.ID])
			case changes.HolderNamed:
				s.console.Say("%s", text.HolderLine(f, u.Analysis.Process(f)))
			case changes.Withdrawn:
				s.console.Say("withdrawn, on more evidence: %s", headlines[change.ID])
				delete(headlines, change.ID)
			}
		}
	}
}

// prefixOf names the step under way, or the step of a failure, and says what sort of announcement follows.
func prefixOf(change changes.Change, p diagnose.AnalyzedProcess) string {
	f := change.Finding
	unit, step := "step", p.Timeline.Count+1
	if p.Timeline.NoLoop {
		unit = "window"
	}
	if !f.Failure.IsZero() {
		step = p.Observed.Timeline.StepAt(f.Failure)
	}
	prefix := fmt.Sprintf("%s %d: ", unit, p.StepNumber(step))
	if p.Timeline.Cells {
		// The number of the cell under way is not known until it is complete.
		prefix = ""
	}
	if change.Kind == changes.Revised {
		prefix += "revised: "
	}
	if f.Severity == diagnose.Note {
		prefix += "note: "
	}
	return prefix
}

func (s *terminalSink) Finish(job *Job, last *diagnose.Analysis) func() error {
	s.headlines.delete(job)
	if job.Empty {
		return nil
	}
	report := last.Report
	// One write, as the node finishes jobs side by side.
	out := bytes.NewBufferString("\n")
	_ = s.style.WriteSummary(out, report)
	// On a terminal, the worst finding may have scrolled away by now.
	if s.style.Columns > 0 && report.HasProblem() {
		f := &report.Findings[0]
		fmt.Fprintf(out, "\nmemphase: in short: %s", text.Headline(f, report.Process(f)))
	}
	fmt.Fprintln(s.console.Out, out)
	return nil
}
