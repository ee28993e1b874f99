// Package alloctable holds the allocations that the kernel reports call by call: mappings, shared
// memory and the CUDA driver's blocks. They share one table because a byte can move between their
// layers, as when a mapping is pinned, and must be in only one of them at a time.
package alloctable

import "github.com/memphase/memphase/record"

// A Table holds the allocations of one process.
type Table struct {
	PID int
	// Retired is set once the process's last update has been taken.
	Retired bool

	Driver *Driver
	Cache  *Cache

	journal *journal
	closed  bool

	mappings rangeTable[*mapping]
	// displaced holds mappings whose address was seen reused before their munmap.
	displaced   rangeTable[*mapping]
	displacedAt uint64
	prior       RangeMap[Use]
	// descriptors holds the file descriptors that created shared memory.
	descriptors map[uint32]*shmObject
}

// New returns the empty table of a process.
func New(pid int) *Table {
	t := &Table{PID: pid, Driver: new(Driver), Cache: new(Cache), journal: &journal{levels: make(map[record.Pool]int64)}}
	t.resetDriver()
	return t
}

// resetDriver forgets the driver's blocks and the cache. Their entries and levels stay.
func (t *Table) resetDriver() {
	*t.Driver = Driver{journal: t.journal, cache: t.Cache, mappings: &t.mappings}
	*t.Cache = Cache{journal: t.journal, blocks: &t.Driver.ranges, private: privatePools{asleep: make(map[int]bool)}}
}

// Level returns the bytes that are in a pool now.
func (t *Table) Level(pool record.Pool) int64 {
	return t.journal.levels[pool]
}

// At says when the calls that follow were made.
func (t *Table) At(now Moment) {
	t.journal.now = now
}

// Take removes and returns the entries up to a time, in order.
func (t *Table) Take(until uint64) []Entry {
	return t.journal.take(until)
}

// Note records a change in a view.
func (t *Table) Note(change record.Change) {
	t.journal.add(change.Origin, change.Bytes, change.Blocks)
}

// OnDevice returns the bytes that the process has on each GPU, as far as the
// calls that were seen can tell. ok is unset until PyTorch has said what it has
// just released.
func (t *Table) OnDevice() (bytes map[int]int64, ok bool) {
	bytes = make(map[int]int64)
	for pool, level := range t.journal.levels {
		switch {
		case pool.Layer == record.CUDACache, pool.Layer == record.CUDADriver:
			bytes[pool.Device] += level
		case pool.View == record.Unmapped, pool.View == record.Managed:
			bytes[pool.Device] -= level
		}
	}
	if bytes[record.NoDevice] == 0 {
		delete(bytes, record.NoDevice)
	}
	return bytes, t.Cache.suspect == nil || t.Cache.suspect.taken
}
