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
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/record"
)

// How much a summary shows.
const (
	summaryFindings  = 3
	summaryProcesses = 2
	summaryFrames    = 6
)

// Write writes a whole report: findings, then phases and layers, then what could not be seen.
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
	processes := majorProcesses(report)

	if len(report.Findings) == 0 {
		p.noFindings(processes)
	}
	shown := p.limit(len(report.Findings), summaryFindings)
	for _, f := range report.Findings[:shown] {
		p.finding(&f, report.Process(&f))
	}
	if more := len(report.Findings) - shown; more > 0 {
		p.line("The report has %s.", english.Plural(more, "smaller finding", ""))
		p.line("")
	}

	shown = p.limit(len(processes), summaryProcesses)
	// A loader's workers, say, would only push the verdict off the screen.
	for summary && shown > 1 && !report.HasFindings(processes[shown-1]) {
		shown--
	}
	for _, process := range processes[:shown] {
		p.process(process)
	}
	p.sharedLedgers(report)
	p.sharedFiles(report)
	if more := len(processes) - shown; more > 0 {
		p.line("The report has %s.", english.Plural(more, "more process", "more processes"))
	}
	if minor := len(report.Processes) - len(processes); minor > 0 && !summary {
		p.line("Not shown: %s with no loop and little memory.", english.Plural(minor, "process", "processes"))
	}
	_, err := w.Write(append(bytes.TrimRight(p.Bytes(), "\n"), '\n'))
	return err
}

// majorProcesses returns the processes worth a section: first those with
// findings, then those with steps.
func majorProcesses(report *diagnose.Report) []*diagnose.Process {
	var major []*diagnose.Process
	add := func(wanted func(*diagnose.Process) bool) {
		for i := range report.Processes {
			if p := &report.Processes[i]; wanted(p) && !slices.Contains(major, p) {
				major = append(major, p)
			}
		}
	}
	for _, f := range report.Findings {
		add(func(p *diagnose.Process) bool { return p.ID == f.Process })
	}
	add(func(p *diagnose.Process) bool { return !p.Timeline.Windows })
	add(func(p *diagnose.Process) bool { return !p.Minor() })
	if len(major) == 0 {
		add(func(p *diagnose.Process) bool { return p.Python != "" })
	}
	if len(major) == 0 && len(report.Processes) > 0 {
		major = append(major, &report.Processes[0])
	}
	return major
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
	if process.Rank == record.NoRank {
		return fmt.Sprintf("pid %d (%s)", process.PID, process.Name)
	}
	return fmt.Sprintf("pid %d (%s, rank %d)", process.PID, process.Name, process.Rank)
}

func poolName(pool record.Pool) string {
	if pool.Device == record.NoDevice {
		return string(pool.Layer)
	}
	return fmt.Sprintf("%s:%d", pool.Layer, pool.Device)
}

func size(bytes int64) string {
	if bytes < 0 {
		return "-" + size(-bytes)
	}
	return humanize.IBytesN(uint64(bytes), 3)
}
