package chart

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// A Series is one band or line of a chart.
type Series struct {
	// Name is a layer, or one of the names below.
	Name string
	// OnGPU is set if the chart is a GPU's. Its Device may still be unknown.
	OnGPU  bool
	Device int
}

// The series that are no layers. The first four are stacked on the layers.
const (
	// Files are the resident pages of libraries and other mapped files.
	Files = "mapped files"
	// Rest is what else is resident, such as stacks, and what the allocator keeps.
	Rest = "all else"
	// Context is what NVML sees of the process beyond its layers.
	Context = "context"
	Others  = "other processes"
	// Allocated and Resident are lines: the peak of a GPU's tensors, and of the host's pages.
	Allocated = "allocated at the peak"
	Resident  = "resident at the peak"
	// inFull follows the name of a layer, in that of a line. Its band has only what is resident.
	inFull = ", resident or not"
)

// IsLine reports whether a series stands alone. The others of a chart are stacked.
func (s Series) IsLine() bool { return s.Name == Allocated || s.Name == Resident || s.InFull() }

// InFull reports whether a series is the line of one of the host's layers, resident or not.
func (s Series) InFull() bool { return strings.HasSuffix(s.Name, inFull) }

// A sampler knows the levels after each interval.
type sampler struct {
	*Subject
	series []Series
	usage  map[record.Pool]record.Usage
	detail record.Gauge[record.Detail]
	scan   cursor
	// heapAtScan is the part of the heap that is seen call by call, as it was then.
	heapAtScan int64
	// residentAtScan is all that was resident then.
	residentAtScan int64
	// own and whole are NVML's answers on the process and on the GPU, by device.
	own, whole map[int]*cursor
	cgroup     cursor
	// ends and peaks are the series at the end of the interval, and at their highest in it.
	ends, peaks []int64
	// pools have stacks. heights are theirs in the interval, and highest so far.
	pools            []record.Pool
	heights, highest []Height
	// cuts has the most that each line of a layer in full has been above its band.
	cuts map[string]int64
}

// A cursor moves through readings in order, and has the one in force.
type cursor struct {
	rest    []*observed.Reading
	current *observed.Reading
}

func (f *cursor) advance(now time.Time) (moved bool) {
	for f != nil && len(f.rest) > 0 && !f.rest[0].Time.After(now) {
		f.current, f.rest, moved = f.rest[0], f.rest[1:], true
	}
	return moved
}

// nearest lets the first reading stand for the time before it too. It may be nil.
func (f *cursor) nearest() *observed.Reading {
	if f.current == nil && len(f.rest) > 0 {
		return f.rest[0]
	}
	return f.current
}

func (f *cursor) last() *observed.Reading {
	if len(f.rest) > 0 {
		return f.rest[len(f.rest)-1]
	}
	return f.current
}

func newSampler(s *Subject) *sampler {
	g := &sampler{Subject: s, usage: make(map[record.Pool]record.Usage), own: make(map[int]*cursor), whole: make(map[int]*cursor)}
	g.cuts = make(map[string]int64)
	g.findReadings()

	var devices []int
	var host []Series
	layers := s.Process.Layers
	for _, l := range layers {
		if hasStacks(l.Pool) && s.Filter.HasPool(l.Pool) {
			g.pools = append(g.pools, l.Pool)
		}
		switch {
		case l.Peak == 0 || !s.Filter.HasPool(l.Pool):
		case !l.Pool.Layer.IsOnDevice():
			host = append(host, Series{string(l.Pool.Layer), false, record.NoDevice})
		case !slices.Contains(devices, l.Pool.Device):
			devices = append(devices, l.Pool.Device)
		}
	}
	for _, device := range devices {
		add := func(name string) { g.series = append(g.series, Series{name, true, device}) }
		first := len(g.series)
		for _, l := range layers {
			if l.Pool.Layer.IsOnDevice() && l.Pool.Device == device && l.Peak > 0 && s.Filter.HasPool(l.Pool) {
				add(string(l.Pool.Layer))
			}
		}
		if g.own[device] != nil && s.Filter.Layers == nil {
			add(Context)
			add(Others)
		}
		if g.series[first].Name == string(record.CUDATensor) {
			add(Allocated)
		}
	}
	g.series = append(g.series, hostSeries(host, s.Filter.Layers == nil)...)
	g.heights, g.highest = make([]Height, len(g.pools)), make([]Height, len(g.pools))
	g.ends, g.peaks = make([]int64, len(g.series)), make([]int64, len(g.series))
	return g
}

