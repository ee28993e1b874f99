package html

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/chart"
	"github.com/memphase/memphase/exporter/internal/prose"
	"github.com/memphase/memphase/internal/printable"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// reportData is what the page's script draws. It is no promise: the two change together.
// Times are microseconds from the start of their process.
type reportData struct {
	Processes []processData
	Groups    []groupData
}

type processData struct {
	ID         record.ProcessID
	Name, Unit string
	// Pools, Phases and Frames are the tables that the rest indexes. Nodes are a tree of frames.
	Pools  []poolData
	Phases []string
	Frames []frameData
	Nodes  [][2]int
	// Ran are the phases of the loop, and Blamed those that have a problem.
	Ran, Blamed      []int
	Series           []seriesData
	Overview, Detail pointsData
	End              int64
	Limits           map[int]int64
	Marks            []markData
	Columns          [][3]int64
	Stacks           []stackData `json:"Lots"`
	Peaks            []peakData
	Blames           []blameData
	Maps             []mapData
	SomePhases       bool `json:",omitempty"`
	// These are as in [record.Process].
	AllocatorRead, StoragesListed bool `json:",omitempty"`
}

type poolData struct {
	Name, Layer string
	OnGPU       bool
	Device      int
	// Live and Peak are as in the table of layers.
	Live, Peak int64
}

type seriesData struct {
	chart.Series
	Line, InFull bool
}

type frameData struct {
	Name, Place, Source string
	// Kind is own, package or library.
	Kind string
}

// pointsData has a list for each field. Those of numbers hold differences, which pack well.
type pointsData struct {
	// Span is by how much the first step of a point is before its last.
	Time, Step, Span []int64
	// Phase is -1 for whole steps. Flags has 1 for outside the steps, and 2 for a pause.
	Phase, Flags []int
	// Levels are by series, and Heights by pool. The phase of a height is -1 if it is its point's.
	Levels, Heights [][]int64
	HeightPhases    [][]int
}

type markData struct {
	Time, Bytes int64
	Event       chart.Event
	Count       int
	Step        int64 `json:",omitempty"`
}

type stackData struct {
	// Node is the innermost of its stack, and Line the frame that it is listed under. Either may be -1.
	Pool, Phase, Node, Line int
	Before                  int64
	// Changes has each one's distance in columns from the one before, and then its bytes.
	Changes           []int64 `json:",omitempty"`
	Blamed, Estimated bool    `json:",omitempty"`
}

type blameData struct {
	Grew, Leaks bool
	Stacks      []stackData `json:"Lots"`
	Beside      []stackData
}

type peakData struct {
	Time   int64
	Pool   int
	Failed bool
	Stacks []stackData `json:"Lots"`
}

func newReportData(report *diagnose.Report, charts map[record.ProcessID]*chart.Data) *reportData {
	data := &reportData{Processes: []processData{}, Groups: groupsOf(report)}
	charted, _ := Charted(report)
	for _, p := range charted {
		if c := charts[p.ID]; c != nil {
			data.Processes = append(data.Processes, newProcessData(report, p, c))
		}
	}
	return data
}

// A table numbers values as they come.
type table[K comparable] map[K]int

func (t table[K]) index(key K, add func()) int {
	i, ok := t[key]
	if !ok {
		i = len(t)
		t[key] = i
		add()
	}
	return i
}

type packer struct {
	processData
	process *diagnose.Process
	pools   table[record.Pool]
	phases  table[string]
	frames  table[record.Frame]
	nodes   table[[2]int]
}

func newProcessData(report *diagnose.Report, p *diagnose.Process, c *chart.Data) processData {
	d := &packer{process: p, pools: table[record.Pool]{}, phases: table[string]{}, frames: table[record.Frame]{}, nodes: table[[2]int]{}}
	d.ID, d.Name, d.Unit, d.End, d.Limits = p.ID, listName(report, p), prose.StepUnit(p), d.time(c.End), c.Limits
	d.AllocatorRead, d.StoragesListed = p.AllocatorRead, p.StoragesListed
	// The heights of points go by these indexes.
	for _, pool := range c.Pools {
		d.pool(pool)
	}
	for _, ph := range prose.TreeOrder(p.Timeline.Phases) {
		d.Ran = append(d.Ran, d.phase(ph.Path))
	}
	for _, f := range report.Findings {
		if f.Process == p.ID && f.Severity == diagnose.Problem && f.Kind != diagnose.OutOfMemory && f.Phase != "" {
			d.Blamed = append(d.Blamed, d.phase(f.Phase))
		}
	}
	for _, s := range c.Series {
		s.Name = printable.String(s.Name)
		d.Series = append(d.Series, seriesData{s, s.IsLine(), s.InFull()})
	}
	d.Overview, d.Detail = d.points(c.Overview, len(c.Pools)), d.points(c.Detail, len(c.Pools))
	d.Overview.HeightPhases = nil
	for _, m := range c.Marks {
		d.Marks = append(d.Marks, markData{d.time(m.Time), m.Bytes, m.Event, m.Count, m.Step})
	}
	for _, column := range c.Columns {
		d.Columns = append(d.Columns, [3]int64{column.First, column.Last, d.time(column.End)})
	}
	d.Stacks = d.stacks(c.Stacks)
	for _, peak := range c.Peaks {
		d.Peaks = append(d.Peaks, peakData{d.time(peak.Time), d.pool(peak.Pool), peak.Failed, d.stacks(peak.Stacks)})
	}
	for _, b := range c.Blames {
		d.Blames = append(d.Blames, blameData{b.Grew, b.Leaks, d.stacks(b.Stacks), d.stacks(b.Beside)})
	}
	for i := range c.Maps {
		d.Maps = append(d.Maps, d.gpuMap(&c.Maps[i]))
	}
	d.SomePhases = c.SomePhases
	return d.processData
}

