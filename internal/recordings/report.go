package recordings

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/digest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile"
)

const (
	// large is where a wait for the analysis begins to be felt.
	large = 16 << 20
	// atOnce bounds the size of the files in memory, where they take up to eight times as much.
	atOnce = 96 << 20
	// maxBehind is beyond the pause between two digests. An older one has been given up.
	maxBehind = 5 * time.Minute
)

// Rules returns those to read a recording by.
type Rules func(*record.Job) (*phase.Rules, error)

// Report returns a report on all the recordings, to which the Filter is yet to be applied. Unless they are to be
// analysed anew, it takes the word of their digests where that has an advantage.
func (s *Set) Report(rules Rules, anew bool) (*diagnose.Report, error) {
	var mu sync.Mutex
	reports, behind := make(map[*file]*diagnose.Report), make(map[*file]time.Duration)
	var largest int64
	for _, f := range s.files {
		if !anew && !s.Steps.Limited && (s.Large || f.trimmed()) {
			if report, lag := f.digest(); report != nil && lag <= maxBehind {
				reports[f], behind[f] = report, lag
				continue
			}
		}
		largest = max(largest, f.size)
	}

	err := s.each(int(atOnce/max(largest, 1)), func(f *file) error {
		if _, digested := behind[f]; digested {
			return nil
		}
		recording, rules, err := f.read(rules)
		if err != nil {
			return err
		}
		var report *diagnose.Report
		if s.Steps.Limited {
			report = analysis.AnalyzeSteps(recording, rules, s.Steps).Report
		} else {
			report = analysis.Consume(recording, rules)
		}
		mu.Lock()
		defer mu.Unlock()
		reports[f] = report
		return nil
	})
	if err != nil {
		return nil, err
	}
	merged := s.merge(reports)
	merged.Notes = append(merged.Notes, lateness(behind)...)
	return merged, nil
}

// Visit is Report with no digests, and shows visit each recording's analysis in turn.
func (s *Set) Visit(rules Rules, visit func(path string, part *diagnose.Analysis, sent []record.Sent)) (*diagnose.Report, error) {
	reports := make(map[*file]*diagnose.Report)
	err := s.each(1, func(f *file) error {
		recording, rules, err := f.read(rules)
		if err != nil {
			return err
		}
		part := s.onlyJob(analysis.AnalyzeSteps(recording, rules, s.Steps))
		visit(f.path, part.Narrow(&s.Filter), recording.Sent)
		reports[f] = part.Report
		return nil
	})
	if err != nil {
		return nil, err
	}
	return s.merge(reports), nil
}

// trimmed reports whether the file has given up steps, which only its digest still knows of.
func (f *file) trimmed() bool {
	return slices.ContainsFunc(f.Processes, func(p record.Process) bool { return !p.TrimmedBefore.IsZero() })
}

// digest returns nil if the file has none that can be used.
func (f *file) digest() (report *diagnose.Report, behind time.Duration) {
	data, err := recfile.ReadDigest(f.path)
	if err == nil {
		report, err = digest.Decode(f.Job, data)
	}
	if err != nil {
		return nil, 0
	}
	return report, digest.Behind(report, f.Processes)
}

func (f *file) read(rules Rules) (*record.Recording, *phase.Rules, error) {
	r, err := rules(&f.Job)
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", f.path, err)
	}
	recording, err := recfile.Read(f.path)
	return recording, r, err
}

// isOfJob reports whether a process is of the job that the user has asked for. A launcher may have no job.
func (s *Set) isOfJob(p *diagnose.Process) bool {
	return p.Identity.Job == "" || inJob(&p.Process, s.job)
}

// onlyJob leaves out the other jobs.
func (s *Set) onlyJob(a *diagnose.Analysis) *diagnose.Analysis {
	if s.job == "" {
		return a
	}
	return a.Only(s.isOfJob)
}

func (s *Set) merge(reports map[*file]*diagnose.Report) *diagnose.Report {
	var ordered []*diagnose.Report
	for _, f := range s.files {
		ordered = append(ordered, reports[f])
	}
	merged := diagnose.Merge(ordered...)
	if s.job != "" {
		merged = merged.Only(s.isOfJob)
	}
	merged.Notes = append(merged.Notes, s.notes()...)
	return merged
}

// notes say what a report on the set leaves out.
func (s *Set) notes() (notes []string) {
	if n := len(s.Skipped); n > 0 {
		notes = append(notes, english.Plural(n, "file or folder", "files or folders")+" could not be read")
	}
	return append(notes, s.unclosed()...)
}

func (s *Set) unclosed() []string {
	var ends []time.Time
	for _, f := range s.files {
		if f.Job.End.IsZero() && len(f.Processes) > 0 {
			ends = append(ends, f.end())
		}
	}
	if ends == nil {
		return nil
	}
	return []string{fmt.Sprintf("%s not closed: memphase is still at work, was killed, or had no room on the disk; what came after %s may be missing",
		english.Plural(len(ends), "recording is", "recordings are"), slices.MinFunc(ends, time.Time.Compare).Format("2006-01-02 15:04:05 MST"))}
}

func lateness(behind map[*file]time.Duration) []string {
	var late []time.Duration
	for _, d := range behind {
		if d > 0 {
			late = append(late, d)
		}
	}
	if late == nil {
		return nil
	}
	return []string{fmt.Sprintf("this leaves out up to the last %v of %s, whose stored diagnosis is behind; --full reads all, slowly",
		max(slices.Max(late).Round(time.Second), time.Second), english.Plural(len(late), "recording", ""))}
}

// each works on up to so many files at once, and drops those that fail. That is an
// error if the user named one of them, or none is left.
func (s *Set) each(workers int, work func(*file) error) error {
	errs := make([]error, len(s.files))
	slots := make(chan struct{}, max(1, min(workers, runtime.GOMAXPROCS(0))))
	var wg sync.WaitGroup
	for i, f := range s.files {
		if slots <- struct{}{}; s.Progress != nil {
			s.Progress(i, len(s.files), f.path)
		}
		wg.Go(func() {
			errs[i] = work(f)
			<-slots
		})
	}
	wg.Wait()

	var kept []*file
	for i, f := range s.files {
		switch {
		case errs[i] == nil:
			kept = append(kept, f)
		case f.named:
			return errs[i]
		default:
			s.Skipped = append(s.Skipped, errs[i])
		}
	}
	if s.files = kept; kept == nil {
		return errors.Join(append(s.Warnings(), errors.New("no recording could be read"))...)
	}
	return nil
}
