// Package allocator schedules the surveys of PyTorch's CUDA allocator in all traced processes.
package allocator

import (
	"context"
	"time"

	"github.com/memphase/memphase/tracer/internal/alloc/torch"
	"github.com/memphase/memphase/tracer/internal/poll"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// Budget is a twentieth of a core for a while, and a two-hundredth in the long run.
var Budget = poll.Budget{First: period, Rest: 20, SustainedRest: 200, Credit: time.Second}

// period is how often the poller looks whether a survey is due.
const period = 50 * time.Millisecond

// A Poller is a [poll.Poller].
type Poller struct {
	Loop  poll.Loop[*torch.Follower]
	meter poll.ThreadMeter
}

// Poll implements [poll.Poller].
func (r *Poller) Poll(ctx context.Context, _ time.Duration) poll.Round {
	r.Loop.Lock.Lock()
	followers := r.Loop.Processes()
	r.Loop.Lock.Unlock()
	for _, f := range followers {
		r.survey(ctx, f)
	}
	return poll.Round{Work: r.meter.Take(), Period: period}
}

func (r *Poller) survey(ctx context.Context, f *torch.Follower) {
	// The longest list that is read at all takes less.
	const limit = 10 * time.Second
	r.Loop.Lock.Lock()
	s := f.Due()
	r.Loop.Lock.Unlock()
	if s == nil || ctx.Err() != nil || !tracee.Scans.Run(s.PID(), limit, func() { r.meter.Measure(s.Read) }) {
		return
	}
	r.Loop.CatchUp()
	r.Loop.Lock.Lock()
	defer r.Loop.Lock.Unlock()
	if ctx.Err() == nil {
		r.meter.Measure(s.Apply)
	}
}
