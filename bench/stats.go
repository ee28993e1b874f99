package main

import (
	"math"
	"math/rand/v2"
	"slices"
)

// An arm is a way of watching the worker.
type arm string

const (
	untraced arm = "untraced"
	empty    arm = "empty probes"
	traced   arm = "memphase"
	native   arm = "memphase --native"
	// paused has the probes on tensors off, and bystander traces another process.
	paused         arm = "memphase, paused"
	bystander      arm = "memphase, not traced"
	history        arm = "_record_memory_history, Python"
	historyDefault arm = "_record_memory_history"
	memray         arm = "memray"
	memrayNative   arm = "memray --native"
	heaptrack      arm = "heaptrack"
	memleak        arm = "bcc memleak"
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
	const draws = 4000
	random := rand.New(rand.NewPCG(0, 0))
	estimates := make([]float64, draws)
	sample := make([]round, len(rounds))
	for i := range estimates {
		for j := range sample {
			sample[j] = rounds[random.IntN(len(rounds))]
		}
		estimates[i] = s(sample)
	}
	slices.Sort(estimates)
	return estimates[draws/40], estimates[draws-1-draws/40]
}
