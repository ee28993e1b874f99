// Package governor decides how closely to watch a process's tensors, and when its malloc
// may be probed, so that the probes keep to a share of its time.
//
// That share is earned as time passes, and spent by the probes. A process that spends
// more than it earns gets full detail only in windows.
package governor

import (
	"time"

	"github.com/memphase/memphase/record"
)

const (
	// FirstSteps of a loop are watched in full, whatever they cost.
	FirstSteps = 5
	// maxFirstSteps ends that for a loop that never gets so far.
	maxFirstSteps = time.Hour
	// A window lasts for windowSteps that can be judged, or investigationSteps if memory has grown.
	windowSteps, investigationSteps = 3, 12
	maxWindow                       = 10 * time.Minute
	minPeriod                       = 4 * time.Second

	// margin is the part of the budget that is planned with, since a trap's cost is an estimate.
	margin = 0.85
	// Savings and debts go up to the earnings of so long. Slack rides out a busy moment.
	maxSavings, maxDebt, slack = 10 * time.Minute, 2 * time.Minute, 2 * time.Second

	// heapShare is the part of the budget that repays windows on malloc.
	heapShare = 0.25

	// Thinning saves a third at best, as it saves no trap. It must leave some of the allowance for windows.
	thinnedShare, restShare = 2.0 / 3, 0.9
)

// An Observation is what is known of a process at one time.
type Observation struct {
	Time time.Time
	// Detail is the one in force.
	Detail record.Detail
	// These are all the time that probes have taken so far.
	TensorCost, HeapCost, OtherCost time.Duration
	// Steps is the number that are complete. NoLoop is set if they are only windows of time.
	Steps  int
	NoLoop bool
	// Watched counts the latest steps that lie in no gap.
	Watched int
	// Ends are of the steps since the last observation.
	Ends []StepEnd
	// Explained is the growth a step that has findings.
	Explained [Memories]int64
	// Wanted asks for a window, and Needed holds one open for the probes on malloc.
	Wanted, Needed bool
}

// A Governor governs one process.
type Governor struct {
	budget float64
	// creditEnds is when the budget starts to count.
	start, creditEnds time.Time

	last Observation
	// These are in seconds of the probes' time.
	balance, heapDebt float64
	// These are the shares of the time that the probes have taken of late.
	tensorRate, otherRate float64
	// turn is the observation at which the detail last changed.
	turn Observation

	// governed is set while full detail costs too much. Windows then open at multiples of period.
	governed bool
	period   time.Duration
	// windowCost and windowRate describe the last window, and thinFailedAt is the rate at which thinning was not enough.
	windowCost, windowRate, thinFailedAt float64
	// investigating is set from an alarm until a window has looked into it, and due until one has opened.
	investigating, due bool
	signals            signals
}

// New returns a governor that keeps to a budget, which is a fraction, once some credit has run out.
func New(budget float64, start time.Time, credit time.Duration) *Governor {
	first := Observation{Time: start}
	return &Governor{budget: budget, start: start, creditEnds: start.Add(credit), period: minPeriod, last: first, turn: first}
}

// Decide returns the detail that there should be from now on.
func (g *Governor) Decide(o Observation) record.Detail {
	before := g.last
	if o.Detail != before.Detail {
		g.turn = before
	}
	g.settle(&o)
	if g.signals.add(&o) {
		g.investigating = true
	}
	o.Ends = nil
	g.last = o

	switch {
	case g.budget >= 1:
		return record.Full
	case g.onCredit(&o):
		g.balance, g.heapDebt = max(g.balance, 0), 0
		return record.Full
	case o.Detail == record.Full:
		return g.inWindow(&o)
	default:
		return g.atRest(&o, before.Time)
	}
}

// AffordsHeap reports whether a window on malloc may open, as the earlier ones are paid for.
func (g *Governor) AffordsHeap() bool {
	return g.heapDebt == 0
}

// AffordsHigh reports whether a new high of a GPU may open a window. That is worth a deeper
// debt than other reasons are, unless a leak is known, which sets new highs all the time.
func (g *Governor) AffordsHigh() bool {
	return g.balance > -2*g.earnings(maxDebt) && g.last.Explained[GPU] == 0
}

func (g *Governor) onCredit(o *Observation) bool {
	// With no loop in observation, the first steps may be yet to come, or long.
	early := o.NoLoop && o.Time.Sub(g.start) < maxWindow || !o.NoLoop && o.Steps < FirstSteps && o.Time.Sub(g.start) < maxFirstSteps
	return early || o.Time.Before(g.creditEnds)
}

