package interval

import (
	"cmp"
	"maps"
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/kernel"
)

// LiveBytes holds the live memory of a process by origin.
type LiveBytes map[record.Origin]live

type live struct {
	bytes, blocks, born int64
	// since is when the origin last came to hold anything, and latest its latest birth.
	since, latest uint64
	freedAt       *record.Stack
}

// A movement is what became of an origin's memory in some part of an interval.
type movement struct {
	record.Change
	born, died int64
}

func (t *tensorSum) movement() movement {
	return movement{record.Change{Origin: t.Origin, Bytes: t.Allocated - t.Freed, Blocks: t.Born - t.Died}, t.Born, t.Died}
}

func entryMovement(e *alloctable.Entry) movement {
	return movement{e.Change, max(e.Blocks, 0), max(-e.Blocks, 0)}
}

// add applies a movement. at is the process's stack at that time.
func (all LiveBytes) add(m movement, when uint64, at *record.Stack) {
	if listed := m.Pool.Layer != "" && m.Pool.Layer != record.CUDACache || m.Pool.View == record.Segments; !listed {
		return
	}
	s, known := all[m.Origin]
	if !known {
		s.since = when
	}
	s.bytes, s.blocks, s.born = s.bytes+m.Bytes, s.blocks+m.Blocks, s.born+m.born
	if m.died > 0 {
		s.freedAt = at
	}
	if m.born > 0 {
		s.latest = max(s.latest, when)
	}
	all[m.Origin] = s
	if s.bytes == 0 && s.blocks == 0 {
		delete(all, m.Origin)
	}
}

// AddBlock adds one block, which was born at some time.
func (all LiveBytes) AddBlock(origin record.Origin, bytes int64, born uint64) {
	old := all[origin]
	all[origin] = live{
		bytes: old.bytes + bytes, blocks: old.blocks + 1, born: old.born + 1,
		since: min(cmp.Or(old.since, born), born), latest: max(old.latest, born),
	}
}

// Sum returns the bytes in a pool.
func (all LiveBytes) Sum(pool record.Pool) (bytes int64) {
	for origin, s := range all {
		if origin.Pool == pool {
			bytes += s.bytes
		}
	}
	return bytes
}

// Agrees reports whether each origin of a pool has the same bytes in another account, which is all of that pool.
func (all LiveBytes) Agrees(pool record.Pool, other LiveBytes) bool {
	for origin, s := range other {
		if all[origin].bytes != s.bytes {
			return false
		}
	}
	return all.Sum(pool) == other.Sum(pool)
}

// Replace gives a pool other origins, which are all of that pool.
func (all LiveBytes) Replace(pool record.Pool, origins LiveBytes) {
	maps.DeleteFunc(all, func(origin record.Origin, _ live) bool { return origin.Pool == pool })
	maps.Copy(all, origins)
}

// Settle brings a pool to a total that is known, at the cost of its memory that has no stack.
func (all LiveBytes) Settle(pool record.Pool, total int64, when uint64) {
	all.add(movement{Change: record.Change{Origin: record.Origin{Pool: pool}, Bytes: total - all.Sum(pool)}}, when, nil)
}

// forgetTensors returns the changes that leave no CPU tensor and no CUDA tensor with a stack, but for the kept ones. CUDA tensors stay in their GPU's total.
func (all LiveBytes) forgetTensors(when uint64, kept KeptStacks) (changes []record.Change) {
	for origin, s := range all {
		if origin.Pool.Layer == record.CPUTensor && !kept.OnHost || !kept.OnGPUs && origin.Pool.Layer == record.CUDATensor && origin.Stack != nil {
			changes = append(changes, record.Change{Origin: origin, Bytes: -s.bytes, Blocks: -s.blocks})
			if origin.Pool.Layer == record.CUDATensor {
				changes = append(changes, record.Change{Origin: record.Origin{Pool: origin.Pool}, Bytes: s.bytes, Blocks: s.blocks})
			}
		}
	}
	for _, c := range changes {
		all.add(movement{Change: c}, when, nil)
	}
	return changes
}

// How many origins of each pool a snapshot lists: a routine one, and one of a peak or a failure.
const RoutineOrigins, MostOrigins = 24, 256

// List returns up to 2*most origins of each pool: half by their bytes, and half by their blocks.
func (all LiveBytes) List(most int, clock kernel.Clock) (listed []record.LiveMemory) {
	byPool := make(map[record.Pool][]record.LiveMemory)
	for origin, s := range all {
		if s.bytes > 0 {
			byPool[origin.Pool] = append(byPool[origin.Pool], record.LiveMemory{
				Change: record.Change{Origin: origin, Bytes: s.bytes, Blocks: s.blocks},
				Since:  clock.Wall(s.since), Born: s.born, Latest: clock.Wall(max(s.since, s.latest)), FreedAt: s.freedAt,
			})
		}
	}
	for _, pool := range slices.SortedFunc(maps.Keys(byPool), record.Pool.Compare) {
		some := byPool[pool]
		slices.SortFunc(some, func(a, b record.LiveMemory) int {
			return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), a.Since.Compare(b.Since))
		})
		if len(some) > 2*most {
			slices.SortStableFunc(some[most:], func(a, b record.LiveMemory) int { return cmp.Compare(b.Blocks, a.Blocks) })
		}
		listed = append(listed, some[:min(len(some), 2*most)]...)
	}
	return listed
}

// Levels returns the sum of each pool that holds anything.
func (all LiveBytes) Levels() (levels []record.Level) {
	sums := make(map[record.Pool]int64)
	for origin, s := range all {
		sums[origin.Pool] += s.bytes
	}
	for _, pool := range slices.SortedFunc(maps.Keys(sums), record.Pool.Compare) {
		if sums[pool] > 0 {
			levels = append(levels, record.Level{Pool: pool, Bytes: sums[pool]})
		}
	}
	return levels
}
