// Package governor decides how closely to watch a job's tensors, and when its malloc may be
// probed, so that the probes slow it by no more than a share of its time.
//
// That share is earned as time passes, and spent by the probes. A job that spends more than it earns gets full
// detail only in windows. What is spent is an estimate, which the job's own steps correct.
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
	// If the ceiling cuts windows short, up to investigationWindows share those steps.
	windowSteps, investigationSteps, investigationWindows = 3, 12, 4
	maxWindow                                             = 10 * time.Minute
	minPeriod                                             = 4 * time.Second

	// margin is the part of the budget that is planned with, since a trap's cost is an estimate.
	margin = 0.85
	// Savings and debts go up to the earnings of so long. Slack rides out a busy moment.
	maxSavings, maxDebt, slack = 10 * time.Minute, 2 * time.Minute, 2 * time.Second

	// heapShare is the part of the budget that repays windows on malloc.
	heapShare = 0.25

	// Thinning saves a third at best, as it saves no trap. It must leave some of the allowance for windows.
	thinnedShare, restShare = 2.0 / 3, 0.9
)

// An Observation is what is known of a process and its helpers at one time.
type Observation struct {
	Time time.Time
	// Detail is the one in force.
	Detail record.Detail
	// These are estimates of all the time that probes have taken so far.
	TensorCost, HeapCost, OtherCost time.Duration
	// Steps is the number that are complete. NoLoop is set if they are only windows of time.
	Steps  int
	NoLoop bool
	// Guessed is set if nothing vouches for them, so that a pause may merge some.
	Guessed bool
	// Unwatched counts a loop's steps that lie in gaps, as its first do if a pause has begun in the job's set-up.
	Unwatched int
	// Newcomer is set for a process that has joined a job late, and so has no first steps of its own.
	Newcomer bool
	// Watched counts the latest steps that lie in no gap.
	Watched int
	// Ends are of the steps since the last observation.
	Ends []StepEnd
	// Explained is the growth a step that has findings.
	Explained [Memories]int64
	// Wanted asks for a window, and Needed holds one open for the probes on malloc.
	Wanted, Needed bool
	// HeapWaits is set while the probes on malloc wait for a window, and for room under the ceiling.
	HeapWaits bool
}

// A Governor governs one process and its helpers.
type Governor struct {
	budget float64
	// creditEnds is when the budget starts to count.
	start, creditEnds time.Time

	last  Observation
	clock clock
	// factor corrects the estimates.
	factor  float64
	ceiling ceiling
	// These are in seconds of the job's time.
	balance, heapDebt float64
	// estimated is all that the probes have taken, uncorrected.
	estimated float64
	// These are the shares of the time that the probes are estimated to have taken of late.
	tensorRate, otherRate float64
	// These are the same since the last observation.
	tensorsNow, heapNow, otherNow float64
	// turn is the observation at which the detail last changed.
	turn Observation

	// governed is set while full detail costs too much. Windows then open at multiples of period.
	governed bool
	period   time.Duration
	// These estimates describe the last window, and thinFailedAt is the rate at which thinning was not enough.
	windowCost, windowRate, thinFailedAt float64
	// investigating is set from an alarm until a window has looked into it, and due until one has opened.
	investigating, due bool
	// investigated counts the watched steps of the windows that the ceiling has cut short since the alarm, and cut those windows.
	investigated, cut int
	signals           signals
}

// New returns a governor that keeps to a budget, which is a fraction, once some credit has run out.
func New(budget float64, start time.Time, credit time.Duration) *Governor {
	first := Observation{Time: start}
	return &Governor{budget: budget, start: start, creditEnds: start.Add(credit), factor: 1, period: minPeriod, last: first, turn: first}
}

// Decide returns the detail that there should be from now on.
func (g *Governor) Decide(o Observation) record.Detail {
	before := g.last
	if o.Detail != before.Detail {
		g.turn = before
	}
	g.settle(&o)
	if g.signals.add(&o) && !g.investigating {
		g.investigating, g.investigated, g.cut = true, 0, 0
	}
	o.Ends = nil
	g.last = o

	switch {
	case g.budget >= 1:
		return record.Full
	case g.inFirstSteps(&o):
		g.forgive()
		return record.Full
	case o.Detail != record.Paused && g.overCeiling():
		g.creditEnds = time.Time{}
		g.investigated, g.cut = g.investigated+o.Watched, g.cut+1
		g.investigating = g.investigating && g.investigated < investigationSteps && g.cut < investigationWindows
		g.endWindow(&o)
		g.period = g.periodFor(g.windowCost, 1)
		return record.Paused
	case o.Time.Before(g.creditEnds):
		g.forgive()
		return record.Full
	case g.blocksHeap(&o):
		if o.Detail == record.Full {
			g.endWindow(&o)
		}
		return record.Paused
	case o.Detail == record.Full:
		return g.inWindow(&o)
	default:
		return g.atRest(&o, before.Time)
	}
}

