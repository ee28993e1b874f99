package diagnose

import (
	"cmp"
	"math"
	"slices"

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
	var points []point
	for _, r := range s.between(p.steady()) {
		points = append(points, point{p.Timeline.StepAt(r.Time), counter(&r)})
	}
	if len(points) < quarters {
		return d
	}
	var floors [quarters]point
	for i := range floors {
		floors[i] = lowest(points[len(points)*i/quarters : len(points)*(i+1)/quarters])
	}
	first, last := floors[0], floors[quarters-1]
	d.grown = lowest(points[len(points)-2:]).bytes - first.bytes
	for i := 1; i < quarters; i++ {
		// Each has its share of a steady rise, or at least a third of that.
		if 3*(quarters-1)*(floors[i].bytes-floors[i-1].bytes) < last.bytes-first.bytes {
			return d
		}
	}
	// It may have stopped within the last quarter.
	if last.step > first.step && last.bytes > first.bytes && (len(points) < 3*quarters || 12*(d.grown-(last.bytes-first.bytes)) > last.bytes-first.bytes) {
		d.perStep = int64(math.Ceil(float64(last.bytes-first.bytes) / float64(last.step-first.step)))
	}
	return d
}

func line(name string) func(*record.Reading) int64 {
	return func(r *record.Reading) int64 { return r.Lines[name] }
}
