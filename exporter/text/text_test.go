package text_test

import (
	"errors"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/charmbracelet/x/ansi"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/jobtest"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

func render(t *testing.T, job *jobtest.Job, steps int, function string, bytes int64) string {
	t.Helper()
	job.Loop(steps, func(int) {
		job.Call("load", 0, 0)
		job.Call(function, bytes, min(bytes, 1))
	})
	rules, err := phase.NewRules(nil, "")
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := text.Write(&out, analysis.Analyze(job.Recording(), rules)); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestFirstLine(t *testing.T) {
	for want, got := range map[string]string{
		"LEAK  3.00 MiB a step in cuda-tensor:0, 60.0 MiB so far, pid 4007": render(t, jobtest.New(), 20, "score", 3<<20),
		"NO LEAK FOUND  in 20 steps, watching cuda-tensor":                  render(t, jobtest.New(), 20, "score", 0),
		"TOO EARLY TO TELL  only 3 steps seen":                              render(t, jobtest.New(), 3, "score", 3<<20),
	} {
		if !strings.HasPrefix(got, want) {
			t.Errorf("want %q, got:\n%s", want, got)
		}
	}
}

func TestNeverCleanWhileBlind(t *testing.T) {
	job := jobtest.New()
	job.Process.Lost = map[record.Loss]int64{record.LostBlock: 12}
	got := render(t, job, 20, "score", 0)
	for _, want := range []string{"12 events were lost", "12 blocks found no room", "not traced: "} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, got)
		}
	}
}

func TestNamesStayText(t *testing.T) {
	const hostile = "\x1b[2J\a\u202e\xff"
	job := jobtest.New()
	job.Process.Name, job.Process.Notes = hostile+"\nLEAK", []string{hostile}
	got := render(t, job, 20, "/app/"+hostile+".py:"+hostile, 1)
	if strings.ContainsFunc(got, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) || strings.Contains(got, "\nLEAK") {
		t.Errorf("the report is %q", got)
	}
	if !strings.Contains(got, `born   \x1b[2J`) {
		t.Errorf("the name is not shown in:\n%s", got)
	}
}

// leakInPackage has a deep stack, whose site is in an installed package.
func leakInPackage(t *testing.T) *diagnose.Report {
	const packages = "/env/lib/python3.12/site-packages/"
	job := jobtest.New()
	job.Process.Sources = []record.Source{{File: "/app/train.py", Line: 2, Text: "scores.append(model(batch))"}}
	job.Loop(20, func(int) {
		job.Call("load", 0, 0)
		job.Call("score"+strings.Repeat(" "+packages+"torch/nn/modules/module.py:call "+packages+"models/llama.py:layer", 30), 3<<20, 1)
	})
	rules, err := phase.NewRules(nil, "")
	if err != nil {
		t.Fatal(err)
	}
	return analysis.Analyze(job.Recording(), rules)
}

func TestFirstScreen(t *testing.T) {
	var out strings.Builder
	if err := (text.Style{Columns: 80}).Write(&out, leakInPackage(t)); err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(out.String(), "\n")[:24]
	rest := strings.Join(lines, "\n")
	for _, want := range []string{"LEAK", "train.py:2 in score\n", "| scores.append(model(batch))\n", "inside llama.py:2 in layer", "train.py:21 in main", "▁▁▂", "▇██", "  try  ", "20 steps, from"} {
		var found bool
		if _, rest, found = strings.Cut(rest, want); !found {
			t.Fatalf("no %q in its place in:\n%s", want, strings.Join(lines, "\n"))
		}
	}
	for _, line := range lines {
		if utf8.RuneCountInString(line) > 80 {
			t.Errorf("too wide: %s", line)
		}
	}
	if n := strings.Count(out.String(), "module.py:2 in call"); n != 30 {
		t.Errorf("the whole stack has %d of torch's frames", n)
	}
}

func TestColorOnlyAddsColor(t *testing.T) {
	var plain, colored strings.Builder
	report := leakInPackage(t)
	if err := errors.Join(text.Write(&plain, report), text.Style{Color: true}.Write(&colored, report)); err != nil {
		t.Fatal(err)
	}
	if plain.String() == colored.String() || plain.String() != ansi.Strip(colored.String()) {
		t.Errorf("without:\n%s\nand with:\n%s", &plain, &colored)
	}
}
