package text_test

import (
	"io"
	"strings"
	"testing"
	"unicode"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/exporter/text"
	"github.com/memphase/memphase/internal/clustertest"
	"github.com/memphase/memphase/record"
)

func TestManyRanks(t *testing.T) {
	const hostile = "\x1b[2J"
	report, err := (&clustertest.Job{Name: "8812" + hostile, Nodes: 32, RanksPerNode: 8, Steps: 12, Edit: func(r *clustertest.Rank) {
		r.Leak, r.Identity.WorldSize, r.Identity.PodName = 1<<20, 264, hostile
		if r.Rank == 17 {
			r.Leak = 1 << 30
		} else if r.Rank/8 == 5 {
			r.Ending, r.Status = record.Killed, 9
		}
	}}).Report()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		write func(io.Writer, *diagnose.Report) error
		want  []string
	}{
		{text.Write, []string{"absent ranks 256-263, of 264", "rank 17 of 264, from RANK", "Not shown: 255 more processes"}},
		{text.WriteSummary, []string{"The report has 255 more processes"}},
	} {
		var out strings.Builder
		if err := c.write(&out, report); err != nil {
			t.Fatal(err)
		}
		got := out.String()
		for _, want := range append(c.want, "on ranks 0-255; this is the worst, and the least is 1.00 MiB a step",
			"rank 17 on n02: cuda-tensor grows by 1.00 GiB a step, against 1.00 MiB", "ranks 40-47 on n05: killed by signal 9") {
			if !strings.Contains(got, want) {
				t.Errorf("no %q in:\n%s", want, got)
			}
		}
		if strings.Count(got, "\n") > 70 || strings.ContainsFunc(got, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("the report is too long, or not text:\n%s", got)
		}
	}
}
