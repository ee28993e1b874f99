package governor_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/monitor/internal/governor"
	"github.com/memphase/memphase/record"
)

const (
	mib    = 1 << 20
	drain  = 500 * time.Millisecond
	credit = 30 * time.Second
)

// A job is a loop whose tensors cost a share of its time at full detail.
type job struct {
	budget float64
	step   time.Duration
	// start is when it is attached to, past a round time.
	start time.Duration
	rate  func(age time.Duration) float64
	// thinned is the part of the cost that thinning leaves.
	thinned float64
	level   func(step int) int64
	// explained is the growth a step that has a finding.
	explained int64
	// heapWindow is the cost of one on malloc, which the job wants all the time after its credit.
	heapWindow time.Duration
	// heapWaitsFrom, if set, is the age from which a burst on malloc is wanted.
	heapWaitsFrom time.Duration
	// busy is how long the job has spent in its loop at some age, if not all of it.
	busy func(age time.Duration) time.Duration
	// truth, if set, gives the share of the time that the job really loses, from the estimate.
	truth func(age time.Duration, estimate float64) float64
	// noise is by how much the machine's speed drifts.
	noise float64
}

type outcome struct {
	// details has the least of each step, from step 1. share is the cost after the credit.
	details     []record.Detail
	opened      []time.Time
	share       float64
	heapWindows int
	// heapWaited is for how long the burst was wanted.
	heapWaited time.Duration
	// worst is the most seconds lost in any two after the first steps. lost is all that was, and reported what the governor says.
	worst, lost, reported float64
}

func steady(rate float64) func(time.Duration) float64 {
	return func(time.Duration) float64 { return rate }
}

func (j job) run(length time.Duration) (o outcome) {
	start := time.Unix(1<<30, 0).Add(j.start)
	g := governor.New(j.budget, start, credit)
	s := governor.Observation{Explained: [governor.Memories]int64{governor.Host: j.explained}}
	random, drift := rand.New(rand.NewPCG(1, 2)), 0.0
	var onCredit, work, stepBegan float64
	var losses []float64
	least, mixed := record.Full, false
	for age := drain; age <= length; age += drain {
		s.Time, s.Ends = start.Add(age), nil
		estimate := j.rate(age) * [...]float64{1, j.thinned, 0}[s.Detail]
		s.TensorCost += time.Duration(float64(drain) * estimate)
		lost := estimate
		if j.truth != nil {
			lost = j.truth(age, estimate)
		}
		if o.lost += lost * drain.Seconds(); age <= credit {
			onCredit = o.lost
		}
		if s.Steps > governor.FirstSteps {
			losses = append(losses[max(0, len(losses)-3):], lost*drain.Seconds())
			o.worst = max(o.worst, sum(losses))
		}
		if j.heapWindow > 0 && age > credit && g.Heap().Affordable {
			s.HeapCost += j.heapWindow
			o.heapWindows++
		}

		drift = 0.8*drift + 0.6*j.noise*random.NormFloat64()
		speed := (1 - lost) * math.Exp(drift)
		if j.busy != nil && j.busy(age) == j.busy(age-drain) {
			speed = 0
		}
		work += speed * drain.Seconds()
		for least = max(least, s.Detail); work >= j.step.Seconds(); least, mixed = s.Detail, false {
			work -= j.step.Seconds()
			ended := age.Seconds() - work/speed
			s.Steps, o.details = s.Steps+1, append(o.details, least)
			end := governor.StepEnd{
				Step: s.Steps, Levels: [governor.Memories]int64{governor.Host: 500 * mib},
				Duration: time.Duration((ended - stepBegan) * float64(time.Second)), Detail: s.Detail, Disturbed: mixed,
			}
			if stepBegan = ended; j.level != nil {
				end.Levels[governor.Host] += j.level(s.Steps)
			}
			if s.Ends, s.Watched = append(s.Ends, end), s.Watched+1; !o.watched(s.Steps) {
				s.Watched = 0
			}
		}
		s.HeapWaits = s.HeapWaits || age == j.heapWaitsFrom
		detail := g.Decide(s)
		if s.HeapWaits {
			s.HeapWaits, o.heapWaited = detail == record.Paused || !g.Heap().Rested, age-j.heapWaitsFrom
		}
		if detail == record.Full && s.Detail != record.Full {
			o.opened = append(o.opened, s.Time)
		}
		s.Detail, mixed = detail, mixed || detail != s.Detail
	}
	reported, _ := g.Lost()
	o.share, o.reported = (o.lost-onCredit+s.HeapCost.Seconds())/(length-credit).Seconds(), reported.Seconds()
	return o
}

func sum(values []float64) (total float64) {
	for _, v := range values {
		total += v
	}
	return total
}

func (o outcome) watched(step int) bool {
	return slices.Max(o.details[max(0, step-2):step]) == record.Full
}

// longestRun returns the most watched steps in a row among some.
func (o outcome) longestRun(from, to int) (longest int) {
	for step, run := from, 0; step <= to; step++ {
		if run++; !o.watched(step) {
			run = 0
		}
		longest = max(longest, run)
	}
	return longest
}

