package growth

import (
	"math"
	"slices"
	"sort"
	"time"
)

// This file has the one test of whether a measured total keeps growing.

// A measurement is a total after some step, or during it.
type measurement struct {
	step  int
	time  time.Time
	bytes int64
}

// A Course is how a total has moved. It goes by the total's floor: the level below which the total has not fallen since.
type Course struct {
	Shape Shape
	// Bytes is by how much the floor has risen since step After.
	After int
	Bytes int64
	// PerStep, PerSecond, Duration and Noise are set for growth that is Steady. Noise is by how much Bytes may be wrong.
	Noise              int64
	PerStep, PerSecond float64
	Duration           time.Duration
	// Lately is set for other shapes. It is the lesser of the floor's rises in the last two quarters of all steps.
	Lately int64
	// CalmAfter is set for a Plateau that came at once. It is the step of the floor's last notable rise.
	CalmAfter int
}

// A Shape is a kind of course.
type Shape int

// The shapes.
const (
	// Unknown is for too few measurements.
	Unknown Shape = iota
	// Flat takes in noise, and sawtooths.
	Flat
	// Plateau has risen, and has all but stopped.
	Plateau
	// Slowing has risen in its later half too, but ever more slowly, or at a few odd times.
	Slowing
	// Steady shows no sign of stopping.
	Steady
)

const (
	// A stretch is judged in so many parts, and takes as many measurements and steps.
	parts = 8
	// Each stretch that is tried is this share of the one before, so that every fourth is a half.
	shrink = 0.84
	// The later half of steady growth has at least this share of the earlier half's.
	leastPace = 0.7
	// Growth that is younger than half of the steps must be so many times faster than what came before.
	leastSpeedUp = 1.5
)

// courseOf judges measurements that are in order. It tries ever shorter stretches up to the last
// measurement, and takes the longest in which the growth is steady.
func courseOf(all []measurement) Course {
	if len(all) < parts || all[len(all)-1].step-all[0].step < parts-1 {
		return Course{}
	}
	c := newCurve(all)
	end := 1 - 1.0/(2*parts)
	q := c.quarters(1)
	course := Course{Shape: Flat, After: all[0].step, Bytes: c.floorAt(end) - c.floorAt(0), Lately: int64(min(q[2], q[3]))}
	for length := 1.0; ; length *= shrink {
		first := c.indexAt(1 - length)
		if len(all)-first < parts || all[len(all)-1].step-all[first].step < parts-1 {
			break
		}
		if c.isSteady(length) {
			return c.measure(length)
		}
	}
	switch laterHalf := c.floorAt(end) - c.floorAt(0.5); {
	case course.Bytes <= 2*c.swing(1.0/parts):
	case c.hasStopped(1):
		risen, _ := c.lastRise(1)
		course.Shape, course.CalmAfter = Plateau, all[risen].step
	case 10*laterHalf < course.Bytes:
		course.Shape = Plateau
	default:
		course.Shape = Slowing
	}
	return course
}

// A curve is measurements, each with its floor and its position from 0 to 1. A position is halfway between
// counting steps and counting time, as one step may be several, and another may wait for long.
type curve struct {
	all       []measurement
	floors    []int64
	positions []float64
}

func newCurve(all []measurement) *curve {
	n := len(all)
	c := &curve{all, make([]int64, n), make([]float64, n)}
	first, last, floor := all[0], all[n-1], int64(math.MaxInt64)
	for i, m := range slices.Backward(all) {
		floor = min(floor, m.bytes)
		steps := float64(m.step-first.step) / float64(last.step-first.step)
		elapsed := float64(m.time.Sub(first.time)) / float64(max(last.time.Sub(first.time), 1))
		c.floors[i], c.positions[i] = floor, (steps+elapsed)/2
	}
	return c
}

// indexAt returns the last measurement up to a position, or else the first.
func (c *curve) indexAt(position float64) int {
	return max(0, sort.Search(len(c.positions), func(i int) bool { return c.positions[i] > position })-1)
}

func (c *curve) floorAt(position float64) int64 { return c.floors[c.indexAt(position)] }

// quarters returns the rise of the floor in each quarter of a stretch. The floor of the last few measurements
// has had no time to be undercut, so they are left out.
func (c *curve) quarters(length float64) (rises [4]float64) {
	quarter := length * (1 - 1.0/(2*parts)) / 4
	for i := range rises {
		from, to := c.indexAt(1-length+float64(i)*quarter), c.indexAt(1-length+float64(i+1)*quarter)
		if to > from {
			// With few measurements, a quarter can have one more than another.
			rises[i] = float64(c.floors[to]-c.floors[from]) * min(2, quarter/(c.positions[to]-c.positions[from]))
		}
	}
	return rises
}

