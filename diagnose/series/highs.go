package series

import (
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// A High is the first moment at which a pool of tensors had its highest level.
type High struct {
	Pool  record.Pool
	Bytes int64
	// Reserved is what PyTorch had from the driver as the interval ended, or zero on the host.
	Reserved int64
	// Time is the start of the interval, and Step the step that was under way.
	Time  time.Time
	Step  int
	Phase string
}

// Highs has an entry for each pool of tensors that has held any.
type Highs []High

// Of returns the entry for a pool, which is zero if there is none.
func (h Highs) Of(pool record.Pool) High {
	if i := slices.IndexFunc(h, func(high High) bool { return high.Pool == pool }); i >= 0 {
		return h[i]
	}
	return High{}
}

// observe takes an interval, and its usage of every pool.
func (h *Highs) observe(interval *record.Interval, usage []Usage, step int, phase string) {
	for _, u := range usage {
		if !u.Pool.Layer.IsTensors() || u.Peak == 0 {
			continue
		}
		i := slices.IndexFunc(*h, func(high High) bool { return high.Pool == u.Pool })
		if i < 0 {
			i, *h = len(*h), append(*h, High{})
		}
		// After an attach, the first intervals can lie in no known phase.
		if old := (*h)[i]; u.Peak < old.Bytes || u.Peak == old.Bytes && (old.Phase != "" || u.Allocated == 0) {
			continue
		}
		high := High{Pool: u.Pool, Bytes: u.Peak, Time: interval.Start, Step: step, Phase: phase}
		if u.Pool.Layer.IsOnDevice() {
			all := Span{Usage: usage}
			high.Reserved = max(u.Peak, u.Live+all.Level(record.CUDACache.On(u.Pool.Device)))
		}
		(*h)[i] = high
	}
}

// backdate gives the last step a high of CPU tensors that was noted at some time after the loop, but must have been there by its end.
// In a pause such tensors count only once a list has had them, which can be seconds late. Resident memory is never late.
func (h Highs) backdate(noted time.Time, loop, after *Span, lastStep int) {
	pool, resident := record.CPUTensor.OnHost(), record.ResidentAnon.OnHost()
	i := slices.IndexFunc(h, func(high High) bool { return high.Pool == pool && high.Time.Equal(noted) })
	if i >= 0 && 2*(after.find(resident).Peak-loop.Level(resident)) < h[i].Bytes-loop.Level(pool) {
		h[i].Time, h[i].Step, h[i].Phase = loop.End, lastStep, ""
	}
}
