package search

import (
	"context"
	"errors"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/caching"
	"github.com/memphase/memphase/tracer/internal/objects"
)

// ReadMaps returns a map with no holders of each GPU on which a process has reserved memory. symbol is the
// address of [caching.Symbol]. The errors are those of that package, or of reading the process.
func ReadMaps(ctx context.Context, pid int, symbol uint64) (maps []record.GPUMap, err error) {
	// A busy allocator can look unused, unknown or damaged, but not for long.
	const leastTries, pause, patience, cache = 8, 5 * time.Millisecond, 5 * time.Second, 1 << 20
	memory, err := objects.OpenMemory(ctx, pid, cache)
	if err != nil {
		return nil, err
	}
	defer memory.Close()
	for n, start := 1, time.Now(); ; n++ {
		maps, err = readMaps(memory, symbol)
		moving := errors.Is(err, caching.ErrChanged) && time.Since(start) < patience
		if err == nil || n >= leastTries && !moving {
			return maps, err
		}
		time.Sleep(pause)
		if err := errors.Join(ctx.Err(), memory.Remap()); err != nil {
			return nil, err
		}
	}
}

func readMaps(memory *objects.Memory, symbol uint64) (maps []record.GPUMap, err error) {
	layout, err := caching.Find(memory, symbol)
	if err != nil {
		return nil, err
	}
	allocator := caching.New(memory, layout)
	for device := range layout.Devices {
		m, err := allocator.Map(device)
		if err != nil {
			return nil, err
		}
		if len(m.Segments) > 0 {
			maps = append(maps, m)
		}
	}
	if maps == nil {
		return nil, caching.ErrUnused
	}
	return maps, nil
}
