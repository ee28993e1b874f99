package prose

import (
	"fmt"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/internal/printable"
)

// A page collects sections, and makes their text printable. It knows no subject: each has a function that writes to a page.
type page struct {
	sections []Section
	// summary is set if lists are to be cut short.
	summary bool
	// brief is set for the summary of a report with no problem, which keeps to one screen.
	brief bool
	// shownPeak is the peak that has had a section of its own, or nil.
	shownPeak *diagnose.Peak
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
	p.grid(g)
	for _, note := range notes {
		if note != "" {
			p.field("note", note)
		}
	}
	p.space()
}

// grid adds a table with no space after it.
func (p *page) grid(g Grid) {
	for i := range g.Columns {
		g.Columns[i].Header = printable.String(g.Columns[i].Header)
	}
	for _, row := range g.Rows {
		for i := range row {
			row[i] = printable.String(row[i])
		}
	}
	p.add(Block{Kind: Table, Grid: g})
}

// limit returns how many of n items to show.
func (p *page) limit(n, inSummary int) int {
	if p.summary {
		return min(n, inSummary)
	}
	return n
}
