package jobtest

import (
	"time"

	"github.com/memphase/memphase/record"
)

// BusyUpdate returns an update with many intervals, for tests that fill a recording.
func BusyUpdate(at time.Time) record.Update {
	pool := record.Pool{Layer: record.Mmap, Device: record.NoDevice}
	update := record.Update{Process: record.Process{ID: 1, PID: 1 << 30, End: at}}
	for i := range 300 {
		update.Intervals = append(update.Intervals, record.Interval{
			Start: at.Add(time.Duration(i) * time.Millisecond), Usage: []record.Usage{{Pool: pool, Allocated: 1 << 40, Freed: 1 << 40}},
		})
	}
	return update
}
