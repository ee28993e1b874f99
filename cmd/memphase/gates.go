package main

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/diagnose/diff"
	"github.com/memphase/memphase/record"
)

// A gate is a flag that makes a command exit with exitProblem. None passes in silence over what it has not seen.

// judge is the verdict of --fail-on-leak and --fail-on-peak.
func (f *reportFlags) judge(report *diagnose.Report, skipped []error) error {
	if f.peakLimit > 0 && exceedsPeak(report, f.peakLimit) || f.failOnLeak && report.HasProblem() {
		return exitError{status: exitProblem}
	}
	gate, fault, doubts := "--fail-on-peak", "a higher peak", slices.Clone(report.Notes)
	if f.failOnLeak {
		gate, fault, doubts = "--fail-on-leak", "a leak", append(doubts, doubtsOfGrowth(report)...)
	}
	whole := true
	for _, g := range cluster.New(report).Groups {
		if g.Missing != nil && f.filter.Ranks == nil && f.filter.PIDs == nil {
			whole, doubts = false, append(doubts, fmt.Sprintf("it has not seen %v, of %d", g.Missing, g.WorldSize))
		}
	}
	// If all of the job is here, the files that the user may not read are other people's.
	if slices.ContainsFunc(skipped, func(err error) bool { return f.job == "" || !whole || !errors.Is(err, fs.ErrPermission) }) {
		return fmt.Errorf("%s cannot pass, as %s may be in what was passed over: name the files to judge, or if those are other people's, your --job", gate, fault)
	}
	for _, doubt := range doubts {
		complain(errors.New(gate + " passes, but " + doubt))
	}
	return nil
}

func doubtsOfGrowth(report *diagnose.Report) (doubts []string) {
	if !slices.ContainsFunc(report.Processes, func(p diagnose.Process) bool { return p.Judged }) {
		doubts = append(doubts, "no process had enough steps to be judged")
	}
	if slices.ContainsFunc(report.Processes, func(p diagnose.Process) bool { return p.RisesSteadily() }) {
		doubts = append(doubts, "memory was still rising, by too little to tell a leak from a warm-up")
	}
	for _, spot := range report.Unseen() {
		doubts = append(doubts, spot.Explain())
	}
	return doubts
}

// exceedsPeak reports whether the highest peak is above a limit, and then says so. A request that a GPU has refused counts.
func exceedsPeak(report *diagnose.Report, limit int64) bool {
	for _, f := range report.Findings {
		if m := f.Postmortem; m != nil && f.Severity == diagnose.Problem && m.Roles != nil && m.Needed() > limit {
			complain(fmt.Errorf("--fail-on-peak: pid %d ran out of memory as it asked for %s in all, which is over %s", f.PID, size(m.Needed()), size(limit)))
			return true
		}
	}
	p, peak := report.HighestPeak()
	if peak.Peak <= limit {
		return false
	}
	complain(fmt.Errorf("--fail-on-peak: %s of pid %d reached %s, which is over %s", nameOf(peak.Pool), p.PID, size(peak.Peak), size(limit)))
	return true
}

// judgeDiff is the verdict of --fail-if-worse, which allows peaks to rise by some share.
func judgeDiff(d *diff.Diff, allowed float64) error {
	if !slices.ContainsFunc(d.Groups, func(g *diff.Group) bool { return g.Matched != nil }) {
		return errors.New("--fail-if-worse cannot pass, as no process of B is like one of A: compare two runs of the same job")
	}
	switch {
	case slices.ContainsFunc(d.Changes, func(c diff.Change) bool { return c.Status == diff.New && c.Severity == diagnose.Problem }):
		complain(errors.New("--fail-if-worse: B has a problem that A lacks"))
	case slices.ContainsFunc(d.Changes, func(c diff.Change) bool { return c.Speedup() > 1+allowed }):
		complain(fmt.Errorf("--fail-if-worse: a leak of both runs is faster in B, by over %g%%", 100*allowed))
	case len(d.PeakRises) > 0 && d.PeakRises[0].Share() > allowed:
		r := d.PeakRises[0]
		complain(fmt.Errorf("--fail-if-worse: the peak of %s in pid %d rose from %s to %s, by over %g%%", nameOf(r.Pool), r.Process.PID, size(r.A), size(r.B), 100*allowed))
	default:
		return nil
	}
	return exitError{status: exitProblem}
}

// parseAllowedRise returns the share that --fail-if-worse stands for.
func parseAllowedRise(text string) (float64, error) {
	number, marked := strings.CutSuffix(strings.TrimSpace(text), "%")
	percent, err := strconv.ParseFloat(number, 64)
	// A bare 0.1 may be meant as a tenth.
	if err != nil || !(percent >= 0 && percent < 1e9) || percent > 0 && percent < 1 && !marked {
		return 0, misuse("--fail-if-worse %q is not a percentage of 0 or more: write it as in 10%%", text)
	}
	return percent / 100, nil
}

func nameOf(pool record.Pool) string {
	switch {
	case pool.View == record.ResidentAnon:
		return "the resident memory"
	case pool.Device != record.NoDevice:
		return fmt.Sprintf("%s on GPU %d", pool.Name(), pool.Device)
	}
	return pool.Name()
}

func size(bytes int64) string { return humanize.IBytesN(uint64(max(bytes, 0)), 3) }
