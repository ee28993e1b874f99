package holders

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/caching"
	"github.com/memphase/memphase/tracer/internal/objects"
)

// A moment is one reading of a GPU's counters, with its blocks, and what the variables had both before and after.
type moment struct {
	record.Allocated
	// live is ordered by address.
	live []caching.Block
	// gpuMap is set if the target has asked for maps. Its allocated blocks are the live ones.
	gpuMap *record.GPUMap
	claims []claim
	// blur measures the bytes that were allocated, freed or assigned while it was read. It is zero if the job held still.
	blur int64
	// opening has the counters from before it.
	opening caching.Counters
}

// A claim says that a holder has some data. Of two claims to one block, the cheaper counts.
type claim struct {
	data   objects.Data
	holder *record.Holder
	role   record.Role
	cost   uint32
	description
}

// retryPause lets a job go on that has lost its core in the middle of a call of the allocator.
const retryPause = 5 * time.Millisecond

// findAllocator reports whether the allocator was found. It goes by fresh mappings, as the blocks may lie in new ones.
func (g *gpuSurvey) findAllocator() bool {
	// A busy allocator can look like an unknown one.
	const tries = 6
	memory := g.runtime.Heap.Memory
	for range tries {
		if memory.Remap() != nil {
			break
		}
		layout, err := caching.Find(memory, g.symbol)
		if err == nil && (g.allocator == nil || slices.Equal(layout.Devices, g.allocator.Devices)) {
			g.allocator = caching.New(memory, layout)
			return true
		}
		// A CUDA build may never use a GPU.
		if len(g.seen) == 0 {
			break
		}
		time.Sleep(retryPause)
	}
	return false
}

// sharpestMoment reads a GPU until the job holds still, or for some time. It returns nil if no reading succeeds.
func (g *gpuSurvey) sharpestMoment(device int, parameters, others []*variable) (best *moment) {
	const leastTries, mostTries, patience, mostFinds = 8, 64, 200 * time.Millisecond, 3
	start, finds := time.Now(), 0
	for n := 0; n < mostTries && g.ctx.Err() == nil; n++ {
		if best != nil && (best.blur == 0 || n >= leastTries && time.Since(start) > patience) {
			break
		}
		switch m, err := g.readMoment(device, parameters, others); {
		case errors.Is(err, caching.ErrChanged):
			time.Sleep(retryPause)
		case err != nil:
			if finds++; finds > mostFinds || !g.findAllocator() {
				return best
			}
		case best == nil || m.blur < best.blur:
			best = m
		}
	}
	return best
}

func (g *gpuSurvey) readMoment(device int, parameters, others []*variable) (*moment, error) {
	opening, err := g.allocator.Counters(device)
	if err != nil {
		return nil, err
	}
	// The list must fit into the memory of the search.
	if opening.Allocations.Current > int64(g.blocks.most) {
		return nil, caching.ErrTooMany
	}
	// Parameters are many and take long to read. The other variables change faster, so they are read nearer to the moment.
	before := slices.Concat(readVariables(g.runtime, parameters), readVariables(g.runtime, others))
	read := g.readLive
	if g.Map != nil {
		read = g.readMap
	}
	m, err := read(device)
	if err != nil {
		return nil, err
	}
	after := readVariables(g.runtime, others)
	after = append(readVariables(g.runtime, parameters), after...)
	closing, err := g.allocator.Counters(device)
	if err != nil {
		return nil, err
	}

	m.opening = opening
	// The job may have reset the sums.
	distance := func(a, b int64) int64 { return max(a-b, b-a) }
	m.blur = distance(opening.Allocated.Added, closing.Allocated.Added) + distance(opening.Allocated.Removed, closing.Allocated.Removed)
	for i, v := range slices.Concat(parameters, others) {
		own := claim{holder: v.holder, role: v.role, cost: v.cost, description: description{path: v.whole}}
		gradient := claim{holder: v.gradient, role: record.Gradient, cost: v.cost + costs[objects.Gradient], description: description{path: v.wholeGradient}}
		m.compare(own, before[i].own, after[i].own)
		m.compare(gradient, before[i].gradient, after[i].gradient)
	}
	return m, nil
}

// readLive begins a moment with the allocated blocks and their total.
func (g *gpuSurvey) readLive(device int) (*moment, error) {
	live, err := g.allocator.Live(device)
	if err != nil {
		return nil, err
	}
	counters, err := g.allocator.Counters(device)
	if err != nil {
		return nil, err
	}
	// Any list passes for right if the job has meanwhile moved more bytes than it has.
	if len(live) == 0 && counters.Allocations.Current > 0 {
		return nil, caching.ErrDamaged
	}
	total := totalOf(live, &counters)
	total.Pool, total.Time = record.CUDATensor.On(device), time.Now()
	return &moment{live: live, Allocated: total}, nil
}

// totalOf returns a total that has room for every block of a list. The list of a busy job lacks blocks that died while it
// was read, so the counters are the better total, unless the job has since freed more than it has allocated.
func totalOf(live []caching.Block, counters *caching.Counters) record.Allocated {
	listed := record.Allocated{Blocks: int64(len(live))}
	for _, b := range live {
		listed.Bytes += b.Size
	}
	if counters.Allocated.Current > listed.Bytes && counters.Allocations.Current > listed.Blocks {
		return record.Allocated{Bytes: counters.Allocated.Current, Blocks: counters.Allocations.Current}
	}
	return listed
}

// readMap begins a moment with a map, whose blocks give the total.
func (g *gpuSurvey) readMap(device int) (*moment, error) {
	gpuMap, err := g.allocator.Map(device)
	if err != nil {
		return nil, err
	}
	m := &moment{gpuMap: &gpuMap, Allocated: record.Allocated{Pool: record.CUDATensor.On(device), Time: gpuMap.Time}}
	m.Bytes, m.Blocks = gpuMap.Sum(record.BlockAllocated)
	for b := range gpuMap.AllocatedBlocks {
		m.live = append(m.live, caching.Block{Address: b.Address, Size: b.Size, Requested: b.Requested, State: caching.Allocated})
	}
	return m, nil
}

// compare completes a claim and keeps it, if the holder has the same data before the moment and after it.
func (m *moment) compare(c claim, before, after content) {
	// A variable that has changed loses its row, which is worse than the same bytes moving elsewhere.
	const weight = 8
	switch c.data = before.data; {
	case c.data.Pool != m.Pool && after.data.Pool != m.Pool:
	case c.data == after.data:
		if before.shape == after.shape {
			c.shape = after.shape
		}
		m.claims = append(m.claims, c)
	default:
		m.blur += weight * max(c.data.Size, after.data.Size)
	}
}

// stillSince returns the pools of the maps whose allocator has not moved since, as when the job waits for its GPU.
func (g *gpuSurvey) stillSince(moments []*moment) map[record.Pool]bool {
	still := make(map[record.Pool]bool)
	for _, m := range moments {
		if m.gpuMap != nil {
			now, err := g.allocator.Counters(m.Pool.Device)
			still[m.Pool] = err == nil && now == m.opening
		}
	}
	return still
}

// blockAround returns the block that an address lies in, or nil.
func (m *moment) blockAround(address uint64) *caching.Block {
	i, _ := slices.BinarySearchFunc(m.live, address, func(b caching.Block, address uint64) int { return cmp.Compare(b.End()-1, address) })
	if i == len(m.live) || m.live[i].Address > address {
		return nil
	}
	return &m.live[i]
}
