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
