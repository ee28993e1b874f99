package rss

import "time"

// A calm is the time in which the scans of a process have found no growth. Its zero value has seen no scan.
type calm struct {
	since, lastScan time.Time
	// Small leaks fill the heap's holes before they add to what is resident. The kernel's count needs no scan.
	resident, heap, counted high
	// countedAtScan is what counted was at the last scan.
	countedAtScan high
}

// A high is the level at the last notable rise.
type high int64

// passedBy reports whether a level is higher by more than a fraction, and if so makes it the high.
func (h *high) passedBy(level, divisor int64) bool {
	passed := level > int64(*h)+int64(*h)/divisor
	if passed {
		*h = high(level)
	}
	return passed
}

// The fractions by which memory has to rise.
const residentDivisor, heapDivisor = 128, 256

func (c *calm) addScan(at time.Time, resident, heap int64) {
	residentRose, heapRose := c.resident.passedBy(resident, residentDivisor), c.heap.passedBy(heap, heapDivisor)
	if c.lastScan, c.countedAtScan = at, c.counted; residentRose || heapRose {
		c.since = at
	}
}

// addLevel takes the kernel's count of resident memory.
func (c *calm) addLevel(at time.Time, resident int64) {
	if c.counted.passedBy(resident, residentDivisor) {
		c.since = at
	}
}

// outgrewScan reports whether the kernel has counted much more since the last scan than ever before.
func (c *calm) outgrewScan() bool {
	const divisor = 16
	return !c.lastScan.IsZero() && c.counted > c.countedAtScan+c.countedAtScan/divisor
}

func (c *calm) length() time.Duration { return max(c.lastScan.Sub(c.since), 0) }

// period returns how far apart scans may be, given the work of a round. That is a part of the calm, and a larger part if rounds are costly.
func (c *calm) period(roundWork time.Duration) time.Duration {
	const (
		leastPart, mostPart = 1.0 / 8, 1.0 / 2
		partPerSecondOfWork = 3
		// Scans need take no less than one part in so many of the time.
		longestRest = 400
	)
	part := min(max(partPerSecondOfWork*roundWork.Seconds(), leastPart), mostPart)
	return min(time.Duration(part*float64(c.length())), longestRest*roundWork)
}
