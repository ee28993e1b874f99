package top

import (
	"strings"
	"testing"
	"unicode"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/memphase/memphase/internal/clustertest"
)

const hostile = "\x1b]0;title\a漢字"

// watching returns the screen on 16 ranks, of which rank 11 leaks.
func watching(t *testing.T, width, height int) *model {
	report, err := (&clustertest.Job{Name: "8812", Nodes: 2, RanksPerNode: 8, Steps: 120, Edit: func(r *clustertest.Rank) {
		if r.Ending, r.Name = "", "python "+hostile; r.Rank == 11 {
			r.Leak = 3 << 20
		}
	}}).Analysis()
	if err != nil {
		t.Fatal(err)
	}
	m := new(model)
	m.Update(tea.WindowSizeMsg{Width: width, Height: height})
	m.Update(NewState(report))
	return m
}

func want(t *testing.T, m *model, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if screen := m.screen(); !strings.Contains(strings.Join(strings.Fields(screen), " "), part) {
			t.Errorf("no %q in:\n%s", part, screen)
		}
	}
}

func TestLeadsToTheLeak(t *testing.T) {
	m := watching(t, 80, 24)
	want(t, m, "1 problem", "!4003 11 python", "12/16", "cuda-tensor:0 20.4 GiB", "▁▁", "▆▆",
		"+3.00 MiB model.py:2 in evaluate evaluate", "> LEAK 3.00 MiB a step model.py:2 evaluate rank 11")
	m.press("enter")
	want(t, m, "stack /app/model.py:2 in evaluate /app/train.py:24 in main", "try ")
	m.press("esc")
	m.press("up")
	m.press("enter")
	want(t, m, "+3.00 MiB a step in cuda-tensor:0, born in evaluate", "/app/train.py:24")
	m.press("q")
	m.press("shift+tab")
	m.press("home")
	m.Update(m.State)
	want(t, m, "> 4000 0 python", "no line has grown")
	if m.press("q") == nil {
		t.Error("q does not quit")
	}
}

func TestFitsAnyTerminal(t *testing.T) {
	m := watching(t, 80, 24)
	for _, key := range []string{"", "tab", "end", "enter", "end", "esc", "tab", "enter"} {
		m.press(key)
		for _, width := range []int{1, 7, 40, 80, 300} {
			for _, height := range []int{1, 2, 7, 24, 90} {
				m.color = height%2 == 0
				m.Update(tea.WindowSizeMsg{Width: width, Height: height})
				lines := strings.Split(m.screen(), "\n")
				for _, line := range lines {
					if m.color {
						line = ansi.Strip(line)
					}
					if len(lines) != height || ansi.StringWidth(line) > width || strings.ContainsFunc(line, unicode.IsControl) {
						t.Fatalf("%d by %d has %d lines, such as %q", width, height, len(lines), line)
					}
				}
			}
		}
	}
}
