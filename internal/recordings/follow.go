package recordings

import (
	"context"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
)

// Analysis is [Set.Report] that uses no digests, and keeps all steps in memory. It is not for a set that is Large.
func (s *Set) Analysis(rules Rules) (*diagnose.Analysis, error) {
	// One worker takes the files in order.
	var analyses []*diagnose.Analysis
	err := s.each(1, func(f *file) error {
		recording, rules, err := f.read(rules)
		if err == nil {
			analyses = append(analyses, analysis.AnalyzeSteps(recording, rules, s.Steps))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	merged := s.onlyJob(diagnose.MergeAnalyses(analyses...))
	merged.Notes = append(merged.Notes, s.notes()...)
	return merged, nil
}

// End returns the latest time in the recordings, and whether any may yet grow.
func (s *Set) End() (end time.Time, growing bool) {
	for _, f := range s.files {
		if growing = growing || f.Job.End.IsZero(); f.end().After(end) {
			end = f.end()
		}
	}
	return end, growing
}

// Follow opens the paths anew until ctx ends, and calls changed if they hold anything new,
// or cannot be read. It keeps to a quarter of a core, changed included.
func (s *Set) Follow(ctx context.Context, paths []string, changed func(*Set, error)) {
	const leastRest = time.Second
	same := func(a, b *file) bool {
		return a.path == b.path && a.size == b.size && a.end().Equal(b.end()) && a.Job.End.Equal(b.Job.End)
	}
	for rest := leastRest; ; {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rest):
		}
		start := time.Now()
		next, err := Open(paths, s.job)
		if err != nil {
			changed(nil, err)
			s = &Set{job: s.job, Steps: s.Steps}
		} else if !slices.EqualFunc(s.files, next.files, same) {
			next.Steps = s.Steps
			changed(next, nil)
			s = next
		}
		rest = max(leastRest, 3*time.Since(start))
	}
}
