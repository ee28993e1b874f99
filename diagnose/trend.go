package diagnose

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/phase"
)

// How many times memory must rise, after the first step, to be called a leak.
const (
	minRises = 3
	// minUnevenRises holds where chance explains more: the rises come at odd
	// times, or are one block that gets longer, as sequences do.
	minUnevenRises = 6
	// minWindowRises holds without a loop, where start-up cannot be told from the rest.
	minWindowRises = 10
)

// A level is the live memory of a site after a step, against that before step 1.
type level struct {
	step          int
	bytes, blocks int64
	// folded is, for a rise, how many earlier ones it stands for too.
	folded int
}

// A trend is lasting growth.
type trend struct {
	// base is the level before the growth began.
	base level
	// rises have the lowest levels from then on. See [phase.Rise].
	rises []level
	// end is the level after the last step.
	end level
	// released is set if the site ever shrank over a step.
	released bool
	// failedIn is the step in which a failed allocation ended the growth, or zero.
	failedIn int
	// slope, if set, is the rate of growth that only the number of blocks shows clearly.
	slope float64
}

// A rule says how a site is to be judged.
type rule struct {
	// windows is set if the steps are only windows of time.
	windows bool
	// runsAhead is set for another thread, which may finish some steps before the loop.
	runsAhead bool
}

// findTrend looks for a leak in a site's changes, which are ordered by step.
func findTrend(changes []phase.Growth, steps int, rule rule) (trend, bool) {
	var t trend
	var levels []level
	// fall is the second largest: a line may drop its start-up's memory once.
	var fall, largestFall int64
	for _, c := range changes {
		if c.Step <= steps {
			t.end = level{step: c.Step, bytes: t.end.bytes + c.Bytes, blocks: t.end.blocks + c.Blocks}
			levels, t.released = append(levels, t.end), t.released || c.Bytes < 0
			fall, largestFall = max(fall, min(-c.Bytes, largestFall)), max(largestFall, -c.Bytes)
		}
	}
	t.end.step = steps
	t.rises = withoutWarmUp(rises(changes[:len(levels)], levels))
	if len(t.rises) < minRises {
		return trend{}, false
	}

	// The growth began in step 1 if it ran on from there, unless that step also
	// made something else, such as a library's workspace.
	first := slices.IndexFunc(levels, func(l level) bool { return l.step == t.rises[0].step })
	t.base = level{step: t.rises[0].step - 1}
	usual := (t.last().bytes - t.first().bytes) / int64(t.count()-1)
	if first == 1 && levels[0].step == 1 && t.base.step <= t.gaps()[0] && levels[0].bytes > 0 && levels[0].bytes <= 2*usual {
		t.base.step = 0
	} else if first > 0 {
		t.base.bytes, t.base.blocks = levels[first-1].bytes, levels[first-1].blocks
	}

	needed := minRises
	switch gaps := t.gaps(); {
	case rule.windows:
		needed = minWindowRises
	case !t.addsBlocks() || slices.Min(gaps) != slices.Max(gaps):
		needed = minUnevenRises
	}
	// The last tooth of a saw has yet to fall.
	outgrown := t.last().bytes-t.base.bytes > 2*fall
	return t, len(t.rises) >= needed && outgrown && t.continues(rule)
}

// findDrownedTrend looks for a slow leak on a line whose other blocks swing by more
// than it has come to. The number of blocks does not swing with their sizes.
func findDrownedTrend(changes []phase.Growth, steps int, rule rule) (trend, bool) {
	var counts []phase.Growth
	var levels []point
	var end level
	swings := false
	for _, c := range changes {
		if c.Step > steps {
			break
		}
		swings = swings || c.Bytes < 0
		if end.bytes += c.Bytes; c.Step > 1 {
			levels = append(levels, point{c.Step, end.bytes})
		}
		if c.Blocks != 0 {
			counts = append(counts, phase.Growth{Step: c.Step, Bytes: c.Blocks, Blocks: c.Blocks})
		}
	}
	t, grows := findTrend(counts, steps, rule)
	if !grows || !swings || len(t.rises) < minWindowRises || !rising(levels) {
		return trend{}, false
	}
	t.slope, t.released = medianSlope(levels), true
	t.base.bytes, t.end.bytes = 0, int64(t.slope*float64(steps-t.base.step))
	return t, t.slope > 0
}

