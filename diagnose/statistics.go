package diagnose

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// A point is a level after some step.
type point struct {
	step  int
	bytes int64
}

func lowest(points []point) point {
	return slices.MinFunc(points, func(a, b point) int { return cmp.Compare(a.bytes, b.bytes) })
}

// floorRate returns the growth a step of the lowest levels, which short-lived memory leaves alone.
func floorRate(points []point) float64 {
	if len(points) < 2 {
		return 0
	}
	third := max(len(points)/3, 1)
	from, to := lowest(points[:third]), lowest(points[len(points)-third:])
	if to.step <= from.step {
		return 0
	}
	return float64(to.bytes-from.bytes) / float64(to.step-from.step)
}

// thinned returns an even sample of points, few enough to compare in pairs.
func thinned(points []point) (sample []point) {
	const most = 200
	for i := 0; i < len(points); i += 1 + len(points)/most {
		sample = append(sample, points[i])
	}
	return sample
}

// medianSlope is the Theil-Sen estimate, which almost a third of the points cannot sway.
func medianSlope(points []point) float64 {
	var slopes []float64
	points = thinned(points)
	for i, a := range points {
		for _, b := range points[i+1:] {
			if b.step > a.step {
				slopes = append(slopes, float64(b.bytes-a.bytes)/float64(b.step-a.step))
			}
		}
	}
	return median(slopes)
}

// rising is the Mann-Kendall test, at three standard deviations.
func rising(points []point) bool {
	points = thinned(points)
	score, n := 0, float64(len(points))
	for i, a := range points {
		for _, b := range points[i+1:] {
			score += cmp.Compare(b.bytes, a.bytes)
		}
	}
	return n > 1 && float64(score) > 3*math.Sqrt(n*(n-1)*(2*n+5)/18)
}

// median returns zero for no values, and of two middle ones the higher.
func median[T int64 | float64](values []T) T {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[len(values)/2]
}

// A drift is how a counter has moved over the steps after the first.
type drift struct {
	grown int64
	// perStep is zero unless it still grows.
	perStep int64
}

// driftOf judges a counter by its lowest reading in each quarter of the time.
func (p *Process) driftOf(s series, counter func(*record.Reading) int64) (d drift) {
	const quarters = 4
	from, to := p.steady()
	if s = s.between(from, to); len(s) == 0 {
		return d
	}
	pointOf := func(r *record.Reading) point { return point{p.Timeline.StepAt(r.Time), counter(r)} }
	last := pointOf(&s[len(s)-1])
	d.grown = min(last.bytes, counter(&s[max(len(s)-2, 0)])) - counter(&s[0])

	// The second half of the last quarter shows whether it has only just stopped.
	var floors []point
	for _, part := range [][2]time.Duration{{0, 2}, {2, 4}, {4, 6}, {6, 8}, {7, 8}} {
		eighth := to.Sub(from) / (2 * quarters)
		var points []point
		for _, r := range s.between(from.Add(part[0]*eighth), from.Add(part[1]*eighth)) {
			points = append(points, pointOf(&r))
		}
		if points != nil {
			floors = append(floors, lowest(points))
		} else if len(floors) < quarters || len(s) > 4*quarters {
			// Some counters are recorded only when they change. Others are read only now and then.
			return d
		}
	}
	rise, steps := floors[quarters-1].bytes-floors[0].bytes, floors[quarters-1].step-floors[0].step
	for i := 1; i < len(floors); i++ {
		// Each has at least a third of its share of a steady rise.
		share := rise / (quarters - 1) / int64(1+i/quarters)
		if floors[i] != floors[i-1] && floors[i].bytes-floors[i-1].bytes < share/3 {
			return d
		}
	}
	if rise > 0 && steps > 0 && p.judged() {
		d.perStep = int64(math.Ceil(float64(rise) / float64(steps)))
	}
	return d
}

func line(name string) func(*record.Reading) int64 {
	return func(r *record.Reading) int64 { return r.Lines[name] }
}
