package recordings

import (
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/chart"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
)

// Charts returns the chart data of some processes of the set's report, by their IDs in it. It reads
// only their recordings, one at a time. A process that has been trimmed away has none.
func (s *Set) Charts(rules Rules, report *diagnose.Report, wanted []*diagnose.Process, size chart.Size) (map[record.ProcessID]*chart.Data, error) {
	charts := make(map[record.ProcessID]*chart.Data)
	err := s.each(1, func(f *file) error {
		here := slices.DeleteFunc(slices.Clone(wanted), func(p *diagnose.Process) bool { return p.Recording != f.Job.ID })
		if len(here) == 0 {
			return nil
		}
		recording, rules, err := f.read(rules)
		if err != nil {
			return err
		}
		whole := analysis.AnalyzeSteps(recording, rules, s.Steps)
		for _, known := range here {
			i := slices.IndexFunc(whole.Processes, func(p diagnose.Process) bool { return p.PID == known.PID && p.Start.Equal(known.Start) })
			if i < 0 {
				continue
			}
			subject := chart.Subject{Analysis: whole, Process: whole.Of(&whole.Processes[i]), Filter: s.Filter}
			subject.Findings = slices.DeleteFunc(slices.Clone(report.Findings), func(f diagnose.Finding) bool { return f.Process != known.ID })
			// A digest has counted the steps that the recording has given up.
			if t := known.Timeline; !subject.Process.TrimmedBefore.IsZero() && t.Count > 0 {
				subject.Skipped = max(0, t.Count-subject.Process.Observed.Timeline.StepAt(time.Unix(0, t.EndOf(t.Count).End)))
			}
			charts[known.ID] = subject.Build(size)
		}
		return nil
	})
	return charts, err
}

// PredatesMaps reports whether the recording of a process of the set's report is known to be of a format that has no maps of GPUs.
func (s *Set) PredatesMaps(p *diagnose.Process) bool {
	return slices.ContainsFunc(s.files, func(f *file) bool {
		if f.Job.ID != p.Recording {
			return false
		}
		old, err := recfile.PredatesMaps(f.path)
		return err == nil && old
	})
}
