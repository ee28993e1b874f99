// Package layout sets prose in the lines of a terminal.
package layout

import (
	"cmp"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/memphase/memphase/exporter/internal/prose"
)

// widest is where fields are wrapped, unless the terminal is narrower.
const widest = 100

// A Pen is a way to write, as the parameters of a terminal's SGR sequence.
type Pen string

// The pens. They keep to the terminal's own palette, which suits its background.
const (
	Bold    Pen = "1"
	Faint   Pen = "2"
	Reverse Pen = "7"
	Accent  Pen = "36"
)

// Tones are the pens for verdicts.
var Tones = map[prose.Tone]Pen{prose.Plain: Bold, prose.Good: "1;32", prose.Caution: "1;33", prose.Bad: "1;31"}

// Paint returns text as it is, unless color is set.
func (p Pen) Paint(text string, color bool) string {
	if !color || p == "" || text == "" {
		return text
	}
	return "\x1b[" + string(p) + "m" + text + "\x1b[m"
}

type sheet struct {
	strings.Builder
	// columns is zero for a pipe. Then only fields are wrapped, so that grep finds the rest whole.
	columns int
	color   bool
}

// Text lays out sections for so many columns, or for a pipe if that is zero.
func Text(sections []prose.Section, columns int, color bool) string {
	s := &sheet{columns: columns, color: color}
	for _, section := range sections {
		indent := 6
		for _, b := range section.Blocks {
			if b.Kind != prose.Title {
				indent = max(indent, len(b.Label))
			}
		}
		for _, b := range section.Blocks {
			s.block(b, indent)
		}
	}
	return strings.TrimRight(s.String(), "\n") + "\n"
}

func (s *sheet) block(b prose.Block, indent int) {
	label := "  " + Faint.Paint(b.Label, s.color) + strings.Repeat(" ", max(0, indent-len(b.Label))+1)
	switch b.Kind {
	case prose.Title:
		if label = ""; b.Label != "" {
			label = Tones[b.Tone].Paint(b.Label, s.color) + "  "
		}
		if b.Aside != "" {
			b.Text += "     " + b.Aside
		}
		s.wrap(label, b.Text, Bold, s.columns)
	case prose.Remark:
		s.wrap("  ", b.Text, "", s.columns)
	case prose.Field:
		s.wrap(label, b.Text, "", min(cmp.Or(s.columns, widest), widest))
	case prose.Place:
		s.wrap(label, b.Text, "", s.columns)
	case prose.Source:
		s.wrap(label+Faint.Paint("|", s.color)+" ", b.Text, Accent, s.columns)
	case prose.Table:
		s.table(b.Lines())
	case prose.Space:
		s.WriteString("\n")
	}
}

// wrap writes text after a label, and goes on under its start. It never breaks a word.
func (s *sheet) wrap(label, text string, pen Pen, width int) {
	indent := ansi.StringWidth(label)
	for {
		end := len(text)
		if width > 0 {
			end = breakAt(text, width-indent)
		}
		s.WriteString(strings.TrimRight(label+pen.Paint(strings.TrimRight(text[:end], " "), s.color), " ") + "\n")
		if text = strings.TrimLeft(text[end:], " "); text == "" {
			return
		}
		indent = max(indent, 2)
		label = strings.Repeat(" ", indent)
	}
}

// breakAt returns the end of the last word that fits, or else of the first.
func breakAt(text string, room int) (end int) {
	width, at := 0, 0
	for word := range strings.SplitSeq(text, " ") {
		if width += ansi.StringWidth(word); width > room && end > 0 {
			break
		}
		end = at + len(word)
		width, at = width+1, end+1
	}
	return end
}

// table closes up its columns to fit a terminal, and then wraps the widest. Figures are too short for that.
func (s *sheet) table(rows [][]string) {
	const indent, narrowest = 2, 10
	var widths []int
	for _, row := range rows {
		widths = append(widths, make([]int, max(0, len(row)-len(widths)))...)
		for i, cell := range row {
			widths[i] = max(widths[i], ansi.StringWidth(cell))
		}
	}
	gap := 3
	tooWide := func() bool {
		total := indent - gap
		for _, w := range widths {
			total += w + gap
		}
		return s.columns > 0 && total > s.columns
	}
	if tooWide() {
		gap = 2
	}
	// A long header over figures gives way first.
	for i, header := range rows[0] {
		figures := !slices.ContainsFunc(rows[1:], func(row []string) bool { return i < len(row) && ansi.StringWidth(row[i]) > narrowest })
		if tooWide() && figures && strings.Contains(header, "/") {
			widths[i] = min(widths[i], narrowest)
		}
	}
	for tooWide() && slices.Max(widths) > narrowest {
		widths[slices.Index(widths, slices.Max(widths))]--
	}

	for n, row := range rows {
		var pen Pen
		if n == 0 {
			pen = Faint
		}
		cells, height := make([][]string, len(row)), 1
		for i, cell := range row {
			if cells[i] = []string{cell}; ansi.StringWidth(cell) > widths[i] {
				cells[i] = strings.Split(ansi.Wrap(cell, widths[i], "/"), "\n")
			}
			height = max(height, len(cells[i]))
		}
		for y := range height {
			line := strings.Repeat(" ", indent)
			for i, cell := range cells {
				part := append(cell, make([]string, height)...)[y]
				line += pen.Paint(part, s.color) + strings.Repeat(" ", max(0, widths[i]-ansi.StringWidth(part))+gap)
			}
			s.WriteString(strings.TrimRight(line, " ") + "\n")
		}
	}
}