// listName begins with what tells a process from the others, for a narrow list cuts off the end.
func listName(report *diagnose.Report, p *diagnose.Process) string {
	var parts []string
	if p.Rank != record.NoRank && p.Identity.Worker {
		parts = append(parts, fmt.Sprintf("rank %d's worker", p.Rank))
	} else if p.Rank != record.NoRank {
		parts = append(parts, fmt.Sprint("rank ", p.Rank))
	}
	if role := p.Identity.Role; role != "" {
		parts = append(parts, role)
	}
	name := fmt.Sprint("pid ", p.PID)
	if len(hostsOf(report)) > 1 {
		name += " on " + p.Host
	}
	return printable.String(fmt.Sprintf("%s (%s)", strings.Join(append(parts, name), ", "), p.Name))
}

func (d *packer) time(t time.Time) int64 { return t.Sub(d.process.Start).Microseconds() }

func (d *packer) pool(pool record.Pool) int {
	return d.pools.index(pool, func() {
		data := poolData{Name: printable.String(prose.PoolName(pool)), Layer: printable.String(pool.Name()), OnGPU: pool.Layer.IsOnDevice(), Device: pool.Device}
		if i := slices.IndexFunc(d.process.Layers, func(l diagnose.Layer) bool { return l.Pool == pool }); i >= 0 {
			data.Live, data.Peak = d.process.Layers[i].Live, d.process.Layers[i].Peak
		}
		d.Pools = append(d.Pools, data)
	})
}

func (d *packer) phase(path string) int {
	if path == "" {
		return -1
	}
	return d.phases.index(path, func() { d.Phases = append(d.Phases, printable.String(path)) })
}

func (d *packer) node(stack *record.Stack) int {
	node := -1
	if stack == nil {
		return node
	}
	calls := stack.Calls()
	for i := range calls {
		key := [2]int{node, d.frame(calls[len(calls)-1-i])}
		node = d.nodes.index(key, func() { d.Nodes = append(d.Nodes, key) })
	}
	return node
}

func (d *packer) frame(f record.Frame) int {
	if f.Function == nil {
		return -1
	}
	key := f
	if f.Function.File != "" {
		key.Position = 0
	}
	return d.frames.index(key, func() {
		kind := "package"
		if prose.IsGlue(f.Function) {
			kind = "library"
		} else if phase.IsOwn(f.Function) {
			kind = "own"
		}
		d.Frames = append(d.Frames, frameData{printable.String(prose.ShortPlace(f)), printable.String(f.Place()), printable.String(d.process.SourceOf(f)), kind})
	})
}

func (d *packer) stacks(stacks []*chart.StackUsage) (all []stackData) {
	for _, l := range stacks {
		stack, column := stackData{d.pool(l.Pool), d.phase(l.Phase), d.node(l.Stack), d.frame(l.Line), l.Before, nil, l.Blamed, l.Estimated}, 0
		for _, c := range l.Changes {
			stack.Changes, column = append(stack.Changes, int64(c.Column-column), c.Bytes), c.Column
		}
		all = append(all, stack)
	}
	return all
}

func (d *packer) points(points []chart.Point, pools int) (all pointsData) {
	all.Levels, all.Heights, all.HeightPhases = make([][]int64, len(d.Series)), make([][]int64, pools), make([][]int, pools)
	before := chart.Point{Time: d.process.Start, Levels: make([]int64, len(d.Series)), Heights: make([]chart.Height, pools)}
	for _, p := range points {
		flags := 0
		if p.Outside {
			flags |= 1
		}
		if p.Paused {
			flags |= 2
		}
		// The clock can be set back.
		if p.Time.Before(before.Time) {
			p.Time = before.Time
		}
		all.Time, all.Step = append(all.Time, d.time(p.Time)-d.time(before.Time)), append(all.Step, p.Step-before.Step)
		all.Phase, all.Flags = append(all.Phase, d.phase(p.Phase)), append(all.Flags, flags)
		for i, level := range p.Levels {
			all.Levels[i] = append(all.Levels[i], level-before.Levels[i])
		}
		all.Span = append(all.Span, p.Step-p.First)
		for i, h := range p.Heights {
			phase := -1
			if h.Phase != p.Phase {
				phase = d.phase(h.Phase)
			}
			all.Heights[i], all.HeightPhases[i] = append(all.Heights[i], h.Bytes-before.Heights[i].Bytes), append(all.HeightPhases[i], phase)
		}
		before = p
	}
	return all
}

func jobName(p *diagnose.Process) string {
	name := cmp.Or(p.Identity.JobName, p.Identity.Job, p.Name)
	if p.Identity.Role != "" {
		name += ", role " + p.Identity.Role
	}
	return printable.String(name)
}
