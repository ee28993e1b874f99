// Package text writes a report for people to read in a terminal.
package text

import (
	"io"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/diff"
	"github.com/memphase/memphase/exporter/internal/layout"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/record"
)

// A Style suits text to a terminal. The zero value suits a file or a pipe.
type Style struct {
	// Columns is the terminal's width.
	Columns int
	Color   bool
}

// Write writes a whole report: findings, then how ranks differ, then phases, layers and
// what could not be seen, and last the findings' stacks.
func (s Style) Write(w io.Writer, report *diagnose.Report) error {
	return s.write(w, prose.Report(report))
}

// WriteSummary writes as much of a report as suits the end of a trace.
func (s Style) WriteSummary(w io.Writer, report *diagnose.Report) error {
	return s.write(w, prose.Summary(report))
}

// WriteDiff writes a comparison: the verdict, what became of each finding, then layers, phases and lines.
func (s Style) WriteDiff(w io.Writer, d *diff.Diff) error {
	return s.write(w, prose.Diff(d))
}

// WriteInventory says who holds the memory of a process that is not traced.
func (s Style) WriteInventory(w io.Writer, process *record.Process, inv *diagnose.Inventory) error {
	return s.write(w, prose.Inventory(process, inv))
}

func (s Style) write(w io.Writer, sections []prose.Section) error {
	_, err := io.WriteString(w, layout.Text(sections, s.Columns, s.Color))
	return err
}

// Write is [Style.Write] for a file or a pipe, as are the two that follow.
func Write(w io.Writer, report *diagnose.Report) error { return Style{}.Write(w, report) }

// WriteSummary is [Style.WriteSummary].
func WriteSummary(w io.Writer, report *diagnose.Report) error { return Style{}.WriteSummary(w, report) }

// WriteDiff is [Style.WriteDiff].
func WriteDiff(w io.Writer, d *diff.Diff) error { return Style{}.WriteDiff(w, d) }

// Headline returns a finding as one line, which starts with its kind.
func Headline(f *diagnose.Finding, process *diagnose.Process) string {
	return prose.Headline(f, process)
}

// HolderLine says in one line who holds the memory of a finding whose holder is named.
func HolderLine(f *diagnose.Finding, process *diagnose.Process) string {
	return prose.HolderLine(f, process)
}

// Status says in one line how the tracing of some jobs stands.
func Status(jobs []*diagnose.Analysis) string { return prose.Status(jobs) }
