package main

import (
	"math"
	"math/rand/v2"
	"slices"
)

// A round holds the nanoseconds that each arm took. Arms are compared only
// within a round, because a machine's speed drifts.
type round map[arm]float64

// A statistic sums up rounds in one number.
type statistic func([]round) float64

func medianOf(value func(round) float64) statistic {
	return func(rounds []round) float64 {
		values := make([]float64, len(rounds))
		for i, r := range rounds {
			values[i] = value(r)
		}
		slices.Sort(values)
		return (values[(len(values)-1)/2] + values[len(values)/2]) / 2
	}
}

func total(a arm) statistic {
	return medianOf(func(r round) float64 { return r[a] })
}

func added(a arm) statistic {
	return medianOf(func(r round) float64 { return r[a] - r[untraced] })
}

func slowdown(a arm) statistic {
	return medianOf(func(r round) float64 { return r[a] / r[untraced] })
}

// overEmpty is an arm's added cost as a multiple of the empty probes'. It is
// infinite if theirs is lost in the noise, so that noise cannot meet the target.
func overEmpty(a arm) statistic {
	return func(rounds []round) float64 {
		yardstick := added(empty)(rounds)
		if yardstick <= 0 {
			return math.Inf(1)
		}
		return added(a)(rounds) / yardstick
	}
}

// interval returns a 95% percentile bootstrap interval. It draws whole rounds,
// which keeps the pairs together.
func (s statistic) interval(rounds []round) (low, high float64) {
	random := rand.New(rand.NewPCG(0, 0))
	return percentiles(func() float64 { return s(resample(rounds, random)) })
}

// percentiles returns the bounds of the middle 95% of many estimates.
func percentiles(estimate func() float64) (low, high float64) {
	const draws = 4000
	estimates := make([]float64, draws)
	for i := range estimates {
		estimates[i] = estimate()
	}
	slices.Sort(estimates)
	return estimates[draws/40], estimates[draws-1-draws/40]
}

func resample[T any](values []T, random *rand.Rand) []T {
	sample := make([]T, len(values))
	for i := range sample {
		sample[i] = values[random.IntN(len(values))]
	}
	return sample
}