// isSteady judges the stretch of some length that ends the curve.
func (c *curve) isSteady(length float64) bool {
	q := c.quarters(length)
	earlier, later := q[0]+q[1], q[2]+q[3]
	grown := earlier + later
	// Each quarter has a third of its share.
	if slices.Min(q[:]) <= grown/12 || later < leastPace*earlier {
		return false
	}
	// Any curve that flattens looks straight if little enough of it is seen.
	if before := c.floorAt(1-length) - c.floorAt(1-2*length); length < 0.45 && grown < leastSpeedUp*float64(before) {
		return false
	}
	// The last quarter may be a tooth of a saw that has yet to fall.
	lasting := grown - q[3] + min(q[3], slices.Max(q[:3]))
	return lasting > float64(max(2*c.swing(length/parts), c.noise(length))) && !c.hasStopped(length)
}

// noise returns how far the total usually lies above its floor in a stretch. The floor of mere noise rises too, by less than that.
func (c *curve) noise(length float64) int64 {
	var above []int64
	for i := c.indexAt(1 - length); i < len(c.all); i++ {
		above = append(above, c.all[i].bytes-c.floors[i])
	}
	return Median(above)
}

// swing returns the most by which the total has ever risen and fallen again. It goes by the
// lowest level in each part of some width, as a shorter peak explains no lasting growth.
func (c *curve) swing(width float64) (swing int64) {
	var lows []int64
	part := math.Inf(1)
	for i, m := range c.all {
		if next := math.Floor((1 - c.positions[i]) / width); next != part {
			part, lows = next, append(lows, m.bytes)
		}
		lows[len(lows)-1] = min(lows[len(lows)-1], m.bytes)
	}
	lowestAfter := slices.Clone(lows)
	for i := len(lows) - 2; i >= 0; i-- {
		lowestAfter[i] = min(lows[i], lowestAfter[i+1])
	}
	lowestBefore := lows[0]
	for i, low := range lows {
		lowestBefore = min(lowestBefore, low)
		swing = max(swing, low-max(lowestBefore, lowestAfter[i]))
	}
	return swing
}

// hasStopped reports whether the floor of a stretch has been calm for over twice as long as it ever was before.
func (c *curve) hasStopped(length float64) bool {
	const leastCalm = 3
	risen, longest := c.lastRise(length)
	calm := 1 - c.positions[risen]
	return len(c.all)-1-risen >= leastCalm && calm > 2*longest && calm > length/(2*parts)
}

// lastRise returns the measurement at which the floor of a stretch last rose notably, and the longest calm before it.
func (c *curve) lastRise(length float64) (risen int, longest float64) {
	first, last := c.indexAt(1-length), len(c.all)-1
	notable := max((c.floors[last]-c.floors[first])/(8*parts), 1)
	risen = first
	for i := first + 1; i <= last; i++ {
		if c.floors[i]-c.floors[risen] >= notable {
			risen, longest = i, max(longest, c.positions[i]-c.positions[risen])
		}
	}
	return risen, longest
}

// measure describes the steady growth of a stretch. It may have begun within the first quarter, which is therefore left out of the rate.
func (c *curve) measure(length float64) Course {
	first, from, last := c.indexAt(1-length), c.indexAt(1-length*3/4), len(c.all)-1
	var floors, levels []point
	for i := from; i <= last; i++ {
		floors, levels = append(floors, point{c.all[i].step, c.floors[i]}), append(levels, point{c.all[i].step, c.all[i].bytes})
	}
	start, end := c.all[from], c.all[last]
	// The floor of noise rises towards the end, where it has had no time to be undercut. The levels have no such bias, but more noise.
	rate := medianSlope(floors)
	rate = max(min(rate, medianSlope(levels)), rate/2)
	// Where most measurements have the floor of the one before, the median says little.
	if rate <= 0 {
		rate = float64(c.floors[last]-c.floors[from]) / float64(max(end.step-start.step, 1))
	}
	after := max(c.all[first].step, start.step-int(math.Round(float64(c.floors[from]-c.floors[first])/rate)))
	began := c.all[sort.Search(last, func(i int) bool { return c.all[i].step >= after })]
	return Course{
		Shape: Steady, After: after, Bytes: min(int64(rate*float64(end.step-after)), end.bytes-c.floors[first]), Noise: 2 * c.noise(length),
		PerStep: rate, PerSecond: rate * float64(end.step-start.step) / max(end.time.Sub(start.time).Seconds(), 1e-9), Duration: end.time.Sub(began.time),
	}
}