func TestKeepsToTheBudget(t *testing.T) {
	for _, budget := range []float64{0.01, 0.05} {
		for _, rate := range []float64{0.012, 0.055, 0.2, 0.7} {
			for _, step := range []time.Duration{5 * time.Millisecond, 160 * time.Millisecond, 20 * time.Second} {
				t.Run(fmt.Sprint(budget, "/", rate, "/", step), func(t *testing.T) {
					// A job of fast steps takes long to simulate, and shows the same in less than a day.
					length := 24 * time.Hour / (1 + time.Second/step/time.Duration(testenv.Size(10, 2)))
					// Memory that never stops growing asks for windows too.
					o := job{budget: budget, step: step, rate: steady(rate), thinned: 0.65, level: func(step int) int64 { return int64(step) * mib }}.run(length)
					if o.share > budget {
						t.Errorf("the probes took %.2f%%", 100*o.share)
					}
					if o.worst > 2.0/3 {
						t.Errorf("%.2f s were lost within two", o.worst)
					}
					// The ceiling cuts the credit short, and the windows too.
					free, whole := governor.FirstSteps, 0
					if rate < 0.25 {
						free, whole = max(free, int(credit.Seconds()*(1-rate)/step.Seconds())-1), 3
					}
					if o.longestRun(1, free) < free {
						t.Errorf("the first %d steps had %v", free, o.details[:free])
					}
					if n := len(o.details); o.longestRun(n/2, n) < whole || o.opened != nil && o.opened[len(o.opened)-1].Sub(o.opened[0]) < length/2 {
						t.Errorf("the later half had no window of %d steps", whole)
					}
				})
			}
		}
	}
}

func TestCheapJobsHaveNoGap(t *testing.T) {
	bursts := func(age time.Duration) float64 {
		if age%time.Minute < 10*time.Second {
			return 0.2
		}
		return 0
	}
	for name, j := range map[string]job{
		"under the budget":  {budget: 0.05, rate: steady(0.04)},
		"so on average":     {budget: 0.05, rate: bursts, start: time.Second},
		"the budget lifted": {budget: 1, rate: steady(0.9)},
	} {
		j.step = time.Second
		// A burst that comes before there are savings may cost one.
		if o := j.run(time.Hour); slices.Max(o.details[120:]) != record.Full {
			t.Errorf("%s: there are gaps", name)
		}
	}
}

func TestThinsBeforeItPauses(t *testing.T) {
	for thinned, want := range map[float64]record.Detail{0.6: record.Thinned, 0.95: record.Paused} {
		o := job{budget: 0.05, step: time.Second / 5, rate: steady(0.052), thinned: thinned}.run(time.Hour)
		first := slices.IndexFunc(o.details, func(d record.Detail) bool { return d != record.Full })
		if first < 0 || o.details[first] != record.Thinned || slices.Max(o.details) != want || o.share > 0.05 {
			t.Errorf("if thinning leaves %g, the least detail is %v, at a cost of %g", thinned, slices.Max(o.details), o.share)
		}
	}
}

func TestReturnsToFullDetail(t *testing.T) {
	calms := func(age time.Duration) float64 {
		if age < 10*time.Minute {
			return 0.3
		}
		return 0.01
	}
	o := job{budget: 0.05, step: time.Second, rate: calms}.run(time.Hour)
	if slices.Max(o.details[:600]) != record.Paused || slices.Max(o.details[720:]) != record.Full {
		t.Errorf("windows opened at %v", o.opened)
	}
}

func TestRanksOpenWindowsTogether(t *testing.T) {
	slow := job{budget: 0.01, step: time.Second / 5, rate: steady(0.25), start: 7 * time.Second}.run(time.Hour)
	fast := job{budget: 0.01, step: time.Second / 5, rate: steady(0.1), start: 1500 * time.Millisecond}.run(time.Hour + time.Minute)
	apart := slices.DeleteFunc(slices.Clone(slow.opened), func(at time.Time) bool { return slices.Contains(fast.opened, at) })
	if len(slow.opened) < 10 || len(apart) > 0 {
		t.Errorf("of %d windows, these were one rank's alone: %v", len(slow.opened), apart)
	}
}

func TestGrowthBringsAWindowEarly(t *testing.T) {
	const onset = 18_007
	o := job{budget: 0.01, step: time.Second / 5, rate: steady(0.25), level: func(step int) int64 { return int64(max(0, step-onset)) * mib }}.run(2 * time.Hour)
	if before, after := o.longestRun(1000, onset), o.longestRun(onset, onset+50); before >= 12 || after < 12 {
		t.Errorf("the longest window had %d steps in an hour of quiet, and %d as memory grew", before, after)
	}
}

func TestWindowsMeetPeriodicJumps(t *testing.T) {
	const period = 317
	o := job{budget: 0.01, step: time.Second / 5, rate: steady(0.1), level: func(step int) int64 { return int64(step/period) * 40 * mib }}.run(time.Hour)
	for step := 3 * period; step < len(o.details); step += period {
		if !o.watched(step) {
			t.Errorf("the jump in step %d was missed", step)
		}
	}
	if o.share > 0.01 {
		t.Errorf("the probes took %.2f%%", 100*o.share)
	}
}

