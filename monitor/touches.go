package monitor

import (
	"time"

	"github.com/memphase/memphase/record"
)

// touchesLinger is how long page faults stay sampled once the diagnosis no longer wants them, as growth can come in bursts.
const touchesLinger = time.Minute

// A touchSwitch has a process's page faults sampled while its memory grows for no known reason. The zero value is off.
type touchSwitch struct {
	on       bool
	wantedAt time.Time
}

func (s *touchSwitch) update(c controls, id record.ProcessID, wanted bool) {
	now := c.Now()
	if wanted {
		s.wantedAt = now
	}
	if on := wanted || s.on && now.Sub(s.wantedAt) < touchesLinger; on != s.on {
		s.on = on
		c.SampleTouches(id, on)
	}
}
