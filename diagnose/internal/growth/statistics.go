package growth

import (
	"cmp"
	"math"
	"slices"
)

// A point is a level after some step.
type point struct {
	step  int
	Bytes int64
}

func lowest(points []point) point {
	return slices.MinFunc(points, func(a, b point) int { return cmp.Compare(a.Bytes, b.Bytes) })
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
	return float64(to.Bytes-from.Bytes) / float64(to.step-from.step)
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
				slopes = append(slopes, float64(b.Bytes-a.Bytes)/float64(b.step-a.step))
			}
		}
	}
	return Median(slopes)
}

// rising is the Mann-Kendall test, at three standard deviations.
func rising(points []point) bool {
	points = thinned(points)
	score, n := 0, float64(len(points))
	for i, a := range points {
		for _, b := range points[i+1:] {
			score += cmp.Compare(b.Bytes, a.Bytes)
		}
	}
	return n > 1 && float64(score) > 3*math.Sqrt(n*(n-1)*(2*n+5)/18)
}

// Median returns zero for no values, and of two middle ones the higher.
func Median[T int64 | float64](values []T) T {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