// Lost returns the time that the job has lost to the probes, and reports whether its own steps have borne that out.
func (g *Governor) Lost() (lost time.Duration, measured bool) {
	factor, measured := g.clock.overall()
	return time.Duration(g.bounded(factor) * g.estimated * float64(time.Second)), measured
}

// bounded keeps a factor from steps that may have been merged in a pause, which would make the probes seem free.
func (g *Governor) bounded(factor float64) float64 {
	if g.last.Guessed {
		return max(factor, 1-estimateError)
	}
	return factor
}

// A HeapAllowance says what the budget allows of the probes on malloc.
type HeapAllowance struct {
	// Affordable is set if the earlier windows are paid for.
	Affordable bool
	// Rested is set if the ceiling has room for a window of any cost, and MustClose if it has none left for the open one.
	Rested, MustClose bool
}

// Heap returns the allowance after the last observation.
func (g *Governor) Heap() HeapAllowance {
	if g.budget >= 1 {
		return HeapAllowance{Affordable: true, Rested: true}
	}
	return HeapAllowance{Affordable: g.heapDebt == 0, Rested: g.rested(), MustClose: !g.ceiling.allows(g.rateNow())}
}

func (g *Governor) rested() bool {
	return g.heapNow == 0 && g.ceiling.lost() <= max(roomForHeap, g.budget*ceilingSpan.Seconds())
}

// blocksHeap reports whether windows on tensors would use up the room that the probes on malloc wait for.
// To pause makes no room if tensors cost little, or if the other probes leave none.
func (g *Governor) blocksHeap(o *Observation) bool {
	costly := o.Detail == record.Paused || !g.fits(g.tensorsNow)
	return o.HeapWaits && !o.Needed && !g.rested() && costly && g.factor*g.otherRate*ceilingSpan.Seconds() < roomForHeap
}

// rateNow is the share of the time that all probes have taken since the last observation.
func (g *Governor) rateNow() float64 { return g.factor * (g.tensorsNow + g.heapNow + g.otherNow) }

// overCeiling reports whether the probes on tensors have to go, or the job would soon be too slow.
func (g *Governor) overCeiling() bool {
	return g.factor*g.tensorsNow > g.allowance() && !g.ceiling.allows(g.rateNow())
}

// AffordsHigh reports whether a new high of a GPU may open a window. That is worth a deeper
// debt than other reasons are, unless a leak is known, which sets new highs all the time.
func (g *Governor) AffordsHigh() bool {
	return g.balance > -2*g.earnings(maxDebt) && g.last.Explained[GPU] == 0 && g.ceiling.allowsWindow(g.factor*g.windowRate)
}

func (g *Governor) inFirstSteps(o *Observation) bool {
	return o.Steps-o.Unwatched < FirstSteps && !o.Newcomer && o.Time.Sub(g.start) < maxFirstSteps
}

// forgive cancels the debts of a time that the budget does not cover.
func (g *Governor) forgive() { g.balance, g.heapDebt = max(g.balance, 0), 0 }

// allowance is the share of the time that tensors may take.
func (g *Governor) allowance() float64 {
	return max(margin*g.budget-g.factor*g.otherRate-g.heapRepayment(), g.budget/4)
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
	// The threads of a process may run side by side, and then their probes can take more than all the time.
	seconds := elapsed.Seconds()
	tensors, heap, other := (o.TensorCost - g.last.TensorCost).Seconds(), (o.HeapCost - g.last.HeapCost).Seconds(), (o.OtherCost - g.last.OtherCost).Seconds()
	all := max(seconds, tensors+heap+other)
	g.tensorsNow, g.heapNow, g.otherNow = tensors/all, heap/all, other/all
	g.estimated += (g.tensorsNow + g.heapNow + g.otherNow) * seconds

	g.clock.age(elapsed)
	for i := range o.Ends {
		g.clock.add(&o.Ends[i], g.tensorsNow)
	}
	g.factor = g.bounded(g.clock.safeFactor())

	follow := func(rate *float64, now float64, memory time.Duration) {
		*rate += min(1, seconds/min(memory, o.Time.Sub(g.start)/4).Seconds()) * (now - *rate)
	}
	follow(&g.tensorRate, g.tensorsNow, slack)
	follow(&g.otherRate, g.otherNow, 30*time.Second)
	g.ceiling.add(loss{o.Time, min(1, g.rateNow()) * min(seconds, decisionPeriod.Seconds()), g.heapNow > 0 || !g.fits(g.tensorsNow)})
	g.heapDebt = max(0, g.heapDebt-g.heapRepayment()*seconds) + g.factor*g.heapNow*seconds
	g.balance = min(g.balance+g.earnings(elapsed)-g.factor*g.tensorsNow*seconds, g.earnings(maxSavings))
}

