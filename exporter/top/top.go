// Package top shows a job's memory in the terminal, as it changes.
package top

import (
	"context"
	"errors"
	"io"
	"os"
	"slices"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/memphase/memphase/exporter/internal/layout"
	"github.com/memphase/memphase/exporter/internal/prose"
)

// Run shows each state that comes, until the user quits or ctx ends. The last one stays.
func Run(ctx context.Context, in, out *os.File, color bool, states <-chan *State) error {
	m := &model{State: &State{Remark: "starting"}, states: states, color: color, focus: processPane}
	_, err := tea.NewProgram(m, tea.WithContext(ctx), tea.WithInput(in), tea.WithOutput(out), tea.WithoutSignalHandler(), tea.WithFPS(15)).Run()
	if ctx.Err() != nil && errors.Is(err, tea.ErrProgramKilled) {
		return nil
	}
	return err
}

// Write writes one screen as plain text, for a pipe.
func Write(w io.Writer, state *State) error {
	const columns, rows = 120, 1000
	m := &model{width: columns, height: rows, focus: noPane}
	m.take(state)
	lines := m.overview()
	for i := range lines {
		lines[i] = strings.TrimRight(lines[i], " ")
	}
	_, err := io.WriteString(w, strings.TrimRight(strings.Join(lines, "\n"), "\n")+"\n")
	return err
}

// A pane is a list that can have the cursor.
type pane int

const (
	processPane pane = iota
	riserPane
	findingPane
	panes
	noPane pane = -1
)

type model struct {
	*State
	states        <-chan *State
	width, height int
	color         bool

	focus pane
	// chosen has the key of each pane's item, and steered is set once the user has moved.
	chosen  [panes]string
	steered bool
	// detail is set while an item is open, and scrolled is its first line on the screen.
	detail   []prose.Section
	scrolled int
}

func (m *model) Init() tea.Cmd { return m.next }

func (m *model) next() tea.Msg {
	if state, more := <-m.states; more {
		return state
	}
	return nil
}

func (m *model) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	switch msg := msg.(type) {
	case *State:
		m.take(msg)
		return m, m.next
	case tea.WindowSizeMsg:
		m.width, m.height = msg.Width, msg.Height
	case tea.KeyPressMsg:
		return m, m.press(msg.String())
	}
	return m, nil
}

// take leads the cursor to the worst news, until the user takes it over.
func (m *model) take(state *State) {
	m.State = state
	if !m.steered && m.detail == nil {
		if i := slices.IndexFunc(m.processes, func(p process) bool { return p.tone == prose.Bad }); i >= 0 {
			m.chosen[processPane] = m.processes[i].key
		}
		if m.focus != noPane && m.findings != nil {
			m.focus = findingPane
		}
	}
	if m.focus != noPane && len(m.items(m.focus)) == 0 {
		m.focus = processPane
	}
	// An item that is open follows its figures, and stays as it was if it goes.
	if m.detail != nil {
		if i := m.find(m.focus); i >= 0 {
			m.detail = m.items(m.focus)[i].detail
		}
	}
}

func (m *model) items(p pane) (items []item) {
	switch p {
	case processPane:
		for _, p := range m.processes {
			items = append(items, p.item)
		}
	case riserPane:
		items = m.process().risers
	case findingPane:
		items = m.findings
	}
	return items
}

func (m *model) find(p pane) int {
	return slices.IndexFunc(m.items(p), func(i item) bool { return i.key == m.chosen[p] })
}

func (m *model) cursor(p pane) int { return max(0, m.find(p)) }

func (m *model) process() process {
	if m.processes == nil {
		return process{unit: "step"}
	}
	return m.processes[m.cursor(processPane)]
}

func (m *model) press(key string) tea.Cmd {
	const far = 1 << 30
	page := max(1, m.height-2)
	moves := map[string]int{"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -page, "pgdown": page, "space": page, "home": -far, "end": far}
	switch by, moved := moves[key]; {
	case key == "ctrl+c" || key == "q" && m.detail == nil:
		return tea.Quit
	case m.detail != nil && moved:
		m.scrolled = max(0, min(m.scrolled+by, len(m.detailLines())-(m.height-1)))
	case m.detail != nil:
		if key == "esc" || key == "enter" || key == "q" || key == "left" || key == "backspace" {
			m.detail = nil
		}
	case moved:
		m.move(by)
	case key == "tab":
		m.turn(1)
	case key == "shift+tab":
		m.turn(panes - 1)
	case key == "enter" && len(m.items(m.focus)) > 0:
		open := m.items(m.focus)[m.cursor(m.focus)]
		m.chosen[m.focus], m.detail, m.scrolled = open.key, open.detail, 0
	}
	return nil
}

// move goes on into the next pane from the end of one.
func (m *model) move(by int) {
	items, at := m.items(m.focus), m.cursor(m.focus)+by
	switch {
	case at == -1 && by == -1 && m.focus > processPane:
		m.turn(panes - 1)
	case at == len(items) && by == 1 && m.focus < findingPane:
		m.turn(1)
	case len(items) > 0:
		m.chosen[m.focus], m.steered = items[max(0, min(at, len(items)-1))].key, true
	}
}

func (m *model) turn(by pane) {
	m.steered = true
	for range panes {
		if m.focus = (m.focus + by) % panes; len(m.items(m.focus)) > 0 {
			return
		}
	}
}

func (m *model) detailLines() []string {
	return strings.Split(strings.TrimSuffix(layout.Text(m.detail, m.width, m.color), "\n"), "\n")
}

func (m *model) View() tea.View {
	view := tea.NewView(m.screen())
	view.AltScreen = true
	return view
}
