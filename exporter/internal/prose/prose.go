// Package prose puts reports into words, which the terminal and the HTML page each lay out in their way.
//
// All the text that it returns is printable, whatever the job has called things.
package prose

import (
	"fmt"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/internal/printable"
)

// A Section is the blocks on one subject.
type Section struct {
	Topic Topic
	// Finding is set for a Finding and its Detail, and Process for those and for a Process.
	Finding *cluster.Finding
	Process *diagnose.Process
	Blocks  []Block
}

// A Topic is what a section is about.
type Topic string

// The topics.
const (
	// Verdict is on the whole: that nothing was found, or what has been left out.
	Verdict Topic = "verdict"
	Finding Topic = "finding"
	// Detail is what is too long for the first screen: a post-mortem, or a whole stack.
	Detail  Topic = "detail"
	Ranks   Topic = "ranks"
	Process Topic = "process"
	// Shared is the ledgers and files that several processes have a part in.
	Shared Topic = "shared"
)

// A Block is a line, or a table.
type Block struct {
	Kind        Kind
	Label, Text string
	// Tone and Aside are those of a verdict.
	Tone  Tone
	Aside string
	// Grid is set for a Table.
	Grid
}

// A Kind is a way to lay out a block.
type Kind string

// The kinds.
const (
	// Title begins a subject. Its Label, if any, is a verdict.
	Title Kind = "title"
	// Remark stands under a title.
	Remark Kind = "remark"
	// Field has a label, and prose that can be wrapped. With no label, it goes on from the one before.
	Field Kind = "field"
	// Place is a field whose text is names and figures, and Source one that is a line of code.
	Place  Kind = "place"
	Source Kind = "source"
	Table  Kind = "table"
	Space  Kind = "space"
)

// A Tone says whether a verdict is good news.
type Tone string

// The tones. Most blocks have none.
const (
	Good    Tone = "good"
	Caution Tone = "caution"
	Bad     Tone = "bad"
)

// A page collects sections.
type page struct {
	sections []Section
	summary  bool
}

func (p *page) begin(s Section) {
	p.sections = append(p.sections, s)
}

func (p *page) add(b Block) {
	b.Label, b.Text, b.Aside = printable.String(b.Label), printable.String(b.Text), printable.String(b.Aside)
	s := &p.sections[len(p.sections)-1]
	s.Blocks = append(s.Blocks, b)
}

// done leaves out the sections that had nothing to say.
func (p *page) done() (sections []Section) {
	for _, s := range p.sections {
		if s.Blocks != nil {
			sections = append(sections, s)
		}
	}
	return sections
}

func (p *page) verdict(tone Tone, label, format string, args ...any) {
	p.add(Block{Kind: Title, Tone: tone, Label: label, Text: fmt.Sprintf(format, args...)})
}

func (p *page) title(format string, args ...any) { p.verdict("", "", format, args...) }

func (p *page) remark(format string, args ...any) {
	p.add(Block{Kind: Remark, Text: fmt.Sprintf(format, args...)})
}

func (p *page) field(label, text string) { p.add(Block{Kind: Field, Label: label, Text: text}) }

func (p *page) place(label, format string, args ...any) {
	p.add(Block{Kind: Place, Label: label, Text: fmt.Sprintf(format, args...)})
}

func (p *page) space() { p.add(Block{Kind: Space}) }

// table adds a grid, unless it has no rows. Notes stand right under it.
func (p *page) table(g Grid, notes ...string) {
	if len(g.Rows) == 0 {
		return
	}
	for i := range g.Columns {
		g.Columns[i].Header = printable.String(g.Columns[i].Header)
	}
	for _, row := range g.Rows {
		for i := range row {
			row[i] = printable.String(row[i])
		}
	}
	p.add(Block{Kind: Table, Grid: g})
	for _, note := range notes {
		if note != "" {
			p.field("note", note)
		}
	}
	p.space()
}

// limit returns how many of n items to show.
func (p *page) limit(n, inSummary int) int {
	if p.summary {
		return min(n, inSummary)
	}
	return n
}
