package governor

import (
	"math"
	"time"

	"github.com/memphase/memphase/record"
)

// A clock checks the estimated cost of the probes against the job's own steps. A job that waits for its GPU loses
// nothing to them, and one that is short of cores may lose more than they take.
//
// It compares neighbouring runs of steps. Two runs on either side of a change of detail show the true cost, and
// two with the same detail show how much the steps vary by themselves.
type clock struct {
	run, last run
	// noise is the mean square of the relative difference between two like runs, over pairs of them.
	noise float64
	pairs int
	// recent is what holds for the job now, and all is of the whole trace.
	recent, all evidence
	// stepTime is that of the last change of detail.
	stepTime float64
	// disturbed is the length of the last step, if that was left out.
	disturbed float64
}

// An evidence sums, over changes of detail, the estimated difference times the measured one, and the square of the estimated.
type evidence struct{ product, square float64 }

func (e *evidence) add(estimated, measured float64) {
	e.product, e.square = e.product+estimated*measured, e.square+estimated*estimated
}

// A run is some steps in a row that had the same detail throughout. Its times are in seconds.
type run struct {
	detail     record.Detail
	steps      int
	time, cost float64
	// extended is set if the run has waited for one more step.
	extended bool
}

// isShifted reports whether two later steps look like two of the run's, of which the first has been given much of the second.
func (r run) isShifted(first, second float64) bool {
	steps := float64(r.steps)
	return first*steps > (1+largeShift)*r.time && second*steps < (1-largeShift)*r.time
}

const (
	// A run is complete once it has so many steps, and so many seconds.
	runSteps, runTime = 3, 0.2
	// In a pause the end of a step can be dated late, which makes that step long and the next short. A run must have
	// both or neither. So it does not end on a longStep, nor begin with one that a large shift has cut short.
	longStep, largeShift = 1.05, 0.25
	// minPairs of like runs tell the noise, of which the latest maxPairs count. No job is taken to be steadier than minNoise.
	minPairs, maxPairs, minNoise = 3, 64, 0.003
	// estimateError is the standard deviation of the true cost over the estimate, before any measurement.
	estimateError = 0.5
	maxFactor     = 4
	// A measurement loses most of its weight within clockMemory, and all of it once the steps change by otherWork.
	clockMemory, otherWork = 30 * time.Minute, 0.03
)

// add takes a step, and the share of the time that probes were estimated to take meanwhile.
func (c *clock) add(step *StepEnd, share float64) {
	seconds, disturbed := step.Duration.Seconds(), c.disturbed
	if c.disturbed = 0; step.Disturbed {
		c.disturbed = seconds
	}
	switch {
	case step.Disturbed && step.Detail == c.run.detail:
		c.run, c.last = run{detail: step.Detail}, run{}
		return
	case step.Disturbed:
		c.run = run{detail: step.Detail}
		return
	case c.last.isShifted(disturbed, seconds):
		return
	case step.Detail != c.run.detail:
		c.run = run{detail: step.Detail}
	}
	// Where all steps vary, to wait for one more would only lose runs to the ends of windows.
	long := seconds*float64(c.run.steps) > max(longStep, 1+3*math.Sqrt(c.noise))*c.run.time
	c.run.steps, c.run.time, c.run.cost = c.run.steps+1, c.run.time+seconds, c.run.cost+share*seconds
	switch {
	case c.run.steps < runSteps || c.run.time < runTime:
	case long && !c.run.extended:
		c.run.extended = true
	default:
		if c.last.steps > 0 {
			c.compare(c.last, c.run)
		}
		c.last, c.run = c.run, run{detail: c.run.detail}
	}
}

func (c *clock) compare(a, b run) {
	perStep := func(r run, sum float64) float64 { return sum / float64(r.steps) }
	shorter := min(perStep(a, a.time), perStep(b, b.time))
	measured := (perStep(a, a.time) - perStep(b, b.time)) / shorter
	if a.detail != b.detail {
		estimated := (perStep(a, a.cost) - perStep(b, b.cost)) / shorter
		c.recent.add(estimated, measured)
		c.all.add(estimated, measured)
		c.stepTime = shorter
		return
	}
	if c.stepTime == 0 {
		c.stepTime = shorter
	}
	// A job that was found to wait may have gone on to other work. One slow step, as for a checkpoint, is not that.
	change := max(shorter-c.stepTime, c.stepTime-max(perStep(a, a.time), perStep(b, b.time))) / c.stepTime
	if factor, _ := c.factor(c.recent); factor < 1-estimateError && b.detail == record.Full && change > otherWork+3*math.Sqrt(c.noise) {
		c.recent = evidence{}
	}
	c.pairs = min(c.pairs+1, maxPairs)
	c.noise += (measured*measured - c.noise) / float64(c.pairs)
}

// age lets some time pass.
func (c *clock) age(d time.Duration) {
	weight := math.Exp(-d.Seconds() / clockMemory.Seconds())
	c.recent = evidence{weight * c.recent.product, weight * c.recent.square}
}

// factor returns the true cost over the estimate, and the standard deviation of that.
func (c *clock) factor(e evidence) (factor, deviation float64) {
	if c.pairs < minPairs {
		return 1, estimateError
	}
	// A few pairs may have been alike by chance.
	variance := max(c.noise*(1+2*minPairs/float64(c.pairs)), minNoise*minNoise)
	const prior = 1 / (estimateError * estimateError)
	precision := prior + e.square/variance
	return min(max((prior+e.product/variance)/precision, 0), maxFactor), 1 / math.Sqrt(precision)
}

// safeFactor is the one to plan with. It is less than 1 only as far as that is nearly sure.
func (c *clock) safeFactor() float64 {
	factor, deviation := c.factor(c.recent)
	return min(factor+2*deviation, max(factor, 1))
}

// likelyFactor is the best guess for the job as it is now.
func (c *clock) likelyFactor() float64 {
	factor, _ := c.factor(c.recent)
	return factor
}

// hasTimed reports whether the latest complete run had some detail.
func (c *clock) hasTimed(detail record.Detail) bool {
	return c.last.steps > 0 && c.last.detail == detail
}

// overall returns the factor for the whole trace, and reports whether it rests more on the job's steps than on the estimate.
func (c *clock) overall() (factor float64, measured bool) {
	factor, deviation := c.factor(c.all)
	return factor, deviation < estimateError/2
}
