package top

import (
	"fmt"
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/memphase/memphase/exporter/internal/layout"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/internal/printable"
)

// screen never has more lines or columns than the terminal.
func (m *model) screen() string {
	if m.width <= 0 || m.height <= 0 {
		return ""
	}
	lines, keys := m.overview(), overviewKeys("stack")
	if m.detail != nil {
		all := m.detailLines()
		lines, keys = all[min(m.scrolled, len(all)-1):], "Esc back"
		if len(all) >= m.height {
			keys = "↑↓ scroll  " + keys
		}
	} else if m.focus == processPane {
		keys = overviewKeys("ledger")
	}
	lines = append(lines, make([]string, m.height)...)[:m.height-1]
	lines = append(lines, layout.Faint.Paint(keys+"   "+printable.String(m.Remark), m.color))
	for i := range lines {
		lines[i] = ansi.Truncate(lines[i], m.width, "…")
	}
	return strings.Join(lines, "\n")
}

// overviewKeys is the help for the keys, given what Enter opens.
func overviewKeys(opens string) string {
	return "↑↓ choose  Tab next list  Enter " + opens + "  q quit"
}

// overview has a title, and four lists that each have a header.
func (m *model) overview() []string {
	p := m.process()
	wanted := []int{len(m.processes), len(p.layers), max(1, len(p.risers)), max(1, len(m.findings))}
	// Besides the headers there are the title and the keys, and blank lines if there is room.
	room, spacing := m.height-len(wanted)-2, []string{""}
	if room >= 4*len(wanted) {
		room -= len(wanted)
	} else {
		spacing = nil
	}
	rows := share(room, wanted)

	heading := "memphase  " + m.title
	if p.cost != "" {
		heading += ", " + p.cost
	}
	words, figures := prose.Words, prose.Figures
	verdict := layout.Tones[m.tone].Paint(m.verdict, m.color)
	title := layout.Bold.Paint(ansi.Truncate(heading, m.width-len(m.verdict)-2, "…"), m.color)
	return slices.Concat(
		[]string{title + strings.Repeat(" ", max(2, m.width-ansi.StringWidth(title)-len(m.verdict))) + verdict}, spacing,
		m.list(processPane, rows[0], "", figures("PID"), figures("RANK"), words("NAME"), figures("STEP"), words("PHASE"), figures("GPU"), figures("RESIDENT")), spacing,
		m.layers(p, rows[1]), spacing,
		m.list(riserPane, rows[2], "no line has grown lately", figures("GROWTH/"+p.unit), words("LINE"), words("PHASE"), words("LAYER")), spacing,
		m.list(findingPane, rows[3], "none so far", words("FINDING"), words(""), words(""), words(""), words("")),
	)
}

// share deals out rows in turn, the last list first.
func share(room int, wanted []int) []int {
	given := make([]int, len(wanted))
	for !slices.Equal(given, wanted) && room > 0 {
		for i := len(given) - 1; i >= 0 && room > 0; i-- {
			if given[i] < wanted[i] {
				given[i], room = given[i]+1, room-1
			}
		}
	}
	return given
}

// list scrolls to keep its cursor in sight.
func (m *model) list(p pane, rows int, empty string, columns ...prose.Column) []string {
	items, cursor := m.items(p), m.cursor(p)
	table := prose.Grid{Columns: columns}
	for _, item := range items {
		table.Rows = append(table.Rows, item.cells)
	}
	var hidden string
	if len(items) > rows {
		hidden = fmt.Sprintf("  %d/%d", cursor+1, len(items))
	}
	laid := lineUp(table, m.width-2-len(hidden))
	lines := []string{layout.Faint.Paint("  "+laid[0]+hidden, m.color)}
	if len(items) == 0 && rows > 0 {
		return append(lines, "  "+empty)
	}
	first := max(0, min(cursor-rows/2, len(items)-rows))
	for i := first; i < min(first+rows, len(items)); i++ {
		mark, pen := "  ", layout.Tones[items[i].tone]
		if p == processPane && pen != "" {
			mark = " !"
		}
		if i == cursor && p == m.focus {
			mark, pen = ">"+mark[1:], layout.Reverse
		}
		lines = append(lines, pen.Paint(mark+laid[i+1], m.color))
	}
	return lines
}

// layers leaves out the smallest if they do not all fit.
func (m *model) layers(p process, rows int) []string {
	shown := slices.Clone(p.layers)
	for len(shown) > rows {
		least := slices.MinFunc(shown, func(a, b layer) int { return int(a.now>>10 - b.now>>10) })
		shown = slices.DeleteFunc(shown, func(l layer) bool { return l.name == least.name })
	}
	title := "LAYER"
	if len(m.processes) > 1 {
		title += " of pid " + p.cells[0]
	}
	const figures = len("  ~1023 MiB  1023 MiB  -1023 MiB  ")
	room, steps := max(0, m.width-2-max(len(title), len("cuda-tensor:10"))-figures), 0
	table := prose.Grid{Columns: []prose.Column{prose.Words(title), prose.Figures("NOW"), prose.Figures("PEAK"), prose.Figures("CHANGE"), prose.Words("")}}
	for _, l := range shown {
		levels, change := l.levels[max(0, len(l.levels)-room):], ""
		if steps = max(steps, len(levels)); len(levels) > 0 {
			change = prose.Growth(levels[len(levels)-1] - levels[0])
		}
		if l.paused {
			table.Rows = append(table.Rows, []string{l.name, "?", prose.Size(l.peak), "?", "paused, to save overhead"})
			continue
		}
		table.Rows = append(table.Rows, []string{l.name, prose.About(l.estimated) + prose.Size(l.now), prose.Size(l.peak), change, layout.Accent.Paint(prose.Sparkline(levels), m.color)})
	}
	if steps > 1 {
		table.Columns[4].Header = fmt.Sprintf("in the last %d %ss", steps, p.unit)
	}
	lines := lineUp(table, m.width-2)
	for i := range lines {
		lines[i] = "  " + lines[i]
	}
	lines[0] = layout.Faint.Paint(lines[0], m.color)
	return lines
}

// lineUp lays out a table, and cuts its widest columns until it fits. Figures stand to the right, and are never cut.
func lineUp(grid prose.Grid, width int) []string {
	const gap = 2
	table, widths := grid.Lines(), make([]int, len(grid.Columns))
	for i := range widths {
		for _, row := range table {
			widths[i] = max(widths[i], min(width, ansi.StringWidth(row[i])))
		}
	}
	over := gap*(len(widths)-1) - width
	for _, w := range widths {
		over += w
	}
	for ; over > 0; over-- {
		widest := -1
		for i, w := range widths {
			if !grid.Columns[i].Figures && w > 1 && (widest < 0 || w >= widths[widest]) {
				widest = i
			}
		}
		if widest < 0 {
			break
		}
		widths[widest]--
	}

	lines := make([]string, len(table))
	for n, row := range table {
		laid := make([]string, len(row))
		for i, cell := range row {
			cell = ansi.Truncate(cell, widths[i], "…")
			pad := strings.Repeat(" ", max(0, widths[i]-ansi.StringWidth(cell)))
			if laid[i] = cell + pad; grid.Columns[i].Figures {
				laid[i] = pad + cell
			}
		}
		lines[n] = strings.Join(laid, strings.Repeat(" ", gap))
	}
	return lines
}
