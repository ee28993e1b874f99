package accuracy_test

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"testing"
	"text/tabwriter"
)

// A table holds the runs in the order in which they began.
type table []*row

type row struct {
	name, result string
	// verdict is nil if the run did not get as far as a report.
	verdict *verdict
}

const passed = "ok"

func resultOf(t *testing.T) string {
	switch {
	case t.Failed():
		return "FAILED"
	case t.Skipped():
		return "skipped"
	}
	return passed
}

func (t *table) add(r run) *row {
	row := &row{name: r.name()}
	*t = append(*t, row)
	return row
}

func (t table) write(w io.Writer) {
	// What -run has left out has no result.
	t = slices.DeleteFunc(slices.Clone(t), func(r *row) bool { return r.result == "" })
	if len(t) == 0 {
		return
	}
	out := tabwriter.NewWriter(w, 0, 0, 2, ' ', 0)
	defer out.Flush()
	fmt.Fprintln(out, "\nCASE\tWANTED\tKIND\tLAYER\tPHASE\tLINE\tDETECTED\tSTEPS\tGAPS\tFALSE ALARMS\tRESULT")

	var rights, asked [len(grades{})]int
	var passes, falseAlarms int
	for _, r := range t {
		if r.result == passed {
			passes++
		}
		if r.verdict == nil {
			fmt.Fprintf(out, "%s\t\t\t\t\t\t\t\t\t\t%s\n", r.name, r.result)
			continue
		}
		falseAlarms += r.verdict.falseAlarms
		answers := r.verdict.answers
		if answers == nil {
			answers = []answer{{label: "no problem"}}
		}
		name, rest := r.name, fmt.Sprintf("%d\t%d\t%d\t%s", r.verdict.steps, r.verdict.gaps, r.verdict.falseAlarms, r.result)
		for _, a := range answers {
			fmt.Fprintf(out, "%s\t%s\t", name, a.label)
			for i, g := range a.grades {
				fmt.Fprintf(out, "%s\t", cmp.Or(g, anything))
				if g == right {
					rights[i]++
				}
				if g == right || g == wrong {
					asked[i]++
				}
			}
			fmt.Fprintf(out, "%s\t%s\n", cmp.Or(a.detected, "-"), rest)
			name, rest = "", "\t\t\t"
		}
	}

	fmt.Fprint(out, "TOTAL\t\t")
	for i := range asked {
		fmt.Fprintf(out, "%d/%d\t", rights[i], asked[i])
	}
	fmt.Fprintf(out, "\t\t\t%d\t%d/%d %s\n", falseAlarms, passes, len(t), passed)
}
