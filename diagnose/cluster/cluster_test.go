package cluster_test

import (
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/internal/clustertest"
	"github.com/memphase/memphase/record"
)

const (
	mib   = 1 << 20
	steps = 200
)

type rank = clustertest.Rank

func diagnosis(t *testing.T, name string, ranks int, edit func(*rank)) *diagnose.Report {
	t.Helper()
	report, err := (&clustertest.Job{Name: name, Nodes: ranks, RanksPerNode: 1, Steps: steps, Edit: edit}).Report()
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func only(number int, edit func(*rank)) func(*rank) {
	return func(r *rank) {
		if r.Rank == number {
			edit(r)
		}
	}
}

func fromStep(first int, bytes int64) func(int) int64 {
	return func(step int) int64 { return int64(min(step/first, 1)) * bytes }
}

func TestDifferences(t *testing.T) {
	for name, c := range map[string]struct {
		edit      func(*rank)
		alignment cluster.Alignment
		want      []string
	}{
		"rank 0 holds more, and more from its first checkpoint": {
			only(0, func(r *rank) { r.Extra = func(step int) int64 { return 700*mib + fromStep(120, 900*mib)(step) } }), cluster.ByCount, nil,
		},
		"the stages of a pipeline": {func(r *rank) { r.Extra = fromStep(1, int64(r.Rank/4)*8000*mib) }, cluster.ByCount, nil},
		"clocks that disagree":     {func(r *rank) { r.Skew = time.Duration(r.Rank) * time.Minute }, cluster.ByCount, nil},
		"all leak":                 {func(r *rank) { r.Leak = 9 * mib }, cluster.ByCount, nil},
		"all grow, and were attached and left at different times": {func(r *rank) {
			r.First, r.Last, r.Ending = 1+15*r.Rank, steps-10*r.Rank, record.Detached
			r.Extra = func(step int) int64 { return int64(step) * 100 * mib }
		}, cluster.ByTime, nil},

		"one leaks":    {only(3, func(r *rank) { r.Leak = 4 }), cluster.ByCount, []string{"3 has-finding"}},
		"one does not": {func(r *rank) { r.Leak = int64(min(r.Rank, 1)) }, cluster.ByCount, []string{"0 lacks-finding"}},
		"one leaks faster": {
			func(r *rank) { r.Leak = (1 + 9*int64(r.Rank/5)) * mib }, cluster.ByCount, []string{"5 growth cuda-tensor"},
		},
		"one holds twice as much": {only(2, func(r *rank) { r.Extra = fromStep(1, clustertest.Resident) }), cluster.ByCount, []string{"2 level rss-anon"}},
		"one grows, and was attached late": {func(r *rank) {
			if r.Numbered = true; r.Rank == 4 {
				r.First, r.Extra = 100, func(step int) int64 { return int64(step) * 10 * mib }
			}
		}, cluster.ByNumber, []string{"4 has-finding", "4 growth rss-anon"}},
		"one is killed": {
			only(1, func(r *rank) { r.Last, r.Ending, r.Status = 150, record.Killed, 9 }), cluster.ByCount, []string{"1 behind", "1 ending"},
		},
		"one stops, and all were attached late": {func(r *rank) {
			if r.First = 10 + r.Rank; r.Rank == 1 {
				r.Last = 150
			}
		}, cluster.ByTime, []string{"1 behind"}},
	} {
		t.Run(name, func(t *testing.T) {
			g := cluster.New(diagnosis(t, "job", 6, c.edit)).Groups[0]
			var got []string
			for _, d := range g.Differences {
				text := fmt.Sprint(d.Rank.Number, " ", d.Kind)
				if d.Memory != "" {
					text += " " + d.Memory
				}
				got = append(got, text)

				// Both ranks that grow do so by 10 MiB a step, and both that stop miss 50 steps.
				if d.Kind == cluster.Growth && math.Abs(float64(d.Value)/mib-10) > 0.5 || d.Kind == cluster.Behind && (d.Value > 50 || d.Value < 45) {
					t.Errorf("%s has the value %d", text, d.Value)
				}
			}
			if diff := cmp.Diff(c.want, got); diff != "" || g.Alignment != c.alignment {
				t.Errorf("lined up by %s\n%s", g.Alignment, diff)
			}
		})
	}
}

func TestLevelsAreOfOneStep(t *testing.T) {
	g := cluster.New(diagnosis(t, "job", 3, func(r *rank) {
		r.Numbered, r.Leak, r.First, r.Last, r.Ending = true, mib, 1+30*r.Rank, steps-5*r.Rank, record.Detached
	})).Groups[0]
	want := int64(clustertest.Weights + 195*mib)
	if s := g.Levels[0]; g.Step != 195 || s.Lowest.Bytes != want || s.Highest.Bytes != want {
		t.Errorf("after step %d, the levels are %+v", g.Step, s)
	}
}

func TestEqualFindingsAreMerged(t *testing.T) {
	view := cluster.New(diagnose.Merge(
		diagnosis(t, "a", 6, func(r *rank) {
			r.Folder, r.Leak = fmt.Sprint("/scratch/", r.Rank), int64(10+r.Rank)
			switch r.Rank {
			case 2:
				r.Leak = 0
			case 5:
				r.Identity.Role, r.Rank = "critic", 0
			}
		}),
		diagnosis(t, "b", 2, func(r *rank) { r.Leak = 1 }),
	))
	var got []string
	for _, f := range view.Findings {
		got = append(got, fmt.Sprintf("%s/%s %v: %d to %d", f.Group.Job, f.Group.Role, f.Ranks, f.LeastPerStep, f.BytesPerStep))
	}
	if diff := cmp.Diff([]string{"a/critic rank 0: 15 to 15", "a/ ranks 0-1, 3-4: 10 to 14", "b/ ranks 0-1: 1 to 1"}, got); diff != "" {
		t.Error(diff)
	}
}

func TestWorkersAndMissingRanks(t *testing.T) {
	view := cluster.New(diagnosis(t, "job", 4, func(r *rank) {
		r.PID, r.Identity.Worker, r.Identity.WorldSize = 100+r.Rank, r.Rank%2 == 0, math.MaxInt
		if r.Rank = 1 + r.Rank/2*4; r.Identity.Worker {
			r.Leak = mib
		}
	}))
	g := view.Groups[0]
	if r := g.Rank(5); len(g.Ranks) != 2 || r.PID != 103 || len(r.Workers) != 1 || r.Workers[0].PID != 102 {
		t.Errorf("there are %d ranks, and rank 5 is %+v", len(g.Ranks), r)
	}
	if diff := cmp.Diff(cluster.Spans{{0, 0}, {2, 4}, {6, math.MaxInt - 1}}, g.Missing); diff != "" {
		t.Error(diff)
	}
	if f := view.Findings; len(f) != 1 || !f[0].In.Identity.Worker || f[0].Ranks.String() != "ranks 1, 5" {
		t.Errorf("findings are %+v", f)
	}
}

func TestRanksWithNoJob(t *testing.T) {
	nameless := func(r *rank) { r.Identity.Job = "" }
	first, second := diagnosis(t, "first", 2, nameless), diagnosis(t, "second", 2, nameless)
	if groups := cluster.New(first).Groups; len(groups) != 1 {
		t.Errorf("one program's ranks make %d groups", len(groups))
	}
	if groups := cluster.New(diagnose.Merge(first, second)).Groups; len(groups) != 4 {
		t.Errorf("four recordings that cannot be paired make %d groups", len(groups))
	}
}
