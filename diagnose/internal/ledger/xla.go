package ledger

import (
	"path"
	"slices"
	"strings"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// xlaPool returns how much of a GPU's memory XLA's allocator had taken from the driver after the last step.
func xlaPool(t *series.Timeline, device int) int64 {
	return t.Origins.SumAfter(t.Count, func(o record.Origin) bool {
		return o.Pool == record.CUDADriver.On(device) && o.Stack != nil && extendsXLAPool(o.Stack)
	})
}

func extendsXLAPool(stack *record.Stack) bool {
	// Without symbols, whatever XLA itself allocates is taken for the pool.
	if caller := phase.NativeSite(stack).Function; caller != nil && caller.Name == record.UnknownFunction {
		return path.Base(caller.Module) == "xla_cuda_plugin.so"
	}
	return slices.ContainsFunc(stack.Frames, func(f record.Frame) bool { return strings.HasPrefix(f.Function.Name, "tsl::BFCAllocator::") })
}
