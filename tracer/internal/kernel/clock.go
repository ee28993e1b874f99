package kernel

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/memphase/memphase/internal/proc"
)

// Now reads the clock that the kernel side uses, in nanoseconds.
func Now() uint64 { return ReadClock(unix.CLOCK_MONOTONIC) - uint64(namespaceOffset()) }

// namespaceOffset is that of a time namespace, which BPF's clock knows nothing of.
var namespaceOffset = sync.OnceValue(proc.MonotonicOffset)

// ReadClock reads one of the clocks of clock_gettime, in nanoseconds.
func ReadClock(clock int32) uint64 {
	var ts unix.Timespec
	_ = unix.ClockGettime(clock, &ts) // It cannot fail for the clocks in use.
	return uint64(ts.Nano())
}

// A Clock converts the kernel's times to wall time. It reads the system's clock only once, so that
// a record keeps its order when that clock is set.
type Clock struct{ bootTime time.Time }

// NewClock reads the system's clock.
func NewClock() Clock { return Clock{time.Now().Round(0).Add(-time.Duration(Now()))} }

// Wall converts a time such as [Now] returns.
func (c Clock) Wall(monotonic uint64) time.Time { return c.bootTime.Add(time.Duration(monotonic)) }

// Now returns the present wall time.
func (c Clock) Now() time.Time { return c.Wall(Now()) }
