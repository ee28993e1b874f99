package growth

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/series"
)

// How many times memory must rise, after the first step, to be called a leak.
const (
	MinRises = 3
	// minUnevenRises holds where chance explains more: the rises come at odd
	// times, or are one block that gets longer, as sequences do.
	minUnevenRises = 6
	// MinWindowRises holds without a loop, where start-up cannot be told from the rest.
	MinWindowRises = 10
)

// A Level is the live memory of a site after a step, against that before step 1.
type Level struct {
	step          int
	Bytes, Blocks int64
	// folded is, for a rise, how many earlier ones it stands for too.
	folded int
}

// A trend is lasting growth.
type trend struct {
	// base is the level before the growth began.
	base Level
	// rises have the lowest levels from then on. See [series.Rise].
	rises []Level
	// end is the level after the last step.
	end Level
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
	// listed is set if some of the changes are from lists of blocks, which come far more seldom than steps may.
	listed bool
}

// findTrend looks for a leak in a site's changes, which are ordered by step.
func findTrend(changes []series.Growth, steps int, rule rule) (trend, bool) {
	var t trend
	var levels []Level
	// fall is the second largest: a line may drop its start-up's memory once.
	var fall, largestFall int64
	for _, c := range changes {
		if c.Step <= steps {
			t.end = Level{step: c.Step, Bytes: t.end.Bytes + c.Bytes, Blocks: t.end.Blocks + c.Blocks}
			levels, t.released = append(levels, t.end), t.released || c.Bytes < 0
			fall, largestFall = max(fall, min(-c.Bytes, largestFall)), max(largestFall, -c.Bytes)
		}
	}
	t.end.step = steps
	t.rises = withoutWarmUp(rises(changes[:len(levels)], levels))
	if len(t.rises) < MinRises {
		return trend{}, false
	}

	// The growth began in step 1 if it ran on from there, unless that step also
	// made something else, such as a library's workspace.
	first := slices.IndexFunc(levels, func(l Level) bool { return l.step == t.rises[0].step })
	t.base = Level{step: t.rises[0].step - 1}
	usual := (t.last().Bytes - t.first().Bytes) / int64(t.count()-1)
	if first == 1 && levels[0].step == 1 && t.base.step <= t.gaps()[0] && levels[0].Bytes > 0 && levels[0].Bytes <= 2*usual {
		t.base.step = 0
	} else if first > 0 {
		t.base.Bytes, t.base.Blocks = levels[first-1].Bytes, levels[first-1].Blocks
	}

	needed := MinRises
	switch gaps := t.gaps(); {
	case rule.windows:
		needed = MinWindowRises
	case rule.listed || !t.addsBlocks() || slices.Min(gaps) != slices.Max(gaps):
		needed = minUnevenRises
	}
	// Memory that is freed now and then, as by the collector, has yet to fall from its latest high.
	outgrown := t.last().Bytes-t.base.Bytes > 2*fall
	return t, len(t.rises) >= needed && outgrown && t.continues(rule)
}

// findDrownedTrend looks for a slow leak on a line whose other blocks swing by more
// than it has come to. The number of blocks does not swing with their sizes.
func findDrownedTrend(changes []series.Growth, steps int, rule rule) (trend, bool) {
	var counts []series.Growth
	var levels []point
	var end Level
	swings := false
	for _, c := range changes {
		if c.Step > steps {
			break
		}
		swings = swings || c.Bytes < 0
		if end.Bytes += c.Bytes; c.Step > 1 {
			levels = append(levels, point{c.Step, end.Bytes})
		}
		if c.Blocks != 0 {
			counts = append(counts, series.Growth{Step: c.Step, Bytes: c.Blocks, Blocks: c.Blocks})
		}
	}
	t, grows := findTrend(counts, steps, rule)
	if !grows || !swings || len(t.rises) < MinWindowRises || !rising(levels) {
		return trend{}, false
	}
	t.slope, t.released = medianSlope(levels), true
	t.base.Bytes, t.end.Bytes = 0, int64(t.slope*float64(steps-t.base.step))
	return t, t.slope > 0
}

