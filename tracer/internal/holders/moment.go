package holders

import (
	"cmp"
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
	live   []caching.Block
	claims []claim
	// blur is the bytes that were allocated, freed or assigned while it was read. It is zero if the job held still.
	blur int64
}

// A claim says that a holder has some data. Of two claims to one block, the cheaper counts.
type claim struct {
	data   objects.Data
	holder *record.Holder
	role   record.Role
	cost   uint32
}

// sharpestMoment reads a GPU until the job holds still, or for some time. It returns nil if no reading succeeds.
func (g *gpuSurvey) sharpestMoment(device int, parameters, others []*variable) (best *moment) {
	const leastTries, mostTries, patience = 4, 64, 200 * time.Millisecond
	for n, start := 0, time.Now(); n < mostTries && g.ctx.Err() == nil; n++ {
		if best != nil && (best.blur == 0 || n >= leastTries && time.Since(start) > patience) {
			break
		}
		if m := g.readMoment(device, parameters, others); m != nil && (best == nil || m.blur < best.blur) {
			best = m
		}
	}
	return best
}

// readMoment returns nil if the allocator changed too fast to be read.
func (g *gpuSurvey) readMoment(device int, parameters, others []*variable) *moment {
	opening, err := g.allocator.Counters(device)
	// The list must fit into the memory of the search.
	if err != nil || opening.Allocations.Current > int64(g.blocks.most) {
		return nil
	}
	// Parameters are many and take long to read. The other variables change faster, so they are read nearer to the moment.
	before := slices.Concat(readVariables(g.runtime, parameters), readVariables(g.runtime, others))
	live, err := g.allocator.Live(device)
	if err != nil {
		return nil
	}
	counters, err := g.allocator.Counters(device)
	if err != nil {
		return nil
	}
	m := &moment{live: live, Allocated: record.Allocated{
		Pool: record.CUDATensor.On(device), Time: time.Now(), Bytes: counters.Allocated.Current, Blocks: counters.Allocations.Current,
	}}
	after := readVariables(g.runtime, others)
	after = append(readVariables(g.runtime, parameters), after...)
	closing, err := g.allocator.Counters(device)
	if err != nil {
		return nil
	}

	// The job may have reset the sums.
	distance := func(a, b int64) int64 { return max(a-b, b-a) }
	m.blur = distance(opening.Allocated.Added, closing.Allocated.Added) + distance(opening.Allocated.Removed, closing.Allocated.Removed)
	for i, v := range slices.Concat(parameters, others) {
		m.compare(claim{before[i].own, v.holder, v.role, v.cost}, after[i].own)
		m.compare(claim{before[i].gradient, v.gradient, record.Gradient, v.cost + costs[objects.Gradient]}, after[i].gradient)
	}
	return m
}

// compare keeps a claim from before the moment if the holder has the same data after it.
func (m *moment) compare(c claim, after objects.Data) {
	switch {
	case c.data.Pool != m.Pool && after.Pool != m.Pool:
	case c.data == after:
		m.claims = append(m.claims, c)
	default:
		m.blur += max(c.data.Size, after.Size)
	}
}

// blockAround returns the block that an address lies in, or nil.
func (m *moment) blockAround(address uint64) *caching.Block {
	i, _ := slices.BinarySearchFunc(m.live, address, func(b caching.Block, address uint64) int { return cmp.Compare(b.End()-1, address) })
	if i == len(m.live) || m.live[i].Address > address {
		return nil
	}
	return &m.live[i]
}
