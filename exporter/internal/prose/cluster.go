package prose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/record"
)

// How many ways to differ are shown for a group.
const reportedDifferences, summaryDifferences = 8, 3

var alignments = map[cluster.Alignment]string{
	cluster.ByNumber: "by the job's own step numbers",
	cluster.ByCount:  "by steps, counted from each rank's start",
	cluster.ByTime:   "by wall time, as the steps have no numbers in common",
}

// where says which processes have a finding, or is empty if that goes without saying.
func where(f *cluster.Finding, view *cluster.View) string {
	var text string
	switch g := f.Group; {
	case g == nil && f.Processes > 1:
		text = fmt.Sprintf("in %d processes of %s", f.Processes, jobName(f.In))
	case g == nil || len(g.Ranks) == 1 && f.Processes == 1:
		return ""
	default:
		text = "on " + f.Ranks.String()
		if f.In.Identity.Worker {
			text = "in workers of " + f.Ranks.String()
		}
		if n := f.Ranks.Len(); n == 1 && len(g.Ranks) > 1 {
			text += fmt.Sprintf(" alone, of %d", len(g.Ranks))
		} else if n < len(g.Ranks) {
			text += fmt.Sprintf(", of %d", len(g.Ranks))
		}
		if len(view.Groups) > 1 {
			text += ", in " + jobName(f.In)
		}
	}
	if Size(f.LeastPerStep) != Size(f.BytesPerStep) {
		text += fmt.Sprintf("; this is the worst, and the least is %s a %s", Size(f.LeastPerStep), StepUnit(f.In))
	}
	return text
}

// jobName names the job and role of a process.
func jobName(process *diagnose.Process) string {
	id := process.Identity
	name := "job " + cmp.Or(id.Job, process.Name)
	if id.JobName != "" && id.JobName != id.Job {
		name += " (" + id.JobName + ")"
	}
	if id.Role != "" {
		name += ", role " + id.Role
	}
	return name
}

func writeGroup(p *page, g *cluster.Group) {
	p.begin(Section{Topic: Ranks})
	var variables []string
	var counts []int
	workers := 0
	for _, r := range g.Ranks {
		if from := r.Identity.RankFrom; from != "" && !slices.Contains(variables, from) {
			variables = append(variables, from)
		}
		if !r.Timeline.NoLoop {
			counts = append(counts, r.Timeline.Count)
		}
		workers += len(r.Workers)
	}
	title := fmt.Sprintf("%s: %s on %s", jobName(g.Ranks[0].Process), english.Plural(len(g.Ranks), "rank", ""), english.Plural(len(g.Hosts()), "host", ""))
	if variables != nil {
		title += ", from " + english.WordSeries(variables, "and")
	}
	if workers > 0 {
		title += ", with " + english.Plural(workers, "worker", "")
	}
	p.title("%s", title)

	if g.Alignment != "" {
		seen := humanize.Comma(int64(slices.Min(counts)))
		if most := slices.Max(counts); most != slices.Min(counts) {
			seen += " to " + humanize.Comma(int64(most))
		}
		p.field("steps", fmt.Sprintf("%s seen of each; lined up %s", seen, alignments[g.Alignment]))
	}
	// The other nodes have summaries of their own.
	if g.Missing != nil && !p.summary {
		p.field("absent", fmt.Sprintf("%v, of %d", g.Missing, g.WorldSize))
	}
	writeDifferences(p, g)
	p.space()
	if !p.summary {
		p.table(levelTable(g))
	}
}

// writeDifferences names together the ranks that differ in the same way.
func writeDifferences(p *page, g *cluster.Group) {
	var ways [][]cluster.Difference
	for _, d := range g.Differences {
		i := slices.IndexFunc(ways, func(way []cluster.Difference) bool {
			w := way[0]
			return w.Kind == d.Kind && w.Memory == d.Memory && w.Finding == d.Finding && w.Value > w.Usual == (d.Value > d.Usual) &&
				(d.Kind != cluster.Ending || w.Rank.Ending == d.Rank.Ending && w.Value == d.Value)
		})
		if i < 0 {
			i, ways = len(ways), append(ways, nil)
		}
		ways[i] = append(ways[i], d)
	}
	if ways == nil && g.Alignment != "" {
		p.field("odd", "no rank stands out")
	}

	shown := p.limit(min(len(ways), reportedDifferences), summaryDifferences)
	for _, way := range ways[:shown] {
		var ranks []int
		var hosts []string
		for _, d := range way {
			ranks, hosts = append(ranks, d.Rank.Number), append(hosts, d.Rank.Host)
		}
		on := hosts[0]
		if n := len(slices.Compact(slices.Sorted(slices.Values(hosts)))); n > 1 {
			on = fmt.Sprint(n, " hosts")
		}
		worst := slices.MaxFunc(way, func(a, b cluster.Difference) int { return cmp.Compare(a.Value, b.Value) })
		p.field("odd", fmt.Sprintf("%v on %s: %s", cluster.SpansOf(ranks), on, oddity(worst, len(way) > 1)))
	}
	if more := len(ways) - shown; more > 0 {
		p.field("odd", fmt.Sprintf("and %d more, which --format json lists", more))
	}
}

