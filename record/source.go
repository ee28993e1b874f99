package record

import (
	"slices"
)

// A Source is a line of the job's code. Only those that findings point to are kept.
type Source struct {
	File string
	Line int
	// Text has no indentation. It comes from the job, and may hold any bytes.
	Text string
}

// SourceOf returns the line of code at a frame, or "" if it was not saved.
func (p *Process) SourceOf(f Frame) string {
	i := slices.IndexFunc(p.Sources, func(s Source) bool { return f.Function != nil && s.Line == f.Line && s.File == f.Function.File })
	if i < 0 {
		return ""
	}
	return p.Sources[i].Text
}

// sourceSchema came with format 4, as did the budget.
const sourceSchema = `
CREATE TABLE sources ( -- the lines of the job's own code that findings point to
	process INT NOT NULL REFERENCES processes (id),
	file    TEXT NOT NULL,
	line    INT NOT NULL,
	text    TEXT NOT NULL
);
CREATE INDEX sources_by_process ON sources (process);
CREATE TABLE budget (millionths INT NOT NULL); -- --max-overhead; at most one row
`

var (
	sourceTable = table{"sources", "process, file, line, text", (*decoder).source}
	budgetTable = table{"budget", "millionths", (*decoder).budget}
)

func (d *decoder) budget(r *rows) { d.rec.Job.MaxOverhead = float64(r.int64()) / 1e6 }

func (d *decoder) source(r *rows) {
	p := &d.historyOf(r).Process
	p.Sources = append(p.Sources, Source{File: r.text(), Line: r.int(), Text: r.text()})
}
