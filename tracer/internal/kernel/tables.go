package kernel

import (
	"errors"
	"fmt"
	"time"

	"github.com/cilium/ebpf"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/bpf"
)

// SwapChanges gives the kernel an empty table of changes, and returns the old
// one once no program can be writing to it.
func (k *Kernel) SwapChanges() (*ebpf.Map, error) {
	full, empty := k.changeTables[0], k.changeTables[1]
	if err := k.Changes.Put(uint32(0), empty); err != nil {
		return nil, fmt.Errorf("swap tables of changes: %w", err)
	}
	k.changeTables = [2]*ebpf.Map{empty, full}
	return full, nil
}

// TakeChanges empties a table that SwapChanges has returned.
func (k *Kernel) TakeChanges(table *ebpf.Map, visit func(bpf.KernelChangeKey, bpf.KernelChange)) error {
	var made uint64
	if err := k.ChangesMade.Get(&made); err != nil || made == k.changesTaken {
		return err
	}
	return EachEntry(table.BatchLookupAndDelete, func(key bpf.KernelChangeKey, change bpf.KernelChange) {
		k.changesTaken++
		visit(key, change)
	})
}

// A BatchReader is a map's BatchLookup or BatchLookupAndDelete.
type BatchReader func(cursor *ebpf.MapBatchCursor, keys, values any, opts *ebpf.BatchOptions) (int, error)

// EachEntry calls visit for each entry of a map.
func EachEntry[K, V any](read BatchReader, visit func(K, V)) error {
	const batch = 1024
	keys, values := make([]K, batch), make([]V, batch)
	var cursor ebpf.MapBatchCursor
	for {
		n, err := read(&cursor, keys, values, nil)
		for i := range n {
			visit(keys[i], values[i])
		}
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

// Purge removes the entries of some processes from a table that is keyed by block.
func Purge[V any](table *ebpf.Map, unwanted func(process uint32) bool) error {
	return DeleteFunc(table, func(key bpf.KernelBlockKey, _ V) bool { return unwanted(key.Process) })
}

// DeleteFunc removes the unwanted entries of a table.
func DeleteFunc[K, V any](table *ebpf.Map, unwanted func(K, V) bool) error {
	var keys []K
	err := EachEntry(table.BatchLookup, func(key K, value V) {
		if unwanted(key, value) {
			keys = append(keys, key)
		}
	})
	for err == nil && len(keys) > 0 {
		var n int
		// A probe that is being closed may have got to an entry first.
		n, err = table.BatchDelete(keys, nil)
		if errors.Is(err, ebpf.ErrKeyNotExist) {
			n, err = n+1, nil
		}
		keys = keys[min(n, len(keys)):]
	}
	return err
}

// hostPools has the pools that are not on a GPU.
var hostPools = map[bpf.KernelPool]record.Pool{
	bpf.KernelPoolHOST_POOL:   record.CPUTensor.OnHost(),
	bpf.KernelPoolHEAP_POOL:   record.HeapSample.OnHost(),
	bpf.KernelPoolEXTENT_POOL: record.HeapExtent.OnHost(),
	bpf.KernelPoolCOPY_POOL:   record.Copied.OnHost(),
	bpf.KernelPoolTOUCH_POOL:  record.Touched.OnHost(),
	bpf.KernelPoolTHREAD_POOL: record.StartedThreads.OnHost(),
}

// PoolOf returns the pool that the kernel knows by a number.
func PoolOf(number uint32) record.Pool {
	if number < bpf.MaxDevices {
		return record.Pool{Layer: record.CUDATensor, Device: int(number)}
	}
	return hostPools[bpf.KernelPool(number)]
}

// sweepPeriod spaces out the sweeps, as each reads the whole table of live tensors.
const sweepPeriod = 5 * time.Second

// A Sweeper removes the entries that ended processes have left in the large tables. Its zero value is ready.
type Sweeper struct {
	// ended holds the ids of the processes that await cleanup.
	ended   map[uint32]bool
	sweptAt time.Time
}

// Add has the next sweep remove the entries of a process.
func (s *Sweeper) Add(process uint32) {
	if s.ended == nil {
		s.ended = make(map[uint32]bool)
	}
	s.ended[process] = true
}

// SweepIfDue sweeps if any process awaits cleanup, unless the last sweep is recent.
func (s *Sweeper) SweepIfDue(k *Kernel) error {
	if len(s.ended) == 0 || time.Since(s.sweptAt) <= sweepPeriod {
		return nil
	}
	ended := func(process uint32) bool { return s.ended[process] }
	err := errors.Join(Purge[bpf.KernelBlock](k.Blocks, ended), Purge[bpf.KernelSegment](k.Segments, ended),
		Purge[uint32](k.Generations, ended), Purge[bpf.KernelUnwindRule](k.UnwindRules, ended), Purge[uint32](k.TouchedPages, ended))
	if err != nil {
		return fmt.Errorf("forget ended processes: %w", err)
	}
	clear(s.ended)
	s.sweptAt = time.Now()
	return nil
}
