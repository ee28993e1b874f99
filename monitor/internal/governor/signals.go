package governor

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// The memories whose levels are known without probes on tensors.
const (
	// Host is anonymous resident memory, and GPU all that the driver has handed out.
	Host = iota
	GPU
	Memories
)

// A StepEnd describes a step that has ended.
type StepEnd struct {
	Step     int
	Levels   [Memories]int64
	Duration time.Duration
	// Detail is that at its end. Disturbed is set if its duration says nothing about the cost of that detail.
	Detail    record.Detail
	Disturbed bool
}

const (
	// floorSteps is over how many the lowest level is taken, to leave out what passes.
	floorSteps = 3
	// Growth by leastAlarm is looked into. After each alarm it takes twice as much, and after each calm half.
	leastAlarm, calm = 16 << 20, 10 * time.Minute
	leastJump        = 4 << 20
	// minJumpPeriod is the least that a routine window may well miss.
	minJumpPeriod = 8
	keptJumps     = 8
)

// signals say when a window should come early.
type signals struct {
	recent []StepEnd
	floors [Memories]floorSeries
	// stepTime is the usual length of a step, and seenAt when the last one ended, roughly.
	stepTime time.Duration
	seenAt   time.Time
}

// A floorSeries follows the floor of one memory.
type floorSeries struct {
	// highest is the highest floor so far, and mark what it was at the last alarm.
	highest, mark int64
	// doublings counts how often leastAlarm has doubled, last at changedAt.
	doublings int
	changedAt time.Time
	jumps     []jump
}

type jump struct {
	step  int
	bytes int64
}

// add reports whether memory has grown by enough to ask why.
func (all *signals) add(o *Observation) (alarm bool) {
	for _, end := range o.Ends {
		// The steps have been cut anew.
		if n := len(all.recent); n > 0 && end.Step <= all.recent[n-1].Step {
			*all = signals{}
		}
		all.recent = append(all.recent[max(0, len(all.recent)-floorSteps+1):], end)
		if len(all.recent) < floorSteps {
			continue
		}
		for m := range all.floors {
			floor := slices.MinFunc(all.recent, func(a, b StepEnd) int { return int(a.Levels[m] - b.Levels[m]) }).Levels[m]
			// The first steps make what all others use.
			settling := end.Step <= FirstSteps || o.NoLoop && end.Step <= 2*FirstSteps
			alarm = all.floors[m].add(all.recent[0].Step, floor, o.Time, settling, o.Explained[m]) || alarm
		}
	}
	if len(o.Ends) > 0 {
		if elapsed := o.Time.Sub(all.seenAt); !all.seenAt.IsZero() && elapsed > 0 {
			// One long step, with an evaluation in it, must not count for much.
			latest := elapsed / time.Duration(len(o.Ends))
			all.stepTime = (3*cmp.Or(all.stepTime, latest) + min(latest, 4*cmp.Or(all.stepTime, latest))) / 4
		}
		all.seenAt = o.Time
	}
	return alarm
}

func (g *floorSeries) add(step int, floor int64, now time.Time, settling bool, explained int64) (alarm bool) {
	if settling || g.highest == 0 {
		g.highest, g.mark = floor, floor
		return false
	}
	if rise := floor - g.highest; rise >= leastJump {
		g.jumps = append(g.jumps[max(0, len(g.jumps)-keptJumps+1):], jump{step, rise})
	}
	g.highest = max(g.highest, floor)
	if g.doublings > 0 && now.Sub(g.changedAt) > calm {
		g.doublings, g.changedAt = g.doublings-1, now
	}
	// A known leak must not hide a new one. Its rate is rough, and it may come in lumps.
	g.mark = max(g.mark, min(floor, g.mark+explained*3/2))
	if floor-g.mark < leastAlarm<<g.doublings {
		return false
	}
	g.mark, g.doublings, g.changedAt = floor, g.doublings+1, now
	return true
}

// period returns the last jump and the steps since one like it, or zero.
func (g *floorSeries) period() (last, period int) {
	if len(g.jumps) < 2 {
		return 0, 0
	}
	largest := slices.MaxFunc(g.jumps, func(a, b jump) int { return int(a.bytes - b.bytes) })
	alike := slices.DeleteFunc(slices.Clone(g.jumps), func(j jump) bool { return 2*j.bytes < largest.bytes })
	if len(alike) < 2 {
		alike = g.jumps
	}
	last = alike[len(alike)-1].step
	return last, last - alike[len(alike)-2].step
}

// expectsJump reports whether a jump is so near that a window should be open.
func (all *signals) expectsJump(o *Observation) bool {
	// A window takes up to a second to open, and then two steps to be of use.
	lead := 3 + int(time.Second/max(all.stepTime, time.Millisecond))
	for m := range all.floors {
		last, period := all.floors[m].period()
		if period < minJumpPeriod {
			continue
		}
		// A jump can go into room that is there already, and so leave no sign.
		const misses = 2
		for next, leeway := last+period, 1+period/50; next <= last+(1+misses)*period; next += period {
			if next-lead-leeway <= o.Steps && o.Steps <= next+leeway {
				return true
			}
		}
	}
	return false
}
