package main

import "testing"

func TestPairingCancelsDrift(t *testing.T) {
	var rounds []round
	for _, base := range []float64{10, 500, 20, 90} {
		rounds = append(rounds, round{untraced: base, empty: base + 2, traced: base + 4})
	}
	ratio := overEmpty(traced)
	if low, high := ratio.interval(rounds); ratio(rounds) != 2 || low != 2 || high != 2 {
		t.Errorf("got %g [%g, %g], want exactly 2", ratio(rounds), low, high)
	}
}

func TestIntervalOfMedian(t *testing.T) {
	var rounds []round
	for i := range 101 {
		rounds = append(rounds, round{untraced: float64(i)})
	}
	// By the binomial distribution, it is ten ranks to either side.
	if low, high := total(untraced).interval(rounds); low < 39 || low > 41 || high < 59 || high > 61 {
		t.Errorf("got [%g, %g], want about [40, 60]", low, high)
	}
}

func TestMissesTarget(t *testing.T) {
	for _, tt := range []struct {
		round round
		want  bool
	}{
		{round{untraced: 10, empty: 12, traced: 15}, false},
		{round{untraced: 10, empty: 12, traced: 15.1}, true},
		{round{untraced: 10, empty: 9, traced: 15}, true},
		{round{untraced: 10, empty: 12}, false},
	} {
		r := result{workload: workload{name: "cuda"}, rounds: []round{tt.round}}
		if got := r.missesTarget(); got != tt.want {
			t.Errorf("%v: got %t, want %t", tt.round, got, tt.want)
		}
	}
}

func TestTwinsCancelTheirOwnDifference(t *testing.T) {
	const slowdown, difference = 1.02, 1.3
	c := comparison{{slowdown * difference, slowdown * difference, 9, 0.1}, {slowdown / difference, slowdown / difference, 9, 0.1}}
	if got := c.slowdown(); got < slowdown-1e-9 || got > slowdown+1e-9 {
		t.Errorf("the slowdown is %g, want %g", got, slowdown)
	}
}

func TestWorstPaceIsOfTwoSeconds(t *testing.T) {
	steps := []timedStep{{0.5, 1}, {0.5, 1}, {0.5, 1}, {1.5, 1}, {0.5, 1}, {0.5, 1}, {0.5, 1}}
	if got := (hardJob{}).worstPace(steps); got != 1 {
		t.Errorf("the worst pace is %g, want 1", got)
	}
}
