package series

import (
	"slices"
	"time"
)

// keptUpdates bounds the list, as a job may run for weeks.
const keptUpdates = 64

// An Optimizer holds the latest times at which a process began to update its weights.
type Optimizer struct {
	updates []update
	running bool
}

type update struct {
	start time.Time
	// nextBackward is when a backward pass was next seen, or zero.
	nextBackward time.Time
}

// UpdatedBetween reports whether an update is known to have begun between two times.
func (o *Optimizer) UpdatedBetween(from, to time.Time) bool {
	return slices.ContainsFunc(o.updates, func(u update) bool { return u.start.After(from) && u.start.Before(to) })
}

// UpdatedSinceBackward reports whether, at some time, an update had followed the latest backward pass.
func (o *Optimizer) UpdatedSinceBackward(at time.Time) bool {
	for _, u := range slices.Backward(o.updates) {
		if u.start.Before(at) {
			return u.nextBackward.IsZero() || u.nextBackward.After(at)
		}
	}
	return false
}

// observe notes whether the stack that was taken at some time is in an optimizer's step, or in a backward pass.
func (o *Optimizer) observe(at time.Time, running, inBackward bool) {
	if running && !o.running {
		o.updates = append(latest(o.updates, keptUpdates), update{start: at})
	}
	o.running = running
	if n := len(o.updates); inBackward && n > 0 && o.updates[n-1].nextBackward.IsZero() {
		o.updates[n-1].nextBackward = at
	}
}
