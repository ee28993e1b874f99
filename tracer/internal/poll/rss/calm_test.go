package rss

import (
	"testing"
	"time"
)

func TestCalmEndsAtAnyGrowth(t *testing.T) {
	const resident, heap, mib = 500 << 20, 100 << 20, 1 << 20
	start := time.Unix(1000, 0)
	later := start.Add(time.Minute)
	for name, c := range map[string]struct {
		then func(*calm)
		want time.Duration
	}{
		"nothing grows":               {func(c *calm) { c.addScan(later, resident+mib, heap-mib) }, time.Minute},
		"a scan finds more":           {func(c *calm) { c.addScan(later, resident+8*mib, heap) }, 0},
		"the heap's holes are filled": {func(c *calm) { c.addScan(later, resident, heap+mib) }, 0},
		"the kernel counts more":      {func(c *calm) { c.addLevel(later, resident+8*mib) }, 0},
	} {
		var seen calm
		seen.addLevel(start, resident)
		seen.addScan(start, resident, heap)
		seen.addScan(start.Add(time.Second), resident, heap)
		if c.then(&seen); seen.length() != c.want {
			t.Errorf("%s: the calm has lasted %v, want %v", name, seen.length(), c.want)
		}
	}
}

func TestCostlyScansSlowDownSooner(t *testing.T) {
	const ms = time.Millisecond
	start := time.Unix(1000, 0)
	for _, c := range []struct{ calm, work, want time.Duration }{
		{80 * time.Second, 40 * ms, 10 * time.Second}, {80 * time.Second, 300 * ms, 40 * time.Second}, {time.Hour, 40 * ms, 16 * time.Second}, {0, time.Second, 0},
	} {
		if got := (&calm{since: start, lastScan: start.Add(c.calm)}).period(c.work); got != c.want {
			t.Errorf("after a calm of %v, rounds of %v are %v apart, want %v", c.calm, c.work, got, c.want)
		}
	}
}

func TestOnlyANewHighOutgrowsAScan(t *testing.T) {
	var c calm
	now := time.Unix(1000, 0)
	for _, step := range []struct {
		level int64
		want  bool
	}{{1000, false}, {500, false}, {1050, false}, {1200, true}, {1200, false}} {
		if c.addLevel(now, step.level); c.outgrewScan() != step.want {
			t.Errorf("at %d, the answer is not %v", step.level, step.want)
		}
		c.addScan(now, step.level, 0)
	}
}
