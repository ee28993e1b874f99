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
	// A window lasts for windowSteps that can be judged, or inquirySteps if memory has grown.
	windowSteps, inquirySteps = 3, 12
	maxWindow                 = 10 * time.Minute
	minPeriod                 = 4 * time.Second

	// margin is the part of the budget that is planned with, since a trap's price is an estimate.
	margin = 0.85
	// Savings and debts go up to the earnings of so long. Slack rides out a busy moment.
	maxSavings, maxDebt, slack = 10 * time.Minute, 2 * time.Minute, 2 * time.Second

	// heapShare is the part of the budget that repays windows on malloc.
	heapShare = 0.25

	// Thinning saves a third at best, as it saves no trap. It must leave some of the allowance for windows.
	thinnedShare, restShare = 2.0 / 3, 0.9
)

// A Sight is what is known of a process at one time.
type Sight struct {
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
	// Ends are of the steps since the last sight.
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

	last Sight
	// These are in seconds of the probes' time.
	balance, heapDebt float64
	// These are the shares of the time that the probes have taken of late.
	tensorRate, otherRate float64
	// turn is the sight at which the detail last changed.
	turn Sight

	// governed is set while full detail costs too much. Windows then open at multiples of period.
	governed bool
	period   time.Duration
	// windowCost and windowRate are those of the last window, and thinFailedAt is the rate at which thinning was not enough.
	windowCost, windowRate, thinFailedAt float64
	// inquiring is set from an alarm until a window has looked into it, and due until one has opened.
	inquiring, due bool
	signals        signals
}

// New returns a governor that keeps to a budget, which is a fraction, once some credit has run out.
func New(budget float64, start time.Time, credit time.Duration) *Governor {
	first := Sight{Time: start}
	return &Governor{budget: budget, start: start, creditEnds: start.Add(credit), period: minPeriod, last: first, turn: first}
}

// Decide returns the detail that there should be from now on.
func (g *Governor) Decide(s Sight) record.Detail {
	before := g.last
	if s.Detail != before.Detail {
		g.turn = before
	}
	g.settle(&s)
	if g.signals.add(&s) {
		g.inquiring = true
	}
	s.Ends = nil
	g.last = s

	switch {
	case g.budget >= 1:
		return record.Full
	case g.onCredit(&s):
		g.balance, g.heapDebt = max(g.balance, 0), 0
		return record.Full
	case s.Detail == record.Full:
		return g.inWindow(&s)
	default:
		return g.atRest(&s, before.Time)
	}
}

// AffordsHeap reports whether a window on malloc may open, as the earlier ones are paid for.
func (g *Governor) AffordsHeap() bool {
	return g.heapDebt == 0
}

func (g *Governor) onCredit(s *Sight) bool {
	// With no loop in sight, the first steps may be yet to come, or long.
	early := s.NoLoop && s.Time.Sub(g.start) < maxWindow || !s.NoLoop && s.Steps < FirstSteps && s.Time.Sub(g.start) < maxFirstSteps
	return early || s.Time.Before(g.creditEnds)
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

func (g *Governor) settle(s *Sight) {
	elapsed := s.Time.Sub(g.last.Time)
	if elapsed <= 0 {
		return
	}
	follow := func(rate *float64, cost, memory time.Duration) {
		weight := min(1, elapsed.Seconds()/min(memory, s.Time.Sub(g.start)/4).Seconds())
		*rate += weight * (cost.Seconds()/elapsed.Seconds() - *rate)
	}
	follow(&g.tensorRate, s.TensorCost-g.last.TensorCost, slack)
	follow(&g.otherRate, s.OtherCost-g.last.OtherCost, 30*time.Second)
	g.heapDebt = max(0, g.heapDebt-g.heapRepayment()*elapsed.Seconds()) + (s.HeapCost - g.last.HeapCost).Seconds()
	g.balance = min(g.balance+g.earnings(elapsed)-(s.TensorCost-g.last.TensorCost).Seconds(), g.earnings(maxSavings))
}

// rateSinceTurn returns the share of the time that tensors have cost since the detail changed.
func (g *Governor) rateSinceTurn(s *Sight) float64 {
	return (s.TensorCost - g.turn.TensorCost).Seconds() / max(s.Time.Sub(g.turn.Time), time.Millisecond).Seconds()
}

func (g *Governor) canBorrow() bool {
	return g.balance > -g.earnings(maxDebt)
}

func (g *Governor) inWindow(s *Sight) record.Detail {
	g.due = false
	// A phase without steps, such as a long evaluation, is not waited out.
	tooLong := s.Time.Sub(g.turn.Time) > maxWindow || !g.canBorrow() && s.Time.Sub(g.turn.Time) > 2*(windowSteps+2)*g.signals.stepTime+slack
	g.inquiring = g.inquiring && s.Watched < inquirySteps && !tooLong
	rate := g.rateSinceTurn(s)
	switch {
	case s.Needed, s.Watched < windowSteps && !tooLong:
		return record.Full
	case g.governed && rate <= g.allowance():
		g.governed = false
		return record.Full
	case !g.governed && g.balance > -g.earnings(slack):
		return record.Full
	case g.canBorrow() && (g.inquiring || s.Wanted || g.signals.expectsJump(s)):
		return record.Full
	}

	if !g.governed {
		// This was no window, and may have been cheap for long.
		rate = max(rate, g.tensorRate)
	}
	// A routine window has a step that it enters midway, and one that only settles. It ends at a drain.
	g.windowCost = rate * min((windowSteps+2)*g.signals.stepTime+time.Second/2, maxWindow).Seconds()
	g.governed, g.inquiring, g.windowRate = true, false, rate
	if thinnedShare*rate <= restShare*g.allowance() && (g.thinFailedAt == 0 || rate < 0.8*g.thinFailedAt) {
		g.period = g.periodFor(g.windowCost*(1-thinnedShare), 1-restShare)
		return record.Thinned
	}
	g.period = g.periodFor(g.windowCost, 1)
	return record.Paused
}

// periodFor returns one in which a share of the allowance pays for some cost. It is a power of two,
// so that the windows of a rank that can afford fewer fall among those of the others.
func (g *Governor) periodFor(cost, share float64) time.Duration {
	period := minPeriod
	for share*g.earnings(period) < cost && period < 1<<20*time.Second {
		period *= 2
	}
	return period
}

func (g *Governor) atRest(s *Sight, before time.Time) record.Detail {
	// A debt is repaid by every other window, and not by a long blindness.
	period := int64(g.period)
	if g.balance < 0 {
		period *= 2
	}
	// One slow rank slows all, so all should be slow together.
	g.due = g.due || g.canBorrow() && s.Time.UnixNano()/period > before.UnixNano()/period
	if g.due || s.Needed || g.canBorrow() && (g.inquiring || s.Wanted || g.signals.expectsJump(s)) {
		return record.Full
	}
	tried := s.Time.Sub(g.turn.Time) >= slack && s.Steps >= g.turn.Steps+2
	if s.Detail == record.Thinned && tried && g.rateSinceTurn(s) > restShare*g.allowance() {
		g.thinFailedAt, g.period = g.windowRate, g.periodFor(g.windowCost, 1)
		return record.Paused
	}
	return s.Detail
}