// allowance is the share of the time that tensors may take.
func (g *Governor) allowance() float64 {
	return max(margin*g.budget-g.otherRate-g.heapRepayment(), g.budget/4)
}

func (g *Governor) heapRepayment() float64 {
	if g.heapDebt == 0 {
		return 0
	}
	return heapShare * g.budget
}

func (g *Governor) earnings(d time.Duration) float64 {
	return g.allowance() * d.Seconds()
}

func (g *Governor) settle(o *Observation) {
	elapsed := o.Time.Sub(g.last.Time)
	if elapsed <= 0 {
		return
	}
	follow := func(rate *float64, cost, memory time.Duration) {
		weight := min(1, elapsed.Seconds()/min(memory, o.Time.Sub(g.start)/4).Seconds())
		*rate += weight * (cost.Seconds()/elapsed.Seconds() - *rate)
	}
	follow(&g.tensorRate, o.TensorCost-g.last.TensorCost, slack)
	follow(&g.otherRate, o.OtherCost-g.last.OtherCost, 30*time.Second)
	g.heapDebt = max(0, g.heapDebt-g.heapRepayment()*elapsed.Seconds()) + (o.HeapCost - g.last.HeapCost).Seconds()
	g.balance = min(g.balance+g.earnings(elapsed)-(o.TensorCost-g.last.TensorCost).Seconds(), g.earnings(maxSavings))
}

// rateSinceTurn returns the share of the time that tensors have cost since the detail changed.
func (g *Governor) rateSinceTurn(o *Observation) float64 {
	return (o.TensorCost - g.turn.TensorCost).Seconds() / max(o.Time.Sub(g.turn.Time), time.Millisecond).Seconds()
}

func (g *Governor) canBorrow() bool {
	return g.balance > -g.earnings(maxDebt)
}

func (g *Governor) inWindow(o *Observation) record.Detail {
	g.due = false
	// A phase without steps, such as a long evaluation, is not waited out.
	tooLong := o.Time.Sub(g.turn.Time) > maxWindow || !g.canBorrow() && o.Time.Sub(g.turn.Time) > 2*(windowSteps+2)*g.signals.stepTime+slack
	g.investigating = g.investigating && o.Watched < investigationSteps && !tooLong
	rate := g.rateSinceTurn(o)
	switch {
	case o.Needed, o.Watched < windowSteps && !tooLong:
		return record.Full
	case g.governed && rate <= g.allowance():
		g.governed = false
		return record.Full
	case !g.governed && g.balance > -g.earnings(slack):
		return record.Full
	case g.canBorrow() && (g.investigating || o.Wanted || g.signals.expectsJump(o)):
		return record.Full
	}

	if !g.governed {
		// This was no window, and may have been cheap for long.
		rate = max(rate, g.tensorRate)
	}
	// A routine window has a step that it enters midway, and one that only settles. It ends at a drain.
	g.windowCost = rate * min((windowSteps+2)*g.signals.stepTime+time.Second/2, maxWindow).Seconds()
	g.governed, g.investigating, g.windowRate = true, false, rate
	if thinnedShare*rate <= restShare*g.allowance() && (g.thinFailedAt == 0 || rate < 0.8*g.thinFailedAt) {
		g.period = g.periodFor(g.windowCost*(1-thinnedShare), 1-restShare)
		return record.Thinned
	}
	g.period = g.periodFor(g.windowCost, 1)
	return record.Paused
}

// periodFor returns a period in which a share of the allowance pays for some cost. It is a power of two,
// so that the windows of a rank that can afford fewer fall among those of the others.
func (g *Governor) periodFor(cost, share float64) time.Duration {
	period := minPeriod
	for share*g.earnings(period) < cost && period < 1<<20*time.Second {
		period *= 2
	}
	return period
}

func (g *Governor) atRest(o *Observation, before time.Time) record.Detail {
	// A debt is repaid by every other window, and not by a long blindness.
	period := int64(g.period)
	if g.balance < 0 {
		period *= 2
	}
	// One slow rank slows all, so all should be slow together.
	g.due = g.due || g.canBorrow() && o.Time.UnixNano()/period > before.UnixNano()/period
	if g.due || o.Needed || g.canBorrow() && (g.investigating || o.Wanted || g.signals.expectsJump(o)) {
		return record.Full
	}
	tried := o.Time.Sub(g.turn.Time) >= slack && o.Steps >= g.turn.Steps+2
	if o.Detail == record.Thinned && tried && g.rateSinceTurn(o) > restShare*g.allowance() {
		g.thinFailedAt, g.period = g.windowRate, g.periodFor(g.windowCost, 1)
		return record.Paused
	}
	return o.Detail
}