// rises returns those of some changes, given the level after each.
func rises(changes []phase.Growth, levels []level) (found []level) {
	for _, rise := range phase.Rises(changes) {
		at, floor := changes[rise.At], levels[rise.Floor]
		found = append(found, level{at.Step, floor.bytes, floor.blocks, at.Folded})
	}
	return found
}

// withoutWarmUp drops early rises that a long calm parts from the rest.
func withoutWarmUp(rises []level) []level {
	if len(rises) < minRises {
		return rises
	}
	gaps := trend{rises: rises}.gaps()
	usual := slices.Sorted(slices.Values(gaps))[(len(gaps)-1)/2]
	for i := min(len(gaps)/2, minRises) - 1; i >= 0; i-- {
		if gaps[i] > 4*usual {
			return rises[i+1:]
		}
	}
	return rises
}

func (t trend) gaps() []int {
	gaps := make([]int, len(t.rises)-1)
	for i := range gaps {
		// To round up keeps a rare gap from passing for none.
		next := t.rises[i+1]
		gaps[i] = (next.step - t.rises[i].step + next.folded) / (1 + next.folded)
	}
	return gaps
}

// count returns the number of rises.
func (t trend) count() int {
	n := 1
	for _, rise := range t.rises[1:] {
		n += 1 + rise.folded
	}
	return n
}

// median returns the rise that has as many before it as after.
func (t trend) median() level {
	i := 0
	for left := (t.count() - 1) / 2; left > 0; left -= 1 + t.rises[i].folded {
		i++
	}
	return t.rises[i]
}

func (t trend) first() level { return t.rises[0] }
func (t trend) last() level  { return t.rises[len(t.rises)-1] }

func (t trend) addsBlocks() bool { return t.last().blocks > t.first().blocks }

func (t trend) rate() float64 { return cmp.Or(t.slope, slope(t.first(), t.last())) }

// period returns the number of steps between regular jumps, or zero.
func (t trend) period() int {
	gaps := slices.Sorted(slices.Values(t.gaps()))
	usual := gaps[len(gaps)/2]
	// A job may go by the clock, and a step can be missed.
	if slack := usual / 5; usual < 2 || gaps[len(gaps)/8] < usual-slack || gaps[len(gaps)-1-len(gaps)/8] > usual+slack {
		return 0
	}
	return usual
}

// lastPush returns the last rise that kept up the growth. Once a buffer is
// full, its entries can still set a record by chance, but they are no more in number.
func (t trend) lastPush() level {
	var last level
	adding := 0
	for i, rise := range t.rises[1:] {
		if rise.blocks > t.rises[i].blocks {
			adding, last = adding+1, rise
		}
	}
	// Entries that only swell must keep up half of the pace, and all of it if they also shrink.
	if adding < 2 || last == t.last() || slope(last, t.last())*float64(2-flag(t.released)) > slope(t.first(), last) {
		return t.last()
	}
	return last
}

func slope(from, to level) float64 {
	return float64(to.bytes-from.bytes) / float64(to.step-from.step)
}

// continues reports whether the growth shows no sign of stopping. A buffer that
// has filled stops at once, and a cache slows down.
func (t trend) continues(rule rule) bool {
	push := t.lastPush()
	gaps := t.gaps()[:slices.Index(t.rises, push)]
	calm := 2 * slices.Max(gaps[max(0, len(gaps)-8):])
	if rule.runsAhead {
		calm = max(calm, min((t.last().step-t.first().step)/4, 64))
	}
	if t.end.step-push.step > calm {
		return false
	}
	half, _ := slices.BinarySearchFunc(t.rises, (t.first().step+t.last().step)/2, func(l level, step int) int { return l.step - step })
	middle := t.rises[min(max(half, 1), len(t.rises)-2)]
	return slope(middle, t.last()) >= slope(t.first(), middle)/3
}
