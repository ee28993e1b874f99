package growth

import (
	"testing"

	"github.com/memphase/memphase/diagnose/series"
)

func TestTrendBeginsWhereRisesBecomeFrequent(t *testing.T) {
	every := func(first, period, n int) (changes []series.Growth) {
		for i := range n {
			changes = append(changes, series.Growth{Step: first + i*period, Bytes: 32 << 20, Blocks: 32})
		}
		return changes
	}
	for name, c := range map[string]struct {
		early []series.Growth
		after int
	}{
		"chance highs":             {every(100, 300, 8), 2999},
		"a leak that only stalled": {every(100, 4, 8), 99},
	} {
		trend, grows := findTrend(append(c.early, every(3000, 4, 100)...), 3398, rule{})
		if !grows || trend.base.step != c.after {
			t.Errorf("after %s the trend begins after step %d, want %d", name, trend.base.step, c.after)
		}
	}
}
