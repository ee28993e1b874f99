package top

import (
	"cmp"
	"fmt"
	"path"
	"slices"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/record"
)

// How much a state holds.
const (
	recentSteps                      = 100
	mostRisers, mostFindings, mostOf = 12, 64, 512
)

// A State is all that the screen can show of one moment. It shares nothing that changes with its report.
type State struct {
	// Remark stands in the last line. It may come from the job.
	Remark string

	title, verdict string
	tone           prose.Tone
	processes      []process
	findings       []item
}

// An item is a row that can be chosen, and what Enter shows of it.
type item struct {
	// key stays the same from one state to the next.
	key    string
	cells  []string
	tone   prose.Tone
	detail []prose.Section
}

type process struct {
	item
	unit, cost string
	layers     []layer
	risers     []item
}

type layer struct {
	name      string
	now, peak int64
	// levels are those after the latest steps.
	levels []int64
	// paused is set if it stays as it was last seen, and estimated if it is only roughly known.
	paused, estimated bool
}

// An activity is what a process has done lately. A report alone gives the zero value.
type activity struct {
	phase  string
	paused bool
	risers []analysis.Riser
	steps  []*series.Step
	// untraced returns the part of the heap after a step that only RSS scans have seen.
	untraced func(step int) int64
}

// NewState takes what it needs from an analysis, which may be live.
func NewState(a *diagnose.Analysis) *State {
	return newState(a.Report, func(p *diagnose.Process) activity {
		seen := a.Of(p).Observed
		t := seen.Timeline
		return activity{
			phase: t.CurrentPhase(), paused: seen.Paused(), risers: analysis.Risers(t, recentSteps),
			steps: t.Steps[max(0, len(t.Steps)-recentSteps):], untraced: t.Ends.Untraced,
		}
	})
}

// NewStateWithoutSteps is for recordings that are too large to analyse. The state has no
// sparklines and no current phase, and its growing lines are those of the findings.
func NewStateWithoutSteps(report *diagnose.Report) *State {
	return newState(report, func(*diagnose.Process) activity { return activity{} })
}

func newState(report *diagnose.Report, activityOf func(*diagnose.Process) activity) *State {
	s := &State{title: printable.String(report.Job.Name + " on " + report.Job.Host)}
	s.verdict, s.tone = prose.Standing([]*diagnose.Report{report})
	view := cluster.New(report)
	for _, f := range view.Findings[:min(len(view.Findings), mostFindings)] {
		s.findings = append(s.findings, newFinding(f, view))
	}

	// Rows that keep their places are easier to follow than the worst first.
	major := prose.Major(report)
	major = major[:min(len(major), mostOf)]
	slices.SortStableFunc(major, func(a, b *diagnose.Process) int {
		aside := func(p *diagnose.Process) (n int) {
			for _, flaw := range []bool{p.Timeline.NoLoop, p.Identity.Worker, p.Ending != ""} {
				if n *= 2; flaw {
					n++
				}
			}
			return n
		}
		return cmp.Or(cmp.Compare(aside(a), aside(b)), cmp.Compare(a.Rank, b.Rank), a.Start.Compare(b.Start), cmp.Compare(a.PID, b.PID))
	})
	for _, p := range major {
		s.processes = append(s.processes, newProcess(report, p, activityOf(p), view))
	}
	if len(major) > 1 {
		s.title += ", " + english.Plural(len(major), "process", "processes")
	}
	return s
}

func cells(texts ...string) []string {
	for i := range texts {
		texts[i] = printable.String(texts[i])
	}
	return texts
}

func keyOf(p *diagnose.Process) string {
	return fmt.Sprint(p.Recording, p.PID, p.Start.UnixNano())
}

func newFinding(f *cluster.Finding, view *cluster.View) item {
	title, tone := prose.TitleOf(f.Finding)
	who := fmt.Sprint("pid ", f.PID)
	if f.Group != nil {
		who = f.Ranks.String()
	}
	return item{
		key: fmt.Sprint(f.Kind, f.Pool.Layer, f.Phase, prose.ShortPlace(f.Site)), tone: tone, detail: prose.Whole(f, view),
		cells: cells(title, prose.Amount(f.Finding, f.In), place(f.OwnFrame()), f.Phase, who),
	}
}

// place leaves out the function, for which a row has no room.
func place(f record.Frame) string {
	if f.Function == nil {
		return ""
	}
	return path.Base(f.Place())
}

