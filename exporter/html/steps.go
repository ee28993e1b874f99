package html

import (
	"math"
	"slices"
	"sort"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/diagnose/diff"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/record"
)

// These set processes side by side, step by step. They go by ends, which even a digest has.

type groupData struct {
	Name  string
	Steps []int64
	Ranks []rankData
}

type rankData struct {
	ID     record.ProcessID
	Rank   int
	Host   string
	Blamed bool
	levels
	// Leaks are by the names of the levels.
	Leaks struct{ GPU, Resident leakData }
}

// leakData is the growth that findings blame. First is that of the first step, which the levels begin after.
type leakData struct{ Bytes, First int64 }

func (r *rankData) addLeaks(findings []diagnose.Finding) {
	for _, f := range findings {
		if f.Process != r.ID || !f.Grows() || f.Pool.Layer == record.Shm || f.Pool.Layer == record.CUDACache {
			continue
		}
		leak := &r.Leaks.Resident
		if f.Pool.Layer.IsOnDevice() {
			leak = &r.Leaks.GPU
		}
		if leak.Bytes += f.Bytes; f.FirstStep == 1 {
			leak.First += f.BytesPerStep
		}
	}
}

// levels are the bytes after some steps, or null for a step that was not seen.
type levels struct {
	GPU, Resident []*int64
}

func (l *levels) add(t *diagnose.Timeline, step int) {
	var gpu, resident *int64
	if 1 <= step && step <= t.Count {
		m := t.EndOf(step)
		gpu, resident = new(m.Tensors+m.Driver), new(m.Resident)
	}
	l.GPU, l.Resident = append(l.GPU, gpu), append(l.Resident, resident)
}

// spread returns up to so many numbers, from one to another.
func spread(first, last int64, most int64) (numbers []int64) {
	n := min(last-first+1, most)
	for i := range n {
		numbers = append(numbers, first+int64(math.Round(float64(i)*float64(last-first)/float64(max(n-1, 1)))))
	}
	return numbers
}

func groupsOf(report *diagnose.Report) []groupData {
	const columns = 128
	groups := []groupData{}
	for _, g := range cluster.New(report).Groups {
		ranks := slices.DeleteFunc(slices.Clone(g.Ranks), func(r *cluster.Rank) bool { return r.Timeline.Count == 0 })
		if len(ranks) < 2 {
			continue
		}
		first, last := int64(math.MaxInt64), int64(math.MinInt64)
		for _, r := range ranks {
			first, last = min(first, r.Timeline.NameOf(1)), max(last, r.Timeline.NameOf(r.Timeline.Count))
		}
		group := groupData{Name: jobName(ranks[0].Process), Steps: spread(first, last, columns)}
		for _, r := range ranks {
			t := &r.Timeline
			rank := rankData{ID: r.ID, Rank: r.Number, Host: printable.String(r.Host)}
			rank.Blamed = slices.ContainsFunc(report.Findings, func(f diagnose.Finding) bool { return f.Process == r.ID && f.Severity == diagnose.Problem })
			rank.addLeaks(report.Findings)
			for _, name := range group.Steps {
				step := 1 + sort.Search(t.Count, func(i int) bool { return t.NameOf(i+1) >= name })
				if name < t.NameOf(1) {
					step = 0
				}
				rank.add(t, step)
			}
			group.Ranks = append(group.Ranks, rank)
		}
		groups = append(groups, group)
	}
	return groups
}

// comparisonData is one process in two runs, by the count of its steps.
type comparisonData struct {
	Unit  string
	Steps []int64
	A, B  levels
}

func newDiffBody(d *diff.Diff) (cards []card, charts []comparisonData) {
	const points = 256
	for _, s := range prose.Diff(d) {
		c := newCard(s)
		if i := slices.IndexFunc(d.Groups, func(g *diff.Group) bool { return g.Matched != nil && g.Matched[0].B == s.Process }); i >= 0 {
			pair := d.Groups[i].Matched[0]
			chart := comparisonData{Unit: prose.StepUnit(pair.B), Steps: spread(1, int64(max(pair.A.Timeline.Count, pair.B.Timeline.Count)), points)}
			for _, step := range chart.Steps {
				chart.A.add(&pair.A.Timeline, int(step))
				chart.B.add(&pair.B.Timeline, int(step))
			}
			if len(chart.Steps) > 1 {
				charts = append(charts, chart)
				c.Chart = len(charts)
			}
		}
		cards = append(cards, c)
	}
	return cards, charts
}
