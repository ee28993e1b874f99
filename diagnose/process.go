package diagnose

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A Process is a traced process, and what was inferred of it.
type Process struct {
	record.Process
	Timeline *phase.Timeline
	Readings Readings
	// SharedFiles holds, by ID, the latest description that came with this process.
	SharedFiles map[int64]record.SharedFile
	// Searches are the latest few, oldest first.
	Searches []record.Search
	// Snapshots are the latest few of each kind.
	Snapshots []record.Snapshot
	// History is nil in a live report, and in a condensed one.
	History *record.History

	// The rest is set by [Report.Add].
	Host string
	// Recording is the ID of the one that it is in.
	Recording string
	// Judged is set once enough steps were seen for "no leak" to mean something.
	Judged bool
	// Doubts say why "no leak" may be wrong all the same. Notes has them too.
	Doubts   []string
	Overhead Overhead

	// stakes are what it held at the latest failures.
	stakes []Stake
	// concluded is set by [Report.Condense].
	concluded *conclusions
}

func newProcess(history *record.History, rules *phase.Rules) *Process {
	return processOf(history, phase.Build(rules, history))
}

func processOf(history *record.History, timeline *phase.Timeline) *Process {
	p := &Process{Process: history.Process, Timeline: timeline, Snapshots: history.Snapshots, History: history}
	p.Readings.Add(history.Readings...)
	p.AddSharedFiles(history.SharedFiles...)
	p.AddSearches(history.Searches...)
	return p
}

// AddSharedFiles takes in later descriptions.
func (p *Process) AddSharedFiles(files ...record.SharedFile) {
	for _, f := range files {
		if p.SharedFiles == nil {
			p.SharedFiles = make(map[int64]record.SharedFile)
		}
		p.SharedFiles[f.ID] = f
	}
}

// A Layer is the usage of one pool over the whole trace.
type Layer struct {
	record.Usage
	// Mapped is the size of the mmap layer, of which Live is the resident part.
	Mapped int64
}

// Layers returns the usage of each layer. Live is taken after the last step,
// since the interpreter frees everything on its way out.
func (p *Process) Layers() (layers []Layer) {
	if p.concluded != nil {
		return p.concluded.Layers
	}
	for _, u := range p.Timeline.Layers() {
		if !u.Pool.Layer.IsView() {
			layers = append(layers, Layer{Usage: u})
		}
	}
	host := p.censuses()
	if host == nil {
		return layers
	}
	// Only a census sees small blocks, and which pages have been touched.
	from, to := p.steady()
	_, census := host.ends(from, to)
	heap := record.Pool{Layer: record.Heap, Device: record.NoDevice}
	if i, found := slices.BinarySearchFunc(layers, heap, func(l Layer, pool record.Pool) int { return l.Pool.Compare(pool) }); !found {
		layers = slices.Insert(layers, i, Layer{Usage: record.Usage{Pool: heap}})
	}
	for i := range layers {
		l := &layers[i]
		name := string(l.Pool.Layer)
		switch l.Pool.Layer {
		case record.Heap:
			l.Live = census.Lines[name]
		case record.Mmap:
			untouched := max(0, census.Figures[record.MappedBytes]-census.Lines[name])
			l.Mapped, l.Live = l.Live, max(0, l.Live-untouched)
		default:
			continue
		}
		l.Peak = max(l.Live, slices.MaxFunc(host, func(a, b record.Reading) int { return cmp.Compare(a.Lines[name], b.Lines[name]) }).Lines[name])
	}
	return layers
}

// A SegmentSite is a line that made PyTorch's allocator ask the driver for memory that it still has.
type SegmentSite struct {
	Device int
	Phase  string
	// Site has a nil Function if there was no Python stack.
	Site         record.Frame
	Bytes, Count int64
}

// SegmentSites lists those after the last step, largest first.
func (p *Process) SegmentSites() []SegmentSite {
	if p.concluded != nil {
		return p.concluded.Segments
	}
	sums := make(map[SegmentSite]SegmentSite)
	for _, c := range p.Timeline.Segments() {
		if c.Stack == nil {
			continue
		}
		key := SegmentSite{Device: c.Pool.Device, Phase: p.Timeline.PhaseOf(c.Stack)}
		key.Site, _ = p.Timeline.Site(c.Stack)
		key.Site.Position = 0
		site := cmp.Or(sums[key], key)
		site.Bytes, site.Count = site.Bytes+c.Bytes, site.Count+c.Blocks
		sums[key] = site
	}
	return slices.SortedFunc(maps.Values(sums), func(a, b SegmentSite) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Device, b.Device), cmp.Compare(a.Phase, b.Phase), cmp.Compare(place(a.Site), place(b.Site)))
	})
}

// Minor reports whether a process looks like a helper of the job: one with no
// loop, that holds a little host memory at most.
func (p *Process) Minor() bool {
	const little = 64 << 20
	// A fork on its way to exec has only what it inherited.
	return p.Timeline.Windows && !slices.ContainsFunc(p.Layers(), func(l Layer) bool {
		everyone := p.Ending == record.Replaced || l.Pool.Layer == record.Mmap || l.Pool.Layer == record.Heap || l.Pool.Layer == record.Python
		return !everyone && l.Peak > 0 || l.Peak > little
	})
}

// tooYoung reports whether what looks like the loop of a running process may
// yet turn out to be part of its start-up.
func (p *Process) tooYoung() bool {
	return p.Ending == "" && p.Timeline.Guessed && p.Timeline.Duration < 2*time.Second
}

// running reports whether the process was running when it was last seen.
func (p *Process) running() bool {
	return p.Ending == "" || p.Ending == record.Detached
}

// lastWorkingStep leaves out the last one of a process that has ended. That can take
// in the interpreter's shutdown, whose collector frees what was never garbage.
func (p *Process) lastWorkingStep() int {
	return p.Timeline.Count - int(flag(!p.running()))
}

// censuses leaves out those of an interpreter that is shutting down. A script that ends
// with its loop is not seen to leave it, so they can lie within the last step.
func (p *Process) censuses() series {
	all := p.Readings.host()
	if p.Ending != record.Exited || p.Timeline.Count < 2 {
		return all
	}
	for i := max(all.after(p.Timeline.EndOf(p.lastWorkingStep())), 1); i < len(all); i++ {
		if 10*smallBlocks(all[i]) < 9*smallBlocks(all[i-1]) {
			return all[:i]
		}
	}
	return all
}

func (p *Process) judged() bool {
	needed := 1 + minRises
	if p.Timeline.Windows {
		needed = 2 + minWindowRises
	}
	return p.Timeline.Count >= needed && !p.tooYoung()
}
