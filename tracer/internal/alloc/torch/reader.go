package torch

import (
	"context"
	"errors"
	"os"
	"sync"

	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/caching"
	"github.com/memphase/memphase/tracer/internal/objects"
	"github.com/memphase/memphase/tracer/internal/probe"
)

// A reader reads the CUDA allocator of one process. Its calls can hang, so they are made without the lock of the event loop.
type reader struct {
	pid     int
	library *probe.Library

	mu     sync.Mutex
	memory *remappingMemory
	// allocator is nil until the layout has been found.
	allocator *caching.Allocator
	closed    bool
}

// remappingMemory reads the process's mappings anew only when an address lies in none, for they take longer to read than most lists.
type remappingMemory struct {
	*objects.Memory
	// remapped is set once that has been done for the read under way.
	remapped bool
}

func (m *remappingMemory) ReadAt(data []byte, address int64) (int, error) {
	n, err := m.Memory.ReadAt(data, address)
	if err == nil || m.remapped {
		return n, err
	}
	m.remapped = true
	if err := m.Remap(); err != nil {
		return 0, err
	}
	return m.Memory.ReadAt(data, address)
}

// with runs a read, having found the layout if need be.
func (r *reader) with(read func(*caching.Allocator) error) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return os.ErrProcessDone
	}
	if r.memory == nil {
		memory, err := objects.OpenMemory(context.Background(), r.pid, caching.CacheSize)
		if err != nil {
			return err
		}
		r.memory = &remappingMemory{Memory: memory}
	}
	r.memory.remapped = false
	if r.allocator == nil {
		symbol, err := r.library.AddressOf(r.pid, r.library.Variables[caching.Symbol])
		if err != nil {
			return err
		}
		layout, err := caching.Find(r.memory, symbol)
		if err != nil {
			return err
		}
		layout.Devices = layout.Devices[:min(len(layout.Devices), int(bpf.MaxDevices))]
		r.allocator = caching.New(r.memory, layout)
	}
	err := read(r.allocator)
	// A layout that was found while no block was live may be wrong about the live ones.
	if errors.Is(err, caching.ErrDamaged) {
		r.allocator = nil
	}
	return err
}

func (r *reader) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed = true; r.memory != nil {
		r.memory.Close()
	}
}

// A survey is one look at all GPUs.
type survey struct {
	layout  caching.Layout
	devices []deviceSurvey
}

type deviceSurvey struct {
	// counters is nil if the job never held still.
	counters *caching.Counters
	peak     int64
	live     []caching.Block
	private  []alloctable.Range
}

func (r *reader) survey(pools *poolListers) (s survey, err error) {
	err = r.with(func(a *caching.Allocator) (err error) {
		s = survey{a.Layout, make([]deviceSurvey, len(a.Devices))}
		for i := range s.devices {
			d := &s.devices[i]
			if d.live, err = a.Live(i); err != nil {
				return err
			}
			d.private, d.peak = pools[i].list(a, i, d.live), a.Peak(i)
			if counters, err := a.Counters(i); err == nil {
				d.counters = &counters
			}
		}
		return nil
	})
	return s, err
}

// snapshot returns all the blocks of a GPU. Of a job that does not hold still it returns only the
// allocated ones, which need not add up, and whole is unset.
func (r *reader) snapshot(device int) (s caching.Snapshot, whole bool, err error) {
	err = r.with(func(a *caching.Allocator) (err error) {
		if device < 0 || device >= len(a.Devices) {
			return caching.ErrUnused
		}
		s, err = a.Snapshot(device)
		if whole = err == nil; errors.Is(err, caching.ErrChanged) {
			s.Blocks, err = a.Live(device)
		}
		return err
	})
	return s, whole, err
}
