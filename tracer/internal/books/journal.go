// Package books keeps account of the memory that the kernel reports call by
// call: mappings, shared memory and the CUDA driver's allocations.
package books

import "github.com/memphase/memphase/record"

// A Moment places a call in the life of a process.
type Moment struct {
	// Time is the kernel's monotonic clock, in nanoseconds.
	Time     uint64
	Interval uint32
	// Collected is set if Python's collector made the call.
	Collected bool
}

// An Entry is one change to the memory of an origin.
type Entry struct {
	Moment
	record.Change
	taken bool
}

// An Account holds the books of one process.
type Account struct {
	PID int
	// Retired is set once the process's last update has been taken.
	Retired bool

	now     Moment
	journal []*Entry
	// levels sums up all entries, taken or not.
	levels map[record.Pool]int64
	closed bool

	mappings rangeTable[*mapping]
	// displaced holds mappings whose address was seen reused before their munmap.
	displaced   rangeTable[*mapping]
	displacedAt uint64
	prior       Atlas[Use]
	// descriptors holds those that created shared memory.
	descriptors map[uint32]*segment

	device deviceBook
}

// Level returns the bytes that are in a pool now.
func (a *Account) Level(pool record.Pool) int64 {
	return a.levels[pool]
}

// At says when the calls that follow were made.
func (a *Account) At(now Moment) {
	a.now = now
}

// Take removes and returns the entries up to a time, in order.
func (a *Account) Take(until uint64) []Entry {
	var taken []Entry
	n := 0
	for ; n < len(a.journal) && a.journal[n].Time <= until; n++ {
		entry := a.journal[n]
		entry.taken = true
		if entry.Bytes != 0 || entry.Blocks != 0 {
			taken = append(taken, *entry)
		}
	}
	a.journal = append([]*Entry(nil), a.journal[n:]...)
	return taken
}

// Note books a change to a view.
func (a *Account) Note(change record.Change) {
	a.book(change.Origin, change.Bytes, change.Blocks)
}

func (a *Account) book(origin record.Origin, bytes, blocks int64) *Entry {
	entry := &Entry{Moment: a.now, Change: record.Change{Origin: origin, Bytes: bytes, Blocks: blocks}}
	a.journal = append(a.journal, entry)
	if a.levels == nil {
		a.levels = make(map[record.Pool]int64)
	}
	a.levels[origin.Pool] += bytes
	return entry
}

// strike undoes an allocation that turned out to belong to another layer. It
// nearly always comes in time to leave no trace, not even in the peak.
func (a *Account) strike(entry *Entry) {
	if entry.taken {
		a.book(entry.Origin, -entry.Bytes, -entry.Blocks)
	} else {
		a.levels[entry.Pool] -= entry.Bytes
	}
	entry.Bytes, entry.Blocks = 0, 0
}

func origin(layer record.Layer, stack *record.Stack) record.Origin {
	return record.Origin{Pool: record.Pool{Layer: layer, Device: record.NoDevice}, Stack: stack}
}