// rateSinceTurn returns the share of the time that tensors are estimated to have taken since the detail changed.
func (g *Governor) rateSinceTurn(o *Observation) float64 {
	return min(1, (o.TensorCost-g.turn.TensorCost).Seconds()/max(o.Time.Sub(g.turn.Time), time.Millisecond).Seconds())
}

// fits reports whether the allowance covers an estimated share of the time.
func (g *Governor) fits(rate float64) bool { return g.factor*rate <= g.allowance() }

// likelyFits reports whether the allowance is likely to cover full detail, by the job's steps so far.
func (g *Governor) likelyFits() bool {
	return g.bounded(g.clock.likelyFactor())*g.windowRate <= g.allowance()
}

func (g *Governor) canBorrow() bool {
	return g.balance > -g.earnings(maxDebt)
}

// hasReason reports whether there is a reason for a window out of turn, and the budget can lend for it.
func (g *Governor) hasReason(o *Observation) bool {
	return g.canBorrow() && (g.investigating || o.Wanted || o.HeapWaits || g.signals.expectsJump(o))
}

func (g *Governor) inWindow(o *Observation) record.Detail {
	g.due = false
	// A phase without steps, such as a long evaluation, is not waited out.
	tooLong := o.Time.Sub(g.turn.Time) > maxWindow || !g.canBorrow() && o.Time.Sub(g.turn.Time) > 2*(windowSteps+2)*g.signals.stepTime+slack
	g.investigating = g.investigating && g.investigated+o.Watched < investigationSteps && !tooLong
	switch {
	case o.Needed, o.Watched < windowSteps && !tooLong:
		return record.Full
	case g.governed && g.fits(g.rateSinceTurn(o)):
		g.governed = false
		return record.Full
	case !g.governed && g.balance > -g.earnings(slack):
		return record.Full
	case g.hasReason(o):
		return record.Full
	}

	g.endWindow(o)
	g.investigating = false
	// To thin would show too little of what the probes cost.
	if rate := g.windowRate; !g.likelyFits() && g.fits(thinnedShare/restShare*rate) && (g.thinFailedAt == 0 || rate < 0.8*g.thinFailedAt) {
		g.period = g.periodFor(g.windowCost*(1-thinnedShare), 1-restShare)
		return record.Thinned
	}
	g.period = g.periodFor(g.windowCost, 1)
	return record.Paused
}

// endWindow notes what the next window will cost.
func (g *Governor) endWindow(o *Observation) {
	rate := g.rateSinceTurn(o)
	if !g.governed {
		// This was no window, and may have been cheap for long.
		rate = max(rate, g.tensorRate, g.tensorsNow)
	}
	// A routine window has a step that it enters midway, and one that only settles. It ends at a drain, or at the ceiling.
	g.windowCost = rate * min((windowSteps+2)*g.signals.stepTime+decisionPeriod, maxWindow).Seconds()
	if g.factor*rate*ceilingSpan.Seconds() > mostLost {
		g.windowCost = min(g.windowCost, mostLost/g.factor)
	}
	g.governed, g.due, g.windowRate = true, false, rate
}

// periodFor returns a period in which a share of the allowance pays for an estimated cost. It is a power of two,
// so that the windows of a rank that can afford fewer fall among those of the others.
func (g *Governor) periodFor(cost, share float64) time.Duration {
	period := minPeriod
	for share*g.earnings(period) < g.factor*cost && period < 1<<20*time.Second {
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
	// Only changes of detail can show that full detail fits, so the next comes as soon as the steps at rest have been timed.
	settles := g.likelyFits() && g.canBorrow() && g.clock.hasTimed(o.Detail)
	wanted := g.due || o.Needed || g.fits(g.windowRate) || g.hasReason(o) || settles
	if wanted && (o.Detail == record.Thinned || g.ceiling.allowsWindow(g.factor*g.windowRate)) {
		return record.Full
	}
	tried := o.Time.Sub(g.turn.Time) >= slack && o.Steps >= g.turn.Steps+2
	if o.Detail == record.Thinned && tried && !g.fits(g.rateSinceTurn(o)/restShare) {
		g.thinFailedAt, g.period = g.windowRate, g.periodFor(g.windowCost, 1)
		return record.Paused
	}
	return o.Detail
}
