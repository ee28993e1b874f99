package growth

import (
	"testing"

	"github.com/memphase/memphase/diagnose/series"
)

func TestJumpsAcrossBursts(t *testing.T) {
	const jump = 30 << 20
	bursts := series.HeapWindows{{First: 29, Last: 55, Period: 1024}, {First: 88, Last: 105, Period: 1024}}
	for last, want := range map[int]int{97: 15, 90: 0} {
		site := new(Site)
		for _, step := range []int{37, 52, last} {
			site.Changes = append(site.Changes, series.Growth{Step: step, Bytes: jump, Blocks: 1})
		}
		rate, period := joinBursts([]*Site{site}, bursts)[0].rateIn(bursts)
		if period != want || period > 0 && rate != jump/15 {
			t.Errorf("with the last jump in step %d, the rate is %.0f and the period %d, want %d", last, rate, period, want)
		}
	}
}