func newProcess(report *diagnose.Report, p *diagnose.Process, lately activity, view *cluster.View) process {
	t := &p.Timeline
	rank, step, doing, risers := "", p.StepNumber(t.Count+1), lately.phase, lately.risers
	if p.Rank != record.NoRank {
		rank = fmt.Sprint(p.Rank)
	}
	if p.Ending != "" {
		step, doing = p.StepNumber(t.Count), "("+string(p.Ending)+")"
	}
	gpu, resident := prose.Totals(p)
	shown := func(text string, known bool) string {
		if !known {
			return "-"
		}
		return text
	}
	row := process{unit: prose.StepUnit(p), layers: layersOf(p, lately, resident), item: item{
		key: keyOf(p), detail: prose.OfProcess(p, view),
		cells: cells(fmt.Sprint(p.PID), rank, p.Name, shown(humanize.Comma(step), !t.NoLoop), doing, shown(prose.Size(gpu), gpu > 0), prose.Size(resident)),
	}}
	if slices.ContainsFunc(report.Findings, func(f diagnose.Finding) bool { return f.Process == p.ID && f.Severity == diagnose.Problem }) {
		row.tone = prose.Bad
	}
	// A finding may rest on earlier steps, if these were not watched.
	for _, f := range report.Findings {
		listed := func(r analysis.Riser) bool {
			return r.Pool == f.Pool && r.Phase == f.Phase && place(r.Site) == place(f.Site)
		}
		if f.Process == p.ID && f.Grows() && !slices.ContainsFunc(risers, listed) {
			part := diagnose.Part{Pool: f.Pool, Phase: f.Phase, Site: f.Site, Caller: f.Caller, BytesPerStep: f.BytesPerStep}
			risers = slices.Insert(risers, 0, analysis.Riser{Part: part, Stack: f.Stack})
		}
	}
	if p.Overhead.Time > 0 {
		row.cost = fmt.Sprintf("probes %.1f%%", 100*p.Overhead.Share)
	}
	for _, r := range risers[:min(len(risers), mostRisers)] {
		own, name := cmp.Or(r.Caller, r.Site), prose.PoolName(r.Pool)
		rate := prose.Growth(r.BytesPerStep)
		row.risers = append(row.risers, item{
			key: fmt.Sprint(name, r.Phase, prose.ShortPlace(r.Site)), cells: cells(rate, prose.ShortPlace(own), r.Phase, name),
			detail: prose.Stack(fmt.Sprintf("%s a %s in %s, born in %s, %s", rate, row.unit, name, r.Phase, prose.Describe(p)), r.Stack, p),
		})
	}
	return row
}

func layersOf(p *diagnose.Process, lately activity, resident int64) (layers []layer) {
	steps := lately.steps
	// The last step can take in the interpreter's shutdown.
	if p.Ending == record.Exited && len(steps) > 2 {
		steps = steps[:len(steps)-1]
	}
	history := func(level func(*series.Step) int64) (levels []int64) {
		for _, step := range steps {
			levels = append(levels, level(step))
		}
		return levels
	}
	for _, l := range p.Layers {
		if l.Peak == 0 {
			continue
		}
		levels := history(func(step *series.Step) int64 { return step.Level(l.Pool) })
		if l.Pool.Layer == record.Heap {
			levels = history(func(step *series.Step) int64 {
				return step.Level(record.Heap.OnHost()) + lately.untraced(step.Number)
			})
		}
		// Only an RSS scan knows the true level of some layers. The steps give its changes.
		for i, n := 0, len(levels); i < n; i++ {
			levels[i] += l.Live - levels[n-1]
		}
		unread := l.Pool.Layer.IsTensors() && !p.Lists(l.Pool.Layer) || l.Pool.Layer == record.CUDACache && !p.AllocatorRead
		layers = append(layers, layer{printable.String(prose.PoolName(l.Pool)), l.Live, l.Peak, levels, lately.paused && unread, p.Estimates(l.Pool.Layer)})
	}

	all := layer{name: "all resident", now: resident, peak: resident}
	all.levels = history(func(step *series.Step) (bytes int64) {
		for _, u := range step.Usage {
			if u.Pool.View.IsResident() {
				bytes += u.Live
			}
		}
		return bytes
	})
	var peak int64
	for _, u := range p.Resident {
		peak += u.Peak
	}
	all.peak = max(all.peak, peak)
	return append(layers, all)
}
