package text_test

import (
	"strings"
	"testing"
	"unicode"

	"github.com/memphase/memphase/diagnose"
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
	if err := text.Write(&out, diagnose.Analyze(job.Recording(), rules)); err != nil {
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
	for _, want := range []string{"12 events were lost", "12 blocks found no room", "unseen"} {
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
