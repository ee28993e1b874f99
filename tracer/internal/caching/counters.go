package caching

// A Stat is one of the allocator's counters. The job can reset Peak to Current, and the two sums to zero.
type Stat struct {
	Current, Peak, Added, Removed int64
}

// Counters are those of torch.cuda.memory_stats, for one GPU and all pools.
type Counters struct {
	// These count blocks and segments. Expandable segments are not counted.
	Allocations, Segments, ActiveBlocks Stat
	// The rest are bytes. Active takes in the freed blocks that wait for another stream.
	Allocated, Reserved, Active, Requested Stat
	// InactiveSplit is free, in segments that have active blocks. It leaves out expandable segments.
	InactiveSplit Stat
}

// The counters come in arrays of three: all pools, the small pool and the large pool.
const (
	statWords  = 4
	arrayWords = 3 * statWords
	arrayBytes = 8 * arrayWords
)

// The arrays at [Layout.Stats].
const (
	allocationsArray = iota
	segmentsArray
	activeBlocksArray
	_
	allocatedArray
	reservedArray
	firstArrays
)

// The arrays at [Layout.ActiveBytes]. Newer releases have a table between the two runs.
const (
	activeArray = iota
	inactiveSplitArray
	requestedArray
	secondArrays
)

// arrays reads a run of arrays, and returns their sums for all pools. It reports whether each adds up.
func (a *Allocator) arrays(address uint64, count int) ([]Stat, bool) {
	words := make([]uint64, count*arrayWords)
	sound := a.words(address, words)
	sums := make([]Stat, count)
	for i := range sums {
		stat := func(pool int) Stat {
			w := words[i*arrayWords+pool*statWords:]
			return Stat{int64(w[0]), int64(w[1]), int64(w[2]), int64(w[3])}
		}
		all, small, large := stat(0), stat(1), stat(2)
		sums[i] = all
		sound = sound && all.Current == small.Current+large.Current && all.Added == small.Added+large.Added &&
			min(small.Current, large.Current) >= 0 && all.Peak >= all.Current
	}
	return sums, sound
}

// counters reads the counters of the GPU's allocator at an address. It reports whether they agree with one another.
func (a *Allocator) counters(device uint64) (Counters, bool) {
	a.memory.Forget()
	first, firstSound := a.arrays(device+a.Stats, firstArrays)
	second, secondSound := a.arrays(device+a.ActiveBytes, secondArrays)
	c := Counters{
		Allocations: first[allocationsArray], Segments: first[segmentsArray], ActiveBlocks: first[activeBlocksArray],
		Allocated: first[allocatedArray], Reserved: first[reservedArray],
		Active: second[activeArray], InactiveSplit: second[inactiveSplitArray], Requested: second[requestedArray],
	}
	ordered := c.Allocated.Current <= c.Active.Current && c.Requested.Current <= c.Active.Current &&
		c.Active.Current+c.InactiveSplit.Current <= c.Reserved.Current
	return c, firstSound && secondSound && ordered
}

// tries is how often a read is made that the job may have disturbed.
const tries = 8

// Counters returns the counters of a GPU, which is an index into Devices, as they were between two calls of the job's.
func (a *Allocator) Counters(device int) (Counters, error) {
	at := a.Devices[device]
	for range tries {
		if c, sound := a.counters(at); sound && a.blame(at, &c, nil) == nil {
			return c, nil
		}
	}
	return Counters{}, ErrChanged
}

// Peak returns the peak of a GPU's allocated bytes. It is one word, so a busy job cannot disturb the read.
func (a *Allocator) Peak(device int) int64 {
	// Peak is the second word of a Stat.
	return int64(a.word(a.Devices[device] + a.Stats + allocatedArray*arrayBytes + 8))
}

// locked reports whether a thread holds the mutex of a GPU's allocator.
func (a *Allocator) locked(device uint64) bool { return uint32(a.word(device)) != 0 }

// moved returns how many bytes have been allocated or freed since an earlier reading. It is
// unknown if the job has reset the sums.
func (c *Counters) moved(earlier *Counters) (bytes int64, known bool) {
	added, removed := c.Allocated.Added-earlier.Allocated.Added, c.Allocated.Removed-earlier.Allocated.Removed
	return added + removed, min(added, removed) >= 0 && added-removed == c.Allocated.Current-earlier.Allocated.Current
}