func TestLongEvaluationCostsNoLongBlindness(t *testing.T) {
	const from, length = 10 * time.Minute, 20 * time.Minute
	evaluates := func(age time.Duration) time.Duration { return min(age, max(from, age-length)) }
	o := job{budget: 0.01, step: time.Second, rate: steady(0.25), busy: evaluates}.run(2 * time.Hour)
	if after := int(from / time.Second); o.share > 0.01 || o.longestRun(after+2, after+900) < 3 {
		t.Errorf("the probes took %.2f%%, and windows opened at %v", 100*o.share, o.opened)
	}
}

func TestKnownLeakHidesNoNewOne(t *testing.T) {
	const onset = 18_007
	known := job{budget: 0.01, step: time.Second / 5, rate: steady(0.25), explained: mib / 4, level: func(step int) int64 {
		return int64(step)*mib/4 + int64(max(0, step-onset))*mib
	}}
	o := known.run(2 * time.Hour)
	if before, after := o.longestRun(1000, onset), o.longestRun(onset, onset+60); before >= 12 || after < 12 {
		t.Errorf("the longest window had %d steps while the first leak grew, and %d once there was a second", before, after)
	}
}

func TestWindowsOnMallocKeepToTheBudget(t *testing.T) {
	for _, rate := range []float64{0.005, 0.25} {
		o := job{budget: 0.05, step: time.Second / 5, rate: steady(rate), heapWindow: drain / 2}.run(6 * time.Hour)
		if o.share > 0.05 || o.heapWindows < 40 {
			t.Errorf("if tensors cost %g, %d windows on malloc bring the cost to %g", rate, o.heapWindows, o.share)
		}
		if rate < 0.05 && slices.Max(o.details) != record.Full {
			t.Error("cheap tensors were paused to pay for malloc")
		}
	}
}

func TestJobThatWaitsIsWatchedInFull(t *testing.T) {
	for _, budget := range []float64{0.01, 0.05} {
		j := job{budget: budget, step: time.Second / 4, rate: steady(0.15), noise: 0.003, truth: func(time.Duration, float64) float64 { return 0 }}
		o := j.run(2 * time.Hour)
		paused := len(slices.DeleteFunc(slices.Clone(o.details), func(d record.Detail) bool { return d == record.Full }))
		if 100*paused > len(o.details) || o.reported > 0.005*7200 {
			t.Errorf("under %g, %d of %d steps had no probes, and %.1f s are said to be lost", budget, paused, len(o.details), o.reported)
		}
	}
}

func TestNoisyJobThatWaitsIsSoonWatchedInFull(t *testing.T) {
	j := job{budget: 0.05, step: time.Second / 20, rate: steady(0.2), thinned: 0.9, noise: 0.08, truth: func(time.Duration, float64) float64 { return 0 }}
	o := j.run(2 * time.Minute)
	if short := len(slices.DeleteFunc(slices.Clone(o.details), func(d record.Detail) bool { return d == record.Full })); 100*short > 15*len(o.details) {
		t.Errorf("%d of %d steps lacked full detail", short, len(o.details))
	}
}

func TestJobThatStopsWaitingIsPausedAgain(t *testing.T) {
	j := job{budget: 0.05, step: time.Second / 4, rate: steady(0.12), noise: 0.003, truth: func(age time.Duration, estimate float64) float64 {
		return estimate * float64(min(age/(10*time.Minute), 1))
	}}
	if o := j.run(2 * time.Hour); o.share > 0.055 {
		t.Errorf("the probes took %.2f%%", 100*o.share)
	}
}

func TestStepsCorrectTheEstimate(t *testing.T) {
	for _, factor := range []float64{0.5, 1, 2.5} {
		for _, noise := range []float64{0.01, 0.15} {
			j := job{budget: 0.05, step: time.Second / 5, rate: steady(0.1), noise: noise, truth: func(_ time.Duration, estimate float64) float64 { return factor * estimate }}
			o := j.run(2 * time.Hour)
			if o.share > 0.06 || math.Abs(o.reported-o.lost) > max(o.lost/3, 0.005*7200) {
				t.Errorf("at %g times the estimate and a noise of %g, the probes took %.2f%%: %.0f s, reported as %.0f", factor, noise, 100*o.share, o.lost, o.reported)
			}
		}
	}
}

// A heap that grows also sets off the alarm for tensors, whose windows must not keep the probes on malloc waiting.
func TestBurstOnMallocIsNotKeptWaiting(t *testing.T) {
	for _, rate := range []float64{0.1, 0.2, 0.4, 0.8} {
		for from := 61 * time.Second; from < 64*time.Second; from += drain {
			j := job{budget: 0.05, step: 300 * time.Millisecond, rate: steady(rate), thinned: 1, heapWaitsFrom: from}
			j.level = func(step int) int64 { return int64(max(0, step-150)) * 16 * mib }
			if waited := j.run(90 * time.Second).heapWaited; waited > 2*time.Second {
				t.Errorf("with tensors at %v, a burst that was wanted from %v waited for %v", rate, from, waited)
			}
		}
	}
}
