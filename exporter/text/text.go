// Package text writes a report for people to read in a terminal.
package text

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/record"
)

// How much a summary shows.
const (
	summaryFindings  = 3
	summaryProcesses = 2
	summaryFrames    = 6
)

// How many findings a report on many ranks shows in full, and how many more in a line.
const clusterFindings, headlines = 4, 12

// Write writes a whole report: findings, then how ranks differ, then phases and layers, then what could not be seen.
func Write(w io.Writer, report *diagnose.Report) error {
	return write(w, report, false)
}

// WriteSummary writes as much of a report as suits the end of a trace.
func WriteSummary(w io.Writer, report *diagnose.Report) error {
	return write(w, report, true)
}

// A page collects lines, whose arguments may come from the job.
type page struct {
	bytes.Buffer
	summary bool
}

func (p *page) line(format string, args ...any) {
	p.WriteString(strings.TrimRight(printable.String(fmt.Sprintf(format, args...)), " ") + "\n")
}

// limit returns how many of n items to show.
func (p *page) limit(n, inSummary int) int {
	if p.summary {
		return min(n, inSummary)
	}
	return n
}

func write(w io.Writer, report *diagnose.Report, summary bool) error {
	p := &page{summary: summary}
	view, major := cluster.New(report), majorProcesses(report)

	if !report.HasProblem() {
		p.noFindings(major)
	}
	p.findings(view)
	for _, note := range report.Notes {
		p.field("note", note)
		p.line("")
	}
	for _, g := range view.Groups {
		if len(g.Ranks) > 1 || g.Missing != nil && !summary {
			p.group(g)
		}
	}

	processes, ledgers := withoutRepeats(examples(major, view), report), report.Ledgers()
	if len(processes) < len(major) {
		ledgers = ledgersAround(processes, ledgers)
	}
	shown := p.limit(len(processes), summaryProcesses)
	// A loader's workers, say, would only push the verdict off the screen.
	for summary && shown > 1 && !report.HasFindings(processes[shown-1]) {
		shown--
	}
	for _, process := range processes[:shown] {
		p.process(process, view)
	}
	p.sharedLedgers(ledgers)
	p.sharedFiles(report)
	if more := english.Plural(len(major)-shown, "more process", "more processes"); shown < len(major) && summary {
		p.line("The report has %s.", more)
	} else if shown < len(major) && len(view.Groups) == 0 {
		p.line("Not shown: %s like these, with no finding. --format json has all.", more)
	} else if shown < len(major) {
		p.line("Not shown: %s. --rank N shows those of one rank, and --format json all.", more)
	}
	if minor := len(report.Processes) - len(major); minor > 0 && !summary {
		p.line("Not shown: %s with no loop and little memory.", english.Plural(minor, "process", "processes"))
	}
	_, err := w.Write(append(bytes.TrimRight(p.Bytes(), "\n"), '\n'))
	return err
}

// majorProcesses returns the processes worth a section: first those with
// problems, then those with steps.
func majorProcesses(report *diagnose.Report) []*diagnose.Process {
	var major []*diagnose.Process
	added := make(map[*diagnose.Process]bool)
	add := func(wanted func(*diagnose.Process) bool) {
		for i := range report.Processes {
			if p := &report.Processes[i]; !added[p] && wanted(p) {
				major, added[p] = append(major, p), true
			}
		}
	}
	for _, f := range report.Findings {
		add(func(p *diagnose.Process) bool { return p.ID == f.Process && f.Severity == diagnose.Problem })
	}
	add(func(p *diagnose.Process) bool {
		return !p.Timeline.Windows && !p.Identity.Worker && p.CoverageOf(record.CPUTensor) != record.Off
	})
	add(func(p *diagnose.Process) bool { return !p.Timeline.Windows && !p.Identity.Worker })
	add(func(p *diagnose.Process) bool { return !p.Timeline.Windows })
	add(func(p *diagnose.Process) bool { return !p.Minor() || report.HasFindings(p) })
	if len(major) == 0 {
		add(func(p *diagnose.Process) bool { return p.Python != "" })
	}
	if len(major) == 0 && len(report.Processes) > 0 {
		major = append(major, &report.Processes[0])
	}
	return major
}