func (g *sampler) findReadings() {
	add := func(cursors map[int]*cursor, device int, r *observed.Reading) {
		if cursors[device] == nil {
			cursors[device] = new(cursor)
		}
		cursors[device].rest = append(cursors[device].rest, r)
	}
	devices := make(map[string]int)
	for _, r := range g.Process.Observed.History.Readings {
		switch {
		case r.Scope == record.HostScope:
			g.scan.rest = append(g.scan.rest, new(observed.NewReading(r)))
		case r.Scope == record.GPUScope && r.Total != record.Unknown && r.Lines[record.Traced] != record.Unknown:
			add(g.own, r.Device, new(observed.NewReading(r)))
			devices[r.Subject] = r.Device
		}
	}
	// The readings of a GPU or a cgroup are in the history of any of its processes.
	for p := range g.Analysis.All() {
		for _, r := range p.Observed.History.Readings {
			if device, used := devices[r.Subject]; used && r.Scope == record.DeviceScope && r.Total != record.Unknown {
				add(g.whole, device, new(observed.NewReading(r)))
			} else if r.Scope == record.CgroupScope {
				reading := observed.NewReading(r)
				if _, member := reading.Processes.Of(g.Process.PID); member {
					g.cgroup.current = &reading
				}
			}
		}
	}
	for _, f := range g.whole {
		slices.SortStableFunc(f.rest, func(a, b *observed.Reading) int { return a.Time.Compare(b.Time) })
	}
}

func (g *sampler) limits() map[int]int64 {
	limits := make(map[int]int64)
	for device, f := range g.whole {
		if figures := f.last().Figures; figures[record.Limit] > 0 {
			limits[device] = figures[record.Limit] - max(0, figures[record.Reserved])
		}
	}
	if r := g.cgroup.current; r != nil && r.Figures[record.Limit] > 0 {
		limits[record.NoDevice] = r.Figures[record.Limit]
	}
	return limits
}

func (g *sampler) add(interval *record.Interval, phase string) {
	if g.scan.advance(interval.Start) {
		g.heapAtScan, g.residentAtScan = g.usage[record.Heap.OnHost()].Live, g.resident().Live
	}
	for device, f := range g.own {
		f.advance(interval.Start)
		g.whole[device].advance(interval.Start)
	}
	for _, u := range interval.Usage {
		g.usage[u.Pool] = u
	}
	g.detail.Extend(interval.Probing.Detail)
	for i, s := range g.series {
		end, peak := g.read(s)
		// The cache is at its lowest when the tensors peak, and their sum hardly moves.
		if s.Name == string(record.CUDACache) && i > 0 && g.series[i-1] == (Series{string(record.CUDATensor), true, s.Device}) {
			peak = g.ends[i-1] + end - g.peaks[i-1]
		}
		g.ends[i], g.peaks[i] = max(0, end), max(0, peak)
	}
	resident := g.resident()
	g.fitHost(g.ends, resident.Live)
	g.fitHost(g.peaks, resident.Peak)
	for i, pool := range g.pools {
		g.heights[i] = Height{g.level(pool) + g.usage[pool].Peak - g.usage[pool].Live, cmp.Or(phase, "other")}
		g.highest[i].raise(g.heights[i])
	}
	for _, u := range interval.Usage {
		u.Peak = u.Live
		g.usage[u.Pool] = u
	}
}

func (g *sampler) read(s Series) (end, peak int64) {
	u, offset := g.usage[record.PoolNamed(strings.TrimSuffix(s.Name, inFull), s.Device)], int64(0)
	switch s.Name {
	case Allocated, string(record.CUDATensor):
		u, offset = g.usage[record.CUDATensor.On(s.Device)], -g.usage[record.Unmapped.On(s.Device)].Live
	case Resident:
		u = g.resident()
	case Files:
		u = g.usage[record.ResidentFile.OnHost()]
	case Context:
		if r := g.own[s.Device].current; r != nil {
			offset = r.Untraced()
		}
	case Others:
		if f := g.whole[s.Device]; f != nil && f.current != nil {
			own, _ := f.current.Processes.Of(g.Process.PID)
			offset = f.current.Total - own
		}
	case string(record.Heap):
		offset = g.smallBlocks()
	case string(record.Mmap):
		resident := g.resident()
		u.Live, u.Peak = g.touched(u.Live, resident.Live), g.touched(u.Peak, resident.Peak)
	case string(record.Shm):
		// A file that is no longer mapped takes memory all the same, but none of the process's pages.
		if pages := g.usage[record.ResidentShmem.OnHost()]; g.resident().Peak > 0 {
			g.noteCut(record.Shm, u.Peak-pages.Peak)
			u.Live, u.Peak = min(u.Live, pages.Live), min(u.Peak, pages.Peak)
		}
	}
	return u.Live + offset, u.Peak + offset
}

// smallBlocks is what the last scan found on the heap, beyond the blocks whose calls are seen.
func (g *sampler) smallBlocks() int64 {
	switch scan := g.scan.nearest(); {
	case scan == nil:
		return 0
	case scan != g.scan.current:
		return scan.Lines[string(record.Heap)] - g.usage[record.Heap.OnHost()].Live
	default:
		return scan.Lines[string(record.Heap)] - g.heapAtScan
	}
}

// level returns what the usages of a pool should add up to.
func (g *sampler) level(pool record.Pool) int64 {
	if pool.Layer == record.Heap {
		return g.usage[pool].Live + g.smallBlocks()
	}
	return g.usage[pool].Live
}

func (g *sampler) paused() bool {
	return g.detail.Last == record.Paused
}
