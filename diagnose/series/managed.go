package series

import (
	"slices"

	"github.com/memphase/memphase/record"
)

// managedBytes has the live managed memory of each stack that has any.
type managedBytes map[*record.Stack]int64

func (m managedBytes) add(c record.Change) {
	if c.Pool.View != record.Managed {
		return
	}
	if m[c.Stack] += c.Bytes; m[c.Stack] <= 0 {
		delete(m, c.Stack)
	}
}

// IsManaged reports whether the memory of an origin is CUDA's managed memory. Tensors are if most of their GPU's segments are.
func (t *Timeline) IsManaged(origin record.Origin) bool {
	switch origin.Pool.Layer {
	case record.CUDADriver:
		return t.Origins.managed[origin.Stack] > 0 || slices.ContainsFunc(t.OtherLoops, func(other *Timeline) bool { return other.IsManaged(origin) })
	case record.CUDATensor:
		var all, managed int64
		for _, c := range t.Totals.Segments() {
			if c.Pool.Device == origin.Pool.Device {
				all, managed = all+c.Bytes, managed+min(c.Bytes, t.Origins.managed[c.Stack])
			}
		}
		return 2*managed > all
	default:
		return false
	}
}
