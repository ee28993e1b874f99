package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"
)

// Twins are two workers that take single steps in turn, on one CPU. One is watched, and the other is the yardstick, which
// meets the same speed of the machine a moment later. Two processes can differ by more than the effect, so they then change places.
type twins [2]*worker

func startTwins(ctx context.Context, load workload) (t twins, err error) {
	var cpu unix.CPUSet
	cpu.Set(runtime.NumCPU() - 1)
	for i := range t {
		if t[i], err = startWorker(ctx, load); err == nil {
			err = unix.SchedSetaffinity(t[i].pid(), &cpu)
		}
		if err != nil {
			t.stop()
			return twins{}, err
		}
	}
	return t, nil
}

func (t twins) stop() {
	for _, w := range t {
		if w != nil {
			w.stop()
		}
	}
}

// A comparison has, for each twin as the watched one, the ratios of its steps to the other's.
type comparison [2][]float64

// compare takes so many pairs of steps with each twin watched.
func (t twins) compare(watch watcher, pairs int) (c comparison, err error) {
	for i, w := range t {
		err := watch(w, func() (bytes int64, err error) {
			// A tracer's first sight of a stack is not its steady cost, and memphase takes a second to find the loop.
			const warmUp = 10
			for n := range warmUp + pairs {
				var watched, other turn
				var err1, err2 error
				if n%2 == 0 {
					watched, err1 = w.takeStep()
					other, err2 = t[1-i].takeStep()
				} else {
					other, err2 = t[1-i].takeStep()
					watched, err1 = w.takeStep()
				}
				if err := errors.Join(err1, err2); err != nil {
					return 0, err
				}
				if bytes += watched.Bytes; n >= warmUp {
					c[i] = append(c[i], watched.Nanoseconds/other.Nanoseconds)
				}
			}
			return bytes, nil
		})
		if err != nil {
			return c, err
		}
	}
	return c, nil
}

// slowdown is the geometric mean of the two twins' typical ratios, in which their own difference cancels.
func (c comparison) slowdown() float64 { return math.Sqrt(middleMean(c[0]) * middleMean(c[1])) }

// middleMean is the geometric mean of the middle half of some values. It is steadier than their median, and as little swayed by outliers.
func middleMean(values []float64) float64 {
	n := len(values)
	middle, sum := slices.Sorted(slices.Values(values))[n/4:n-n/4], 0.0
	for _, v := range middle {
		sum += math.Log(v)
	}
	return math.Exp(sum / float64(len(middle)))
}

// String gives the slowdown, with a 95% percentile bootstrap interval.
func (c comparison) String() string {
	random := rand.New(rand.NewPCG(0, 0))
	low, high := percentiles(func() float64 { return comparison{resample(c[0], random), resample(c[1], random)}.slowdown() })
	return fmt.Sprintf("%.3f [%.3f, %.3f]", c.slowdown(), low, high)
}
