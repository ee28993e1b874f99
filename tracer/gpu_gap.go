package tracer

import "github.com/memphase/memphase/tracer/internal/nvml"

// gapPatience is how many answers in a row a gapFilter doubts at most.
const gapPatience = 10

// A gapFilter tells a change in what NVML sees beyond the books from a call that
// is under way: NVML shows a block before the call returns, and the books after.
// Such a gap is gone or different by the next answer, so a new one must be seen twice.
type gapFilter struct {
	known bool
	gap   int64

	// doubted is the latest of the answers that were not believed, and doubts their number.
	doubted gpuTotals
	doubts  int
}

// gpuTotals is what a process has on all its GPUs, by NVML and by the books.
type gpuTotals struct{ listed, traced int64 }

func (f *gapFilter) believes(answer gpuTotals) bool {
	gap := answer.listed - answer.traced
	// With no figure from NVML there is no gap to get wrong.
	if answer.listed == 0 {
		*f = gapFilter{}
		return true
	}
	if f.known && gap == f.gap || answer == f.doubted || f.doubts == gapPatience {
		*f = gapFilter{known: true, gap: gap}
		return true
	}
	f.doubted = answer
	f.doubts++
	return false
}

func (u gpuUser) totals(gpus []nvml.GPU) (totals gpuTotals) {
	for i := range gpus {
		if listing, ok := u.listedOn(&gpus[i]); ok && listing.Bytes != nvml.Unknown {
			totals.listed += listing.Bytes
		}
	}
	for _, bytes := range u.traced {
		totals.traced += bytes
	}
	return totals
}
