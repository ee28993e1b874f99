package objects

import (
	"encoding/binary"
	"io"
	"slices"
)

// A Collector is where an interpreter keeps the state of its garbage collector.
type Collector struct {
	// enabled is the address of its switch, and generations and statistics those of the two arrays.
	enabled, generations, statistics uint64
	// history is set from 3.15, which has a pointer in the place of the statistics. It leads to those of the last few runs.
	history uint64
}

// The state has its switch, three generations, one for frozen objects, the
// statistics of the three, and a flag. Before the fourth there may be a pointer to the first.
const (
	generationSize  = 24
	statisticsSize  = 24
	generationCount = 3
)

// A history has for each generation a ring of runs, and a word. Each run has the count of collections so far.
const runSize, runCollections = 64, 16

var runsKept = [generationCount]uint64{11, 3, 3}

// Collector finds the main interpreter's collector by its shape. It can miss one that is busy, and then returns nil.
func (r *Runtime) Collector() *Collector {
	h := r.Heap
	isRing := func(head uint64) bool {
		return h.nextLink(head) != 0 && h.previousLink(head) != 0 && h.previousLink(h.nextLink(head)) == head
	}
	interpreter, switchBefore := r.interpreters[len(r.interpreters)-1], uint64(12)
	if h.layout.minor >= 15 {
		switchBefore = 8
	}
	for at := interpreter; at < interpreter+interpreterReach; at += 8 {
		// The youngest changes too fast to be checked.
		if h.nextLink(at) == 0 || !isRing(at+generationSize) || !isRing(at+2*generationSize) || uint32(h.int32(at-switchBefore)) > 1 {
			continue
		}
		frozen := at + generationCount*generationSize
		if h.word(frozen) == at {
			frozen += 8
		}
		c := &Collector{enabled: at - switchBefore, generations: at, statistics: frozen + generationSize}
		if h.layout.minor >= 15 {
			c.history = h.word(c.statistics)
		}
		if isRing(frozen) && uint32(h.int32(c.Collecting())) <= 1 && r.listNear(c.Collecting()) {
			return c
		}
	}
	return nil
}

// listNear reports whether gc.garbage follows the flag, as it does in every release.
func (r *Runtime) listNear(flag uint64) bool {
	h := r.Heap
	for at := flag + 8; at <= flag+16; at += 8 {
		if t := h.At(h.word(at)).Type; t != nil && t.Name == "list" {
			return true
		}
	}
	return false
}

// Collecting returns the address of the 32-bit flag that is set during a run.
func (c *Collector) Collecting() uint64 {
	if c.history != 0 {
		return c.statistics + 8
	}
	return c.statistics + generationCount*statisticsSize
}

// A CollectorState is what gc.isenabled and gc.get_stats would say.
type CollectorState struct {
	// On is unset if the collector is disabled, or its threshold is zero.
	On bool
	// Runs counts all collections, and FullRuns the collections of the oldest generation.
	Runs, FullRuns int64
}

// Read reads the state from the memory of the process.
func (c *Collector) Read(memory io.ReaderAt) (state CollectorState, ok bool) {
	start := c.enabled
	data := make([]byte, c.Collecting()-start)
	if _, err := memory.ReadAt(data, int64(start)); err != nil {
		return state, false
	}
	threshold := binary.LittleEndian.Uint32(data[c.generations-start+collectorHeader:])
	state.On = binary.LittleEndian.Uint32(data) != 0 && threshold != 0
	if c.history != 0 {
		return state, c.readHistory(memory, &state)
	}
	for generation := range uint64(generationCount) {
		state.FullRuns = int64(binary.LittleEndian.Uint64(data[c.statistics-start+generation*statisticsSize:]))
		state.Runs += state.FullRuns
	}
	return state, true
}

func (c *Collector) readHistory(memory io.ReaderAt, state *CollectorState) (ok bool) {
	at := c.history
	for _, runs := range runsKept {
		ring := make([]byte, runs*runSize)
		if _, err := memory.ReadAt(ring, int64(at)); err != nil {
			return false
		}
		state.FullRuns = 0
		for run := range slices.Chunk(ring, runSize) {
			state.FullRuns = max(state.FullRuns, int64(binary.LittleEndian.Uint64(run[runCollections:])))
		}
		state.Runs, at = state.Runs+state.FullRuns, at+runs*runSize+8
	}
	return true
}