// withoutRepeats keeps the first few healthy processes of each name and rank: a
// parent and one of the workers that it starts in every epoch, say.
func withoutRepeats(processes []*diagnose.Process, report *diagnose.Report) []*diagnose.Process {
	const few = 2
	type kind struct {
		recording, name string
		rank            int
	}
	seen := make(map[kind]int)
	return slices.DeleteFunc(processes, func(p *diagnose.Process) bool {
		k := kind{p.Recording, p.Name, p.Rank}
		seen[k]++
		return seen[k] > few && !report.HasFindings(p)
	})
}

func (p *page) noFindings(processes []*diagnose.Process) {
	if len(processes) == 0 {
		p.line("NOTHING SEEN  no process ran for long enough to be traced")
		return
	}
	main := processes[0]
	var layers []string
	for _, layer := range record.Layers() {
		if main.CoverageOf(layer) != record.Off && layer != record.CUDACache {
			layers = append(layers, string(layer))
		}
	}
	verdict := "NO LEAK FOUND  in " + steps(main)
	if !main.Judged {
		verdict = "TOO EARLY TO TELL  only " + steps(main) + " seen"
	}
	p.line("%s, watching %s", verdict, english.WordSeries(layers, "and"))
	if !main.Judged && main.Ending == record.Detached {
		p.line("  trace for longer")
	}
	for _, note := range main.Doubts {
		p.field("but", note)
	}
	// A worker that lived for a moment has had no time to leak much.
	const moment = 3 * time.Second
	unjudged := slices.DeleteFunc(slices.Clone(processes[1:]), func(p *diagnose.Process) bool { return p.Judged || p.End.Sub(p.Start) < moment })
	if main.Judged && len(unjudged) > 0 {
		p.field("but", english.Plural(len(unjudged), "other process", "other processes")+" had too few steps to be judged")
	}
	if lost := main.TotalLost(); lost > 0 {
		p.field("but", english.Plural(int(lost), "event was", "events were")+" lost, so a leak may have been missed")
	}
	var unsure []int
	for _, other := range processes[1:] {
		if other.Rank != record.NoRank && (other.TotalLost() > 0 || len(other.Doubts) > 0) {
			unsure = append(unsure, other.Rank)
		}
	}
	if unsure != nil {
		p.field("but", fmt.Sprintf("%v lost events or left a doubt; --rank N has the notes", cluster.SpansOf(unsure)))
	}
	p.line("")
}

func steps(process *diagnose.Process) string {
	return english.Plural(process.Timeline.Count, stepUnit(process), "")
}

func stepUnit(process *diagnose.Process) string {
	if process.Timeline.Windows {
		return "window"
	}
	return "step"
}

func describe(process *diagnose.Process) string {
	parts := []string{process.Name}
	if role := process.Identity.Role; role != "" && !strings.HasSuffix(process.Name, "::"+role) {
		parts = append(parts, role)
	}
	if process.Rank != record.NoRank && process.Identity.Worker {
		parts = append(parts, fmt.Sprint("worker of rank ", process.Rank))
	} else if process.Rank != record.NoRank {
		parts = append(parts, fmt.Sprint("rank ", process.Rank))
	}
	return fmt.Sprintf("pid %d (%s)", process.PID, strings.Join(parts, ", "))
}

func poolName(pool record.Pool) string {
	if pool.Device == record.NoDevice {
		return string(pool.Layer)
	}
	return fmt.Sprintf("%s:%d", pool.Layer, pool.Device)
}

func size(bytes int64) string {
	if bytes < 0 {
		return "-" + humanize.IBytesN(-uint64(bytes), 3)
	}
	return humanize.IBytesN(uint64(bytes), 3)
}