func oddity(d cluster.Difference, several bool) string {
	upTo := ""
	if several {
		upTo = "up to "
	}
	switch f := d.Finding; d.Kind {
	case cluster.HasFinding:
		return fmt.Sprintf("a %s in %s, %s, that the others lack", f.Kind, f.Phase, ShortPlace(f.Site))
	case cluster.LacksFinding:
		return fmt.Sprintf("no %s in %s, %s, though the others have it", f.Kind, f.Phase, ShortPlace(f.Site))
	case cluster.Level:
		return fmt.Sprintf("%s is %s%s, against %s on the others", d.Memory, upTo, Size(d.Value), Size(d.Usual))
	case cluster.Growth:
		return fmt.Sprintf("%s grows by %s%s a step, against %s on the others", d.Memory, upTo, Size(d.Value), Size(d.Usual))
	case cluster.Behind:
		return fmt.Sprintf("the others went on for at least %s more steps", humanize.Comma(d.Value))
	default:
		return ending(d.Rank.Process)
	}
}

func levelTable(g *cluster.Group) Grid {
	columns := []Column{Words(fmt.Sprint("AFTER STEP ", g.Step)), Words("lowest"), Figures("median"), Words("highest")}
	var rows [][]string
	if g.Alignment == cluster.ByTime {
		columns[0].Header = "AT THE SAME TIME"
	}
	cell := func(s cluster.Sample) string { return fmt.Sprintf("%s (rank %d)", Size(s.Bytes), s.Rank) }
	for _, s := range g.Levels {
		rows = append(rows, []string{s.Memory, cell(s.Lowest), Size(s.Median.Bytes), cell(s.Highest)})
	}
	return Grid{columns, rows}
}

// writeIdentity says where a process stands in its job, and where it runs.
func writeIdentity(p *page, process *diagnose.Process, view *cluster.View) {
	var parts []string
	id := process.Identity
	if process.Rank != record.NoRank && id.RankFrom != "" {
		rank := fmt.Sprint("rank ", process.Rank)
		if id.WorldSize > 0 {
			rank += fmt.Sprint(" of ", id.WorldSize)
		}
		parts = append(parts, rank+", from "+id.RankFrom)
	}
	if id.Job != "" {
		parts = append(parts, jobName(process))
	}
	if pod := cmp.Or(id.PodName, id.PodUID); pod != "" {
		parts = append(parts, "pod "+strings.TrimPrefix(id.PodNamespace+"/"+pod, "/"))
	}
	if id.ContainerID != "" {
		parts = append(parts, fmt.Sprintf("container %.12s", id.ContainerID))
	}
	for _, g := range view.Groups {
		if r := g.Rank(process.Rank); r != nil && r.Process == process && r.Workers != nil {
			parts = append(parts, english.Plural(len(r.Workers), "worker", ""))
		}
	}
	if parts != nil {
		p.remark("%s", strings.Join(parts, "; "))
	}
}

// fewRanks can each have a section.
const fewRanks = 2

// examples thins out the processes of jobs that have many ranks. One stands for each
// group, and one for each other kind of process that has something to show.
func examples(processes []*diagnose.Process, view *cluster.View) []*diagnose.Process {
	hasManyRanks, chosen := make(map[string]bool), make(map[*diagnose.Process]bool)
	for _, g := range view.Groups {
		if len(g.Ranks) > fewRanks {
			for _, r := range g.Ranks {
				hasManyRanks[r.Recording] = true
			}
		}
	}
	for _, g := range view.Groups {
		chosen[exampleOf(g, view)] = true
	}
	for _, f := range view.Findings {
		chosen[f.In] = chosen[f.In] || f.Group == nil
	}
	// A driver is one of a kind, and every node has a launcher.
	alike := make(map[[3]string]int)
	kind := func(p *diagnose.Process) [3]string { return [3]string{p.Identity.Job, p.Identity.Role, p.Name} }
	for _, p := range processes {
		alike[kind(p)]++
	}
	return slices.DeleteFunc(slices.Clone(processes), func(p *diagnose.Process) bool {
		unique := p.Rank == record.NoRank && !p.Timeline.NoLoop && alike[kind(p)] == 1
		return hasManyRanks[p.Recording] && !chosen[p] && !unique
	})
}

func exampleOf(g *cluster.Group, view *cluster.View) *diagnose.Process {
	for _, f := range view.Findings {
		if f.Group == g {
			return f.In
		}
	}
	if len(g.Differences) > 0 {
		return g.Differences[0].Rank.Process
	}
	return g.Ranks[0].Process
}
