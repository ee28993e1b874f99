package chart_test

import (
	"testing"

	"github.com/memphase/memphase/diagnose/chart"
	"github.com/memphase/memphase/record"
)

func TestMapStandsForThePeakOnlyWithin2Percent(t *testing.T) {
	for allocated, want := range map[int64]bool{979: false, 980: true, 1000: true, 1021: false} {
		m := chart.Map{RecordedMap: record.RecordedMap{Trigger: record.AtPeak}, Allocated: allocated, Peak: 1000}
		if m.OfPeak() != want {
			t.Errorf("%d of 1000 bytes: got %t", allocated, !want)
		}
	}
}
