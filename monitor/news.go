package monitor

import (
	"fmt"
	"maps"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/text"
)

// news holds, by subject, what the user has heard of a job's findings.
type news map[string]*story

type story struct {
	headline string
	kind     diagnose.Kind
	severity diagnose.Severity
	held     bool
}

// maxStories is where notes are no longer told. They stay known when they go, so that none is told twice.
const maxStories = 4096

// announce tells of each finding once, and again only if it is revised or withdrawn.
// A buffer that is filling looks like a leak until it is full.
func (n news) announce(report *diagnose.Report, out console) {
	standing := make(map[string]bool)
	for _, f := range report.Findings {
		subjects, p := f.Subjects(), report.Process(&f)
		var told *story
		for _, subject := range slices.Backward(subjects) {
			if standing[subject] = true; n[subject] != nil {
				told = n[subject]
			}
		}
		// The summary follows when the last process ends, but a failure should not wait for that.
		late := p.Ending != "" && f.Failure.IsZero() && f.Kind != diagnose.RemovedByOther
		if late || f.Confidence == diagnose.Low || told == nil && f.Severity == diagnose.Note && len(n) >= maxStories {
			continue
		}

		if told == nil || told.kind != f.Kind || told.severity != f.Severity {
			prefix := stepOf(&f, p)
			if told != nil {
				prefix += "revised: "
			} else {
				told = new(story)
			}
			if f.Severity == diagnose.Note {
				prefix += "note: "
			}
			told.headline, told.kind, told.severity = text.Headline(&f, p), f.Kind, f.Severity
			out.say("%s%s", prefix, told.headline)
		}
		// Its fastest line can change.
		if n[subjects[0]] = told; !told.held && f.HolderNamed() && f.Severity == diagnose.Problem {
			told.held = true
			out.say("%s", text.HolderLine(&f))
		}
	}

	alive := make(map[*story]bool)
	for subject, told := range n {
		alive[told] = alive[told] || standing[subject] || told.severity == diagnose.Note
	}
	for _, subject := range slices.Sorted(maps.Keys(n)) {
		if told := n[subject]; !alive[told] {
			if delete(n, subject); told.headline != "" {
				out.say("withdrawn, on more evidence: %s", told.headline)
				told.headline = ""
			}
		}
	}
}

// stepOf names the step under way, or that of a failure.
func stepOf(f *diagnose.Finding, p *diagnose.Process) string {
	unit, step := "step", p.Timeline.Count+1
	if p.Timeline.Windows {
		unit = "window"
	}
	if !f.Failure.IsZero() {
		step = p.Timeline.StepAt(f.Failure)
	}
	return fmt.Sprintf("%s %d: ", unit, p.StepNumber(step))
}
