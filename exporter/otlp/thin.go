package otlp

import (
	"math"
	"math/bits"
	"slices"
	"sort"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/series"
)

// The budget, in spans of steps and phases. It goes by the steps' own time, so
// that a recording is thinned as the live job was.
const (
	// processRate and jobRate are for each second.
	processRate = 25
	jobRate     = 400
	// processOpening and jobOpening are for the first steps.
	processOpening = 2_000
	jobOpening     = 16_000
	// shareLinger is how long a process takes a share after its end, so that
	// workers which come and go share one opening.
	shareLinger = time.Minute

	// A leaking phase has some examples at once, and then one in each period.
	firstExamples = 3
	examplePeriod = time.Minute

	// slack is how many steps may be kept ahead of the budget, or be overdue.
	slack = 8
)

// A budget divides the spans of a job among the processes that have any, by when each started and ended.
type budget struct {
	starts, ends []time.Time
}

func newBudget(processes []diagnose.AnalyzedProcess) *budget {
	b := new(budget)
	for _, p := range processes {
		b.starts = append(b.starts, p.Start)
		if p.Ending != "" {
			b.ends = append(b.ends, p.End.Add(shareLinger))
		}
	}
	slices.SortFunc(b.starts, time.Time.Compare)
	slices.SortFunc(b.ends, time.Time.Compare)
	return b
}

// size is rounded up to a power of two, so that nodes tend to agree on it.
func (b *budget) size(at time.Time) int {
	until := func(times []time.Time) int {
		return sort.Search(len(times), func(i int) bool { return times[i].After(at) })
	}
	return 1 << bits.Len(uint(max(1, until(b.starts)-until(b.ends))-1))
}

// A share is what one process may send.
type share struct {
	rate    float64
	opening int
}

// shareOf counts the ranks on other nodes too, if their number is known.
func (b *budget) shareOf(p diagnose.AnalyzedProcess, step *series.Step) share {
	const mostRanks = 1 << 16
	size := b.size(step.End)
	return share{
		rate:    min(processRate, jobRate/float64(max(size, min(p.Identity.WorldSize, mostRanks)))),
		opening: min(processOpening, jobOpening/size),
	}
}

func spansOf(step *series.Step) int {
	return 1 + len(step.Phases)
}

// earningTime is the time that it takes to earn a step.
func (s share) earningTime(step *series.Step) time.Duration {
	return time.Duration(float64(spansOf(step)) / s.rate * float64(time.Second))
}

// stride is n if one in n of such steps can be afforded. As it is a power of
// two, a rank that keeps fewer steps keeps some of those that the others do.
func (s share) stride(step *series.Step) int64 {
	length := max(step.End.Sub(step.Start), time.Microsecond)
	return 1 << int(max(0, math.Ceil(math.Log2(float64(s.earningTime(step))/float64(length)))))
}

// spansIn estimates how many spans would be sent of n such steps.
func (s share) spansIn(n int, step *series.Step) int {
	return int((int64(n)+s.stride(step)-1)/s.stride(step)) * spansOf(step)
}

// A thinner chooses the steps of one process.
type thinner struct {
	// lastKept is the end of a step, and paid the time by which all that were kept are earned.
	lastKept, paid time.Time
	// examples are by phase.
	examples map[string]examples
}

type examples struct {
	count int
	last  time.Time
}

// keeps is asked about steps in order. The last is the one after which the process ends.
func (t *thinner) keeps(step *series.Step, s share, verdicts []*verdict, last bool) bool {
	if t.lastKept.IsZero() {
		t.lastKept = step.Start
	}
	keep := t.isExample(step, s, verdicts) ||
		step.Number*spansOf(step) <= s.opening ||
		last && (spansOf(step) <= s.opening || len(verdicts) > 0) ||
		t.affords(step, s)
	if keep {
		t.lastKept = step.End
	}
	return keep
}

// affords picks round numbers. A job that numbers its own steps may have none, or nothing else.
func (t *thinner) affords(step *series.Step, s share) bool {
	earningTime := s.earningTime(step)
	round, overdue := step.Name%s.stride(step) == 0, step.End.Sub(t.lastKept) > slack*earningTime
	if !round && !overdue || t.paid.Sub(step.End) > slack*earningTime {
		return false
	}
	if t.paid.Before(step.End) {
		t.paid = step.End
	}
	t.paid = t.paid.Add(earningTime)
	return true
}

// isExample reports whether a step shows a leaking phase that is due to be shown.
// Round numbers may always miss a phase such as a checkpoint.
func (t *thinner) isExample(step *series.Step, s share, verdicts []*verdict) bool {
	due := false
	for _, v := range verdicts {
		if v.status == "" || !v.shownIn(step.Number) || v.phase != "" && !hasPhase(step, v.phase) {
			continue
		}
		e := t.examples[v.phase]
		if e.last.Equal(step.End) || e.count >= firstExamples && step.End.Sub(e.last) < max(examplePeriod, slack*s.earningTime(step)) {
			continue
		}
		if t.examples == nil {
			t.examples = make(map[string]examples)
		}
		t.examples[v.phase], due = examples{e.count + 1, step.End}, true
	}
	return due
}

func hasPhase(step *series.Step, path string) bool {
	return slices.ContainsFunc(step.Phases, func(p series.Phase) bool { return p.Path == path })
}
