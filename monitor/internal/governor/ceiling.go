package governor

import (
	"slices"
	"time"
)

// No two seconds of a job may run over 1.5 times slower, which is to lose two thirds of a second in them.
const (
	ceilingSpan = 2 * time.Second
	// mostLost leaves some of that for the error of the estimate, and for the time that probes take to go.
	mostLost = 0.56
	// roomForHeap is the most that may be lost before a window on malloc, which can take all of the time until the next decision.
	roomForHeap = 0.16
	// decisionPeriod is the time until the probes can next be taken off.
	decisionPeriod = 500 * time.Millisecond
)

// A ceiling knows what the probes have taken of late.
type ceiling struct{ recent []loss }

// A loss is the seconds that probes took up to some time.
type loss struct {
	until   time.Time
	seconds float64
	// inWindow is set if a window was open meanwhile.
	inWindow bool
}

func (c *ceiling) add(latest loss) {
	// A drain can be a little early or late.
	oldest := latest.until.Add(decisionPeriod*5/4 - ceilingSpan)
	c.recent = append(slices.DeleteFunc(c.recent, func(l loss) bool { return l.until.Before(oldest) }), latest)
}

// allows reports whether probes may take a share of the time until the next decision.
func (c *ceiling) allows(share float64) bool {
	return c.lost()+min(share, 1)*decisionPeriod.Seconds() <= mostLost
}

// lost returns the seconds that count against the time until the next decision.
func (c *ceiling) lost() (seconds float64) {
	for _, l := range c.recent {
		seconds += l.seconds
	}
	return seconds
}

// allowsWindow reports whether a window may open that will take a share of the time. It has to have all the room that there can
// be, or it would be cut before it has seen a step. The probes that are always on may leave none, and must not keep all windows shut.
func (c *ceiling) allowsWindow(share float64) bool {
	return share*ceilingSpan.Seconds() <= mostLost && c.allows(share) || !slices.ContainsFunc(c.recent, func(l loss) bool { return l.inWindow })
}
