package main

import (
	"math"
	"testing"
)

func TestWindowsAreSetAgainstTheirNeighbours(t *testing.T) {
	// One step in ten is a fifth slower, on a machine that halves its speed between two windows.
	var steps []step
	for i := range 410 {
		s := step{nanoseconds: float64(100 * (1 + i/220)), probed: i%50 >= 45}
		if s.probed {
			s.nanoseconds *= 1.2
		}
		steps = append(steps, s)
	}
	cycles, probed := cyclesOf(steps)
	if got := overPaused(cycles); len(cycles) != 8 || math.Abs(got-1.02) > 0.001 || math.Abs(probed-0.1) > 0.005 {
		t.Errorf("%d cycles give %g, with %g of the steps probed", len(cycles), got, probed)
	}
}