// rises returns the lasting rises among some changes, given the level after each.
func rises(changes []series.Growth, levels []Level) (found []Level) {
	for _, rise := range series.Rises(changes) {
		at, floor := changes[rise.At], levels[rise.Floor]
		found = append(found, Level{at.Step, floor.Bytes, floor.Blocks, at.Folded})
	}
	return found
}

// withoutWarmUp drops early rises that a long calm parts from the rest, if they are few or are mostly far
// apart. A level that swings sets such highs by chance, the more so where gaps hide some of its falls.
func withoutWarmUp(rises []Level) []Level {
	if len(rises) < MinRises {
		return rises
	}
	gaps := trend{rises: rises}.gaps()
	usual := slices.Sorted(slices.Values(gaps))[(len(gaps)-1)/2]
	var dropped, calms int
	for i, gap := range gaps[:len(gaps)/2] {
		if gap <= 4*usual {
			continue
		}
		if calms++; i < MinRises || 2*calms > i+1 {
			dropped = i + 1
		}
	}
	return rises[dropped:]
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
func (t trend) median() Level {
	i := 0
	for left := (t.count() - 1) / 2; left > 0; left -= 1 + t.rises[i].folded {
		i++
	}
	return t.rises[i]
}

func (t trend) first() Level { return t.rises[0] }
func (t trend) last() Level  { return t.rises[len(t.rises)-1] }

func (t trend) addsBlocks() bool { return t.last().Blocks > t.first().Blocks }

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
func (t trend) lastPush() Level {
	var last Level
	adding := 0
	for i, rise := range t.rises[1:] {
		if rise.Blocks > t.rises[i].Blocks {
			adding, last = adding+1, rise
		}
	}
	// Entries that only swell must keep up half of the pace, and all of it if they also shrink.
	if adding < 2 || last == t.last() || slope(last, t.last())*float64(2-oneIf(t.released)) > slope(t.first(), last) {
		return t.last()
	}
	return last
}

func slope(from, to Level) float64 {
	return float64(to.Bytes-from.Bytes) / float64(to.step-from.step)
}

// continues reports whether the growth shows no sign of stopping. A buffer that
// has filled stops at once, and a cache slows down.
func (t trend) continues(rule rule) bool {
	push := t.lastPush()
	gaps := t.gaps()[:slices.Index(t.rises, push)]
	calm := 2 * slices.Max(gaps[max(0, len(gaps)-8):])
	if rule.listed {
		calm = 2 * slices.Max(gaps)
	}
	if rule.runsAhead {
		calm = max(calm, min((t.last().step-t.first().step)/4, 64))
	}
	if t.end.step-push.step > calm {
		return false
	}
	half, _ := slices.BinarySearchFunc(t.rises, (t.first().step+t.last().step)/2, func(l Level, step int) int { return l.step - step })
	middle := t.rises[min(max(half, 1), len(t.rises)-2)]
	return slope(middle, t.last()) >= slope(t.first(), middle)/3
}

func (t trend) describe(timeline *series.Timeline) diagnose.Trend {
	d := diagnose.Trend{First: timeline.NameOf(t.base.step + 1), Last: timeline.NameOf(t.last().step), Seen: timeline.Count}
	switch {
	case slices.Max(t.gaps()) == 1:
		d.Pattern = diagnose.EveryStep
	case t.period() > 0 && t.slope == 0:
		d.Pattern, d.JumpBytes, d.Period = diagnose.Jumps, int64(t.rate()*float64(t.period())), t.period()
	default:
		d.Pattern, d.Rises = diagnose.NewHighs, t.count()
	}
	return d
}

func (t trend) evidence(timeline *series.Timeline) []diagnose.Fact {
	rise := diagnose.Rise{Trend: t.describe(timeline), NeverShrank: !t.released}
	if blocks := t.end.Blocks - t.base.Blocks; t.addsBlocks() && blocks > 0 {
		rise.Blocks, rise.MeanBlockBytes = blocks, (t.end.Bytes-t.base.Bytes)/blocks
	}
	if t.failedIn > 0 {
		return []diagnose.Fact{rise, diagnose.EndedByFailure{Step: timeline.NameOf(t.failedIn)}}
	}
	return []diagnose.Fact{rise}
}
