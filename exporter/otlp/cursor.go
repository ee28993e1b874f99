package otlp

import (
	"cmp"
	"maps"
	"slices"
	"sort"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/changes"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

const (
	// maxHold is how long the first steps wait for a verdict. A span cannot be
	// changed once it is sent.
	maxHold = 30 * time.Second
	// blockPeriod is how long later steps wait for others to share a trace with.
	blockPeriod = 3 * time.Second
	// blockSpans bounds a trace, as viewers struggle with a few thousand spans.
	blockSpans = 1000
	// blockBytes bounds it too, as Tempo drops spans once a trace has 5 MB.
	blockBytes = 3 << 20
	// maxWaiting cuts the wait of fast steps short, before they leave the live timeline.
	maxWaiting = 500
)

// A block is the content of one trace. It is immutable once queued.
type block struct {
	*subject
	steps []*series.Step
	// ledgers holds those after each step.
	ledgers [][]diagnose.Ledger
	// covers holds the time that each step stands for in the marks.
	covers []stretch
	// thinned counts the steps that were left out since the block before.
	thinned int
	changes []change
	root    trace.SpanContext
	// previous is the root of the block before, if that is known.
	previous trace.SpanContext
	// at is when the changes are said to happen.
	at time.Time
	// believed has the keys of the findings that stand after this block.
	believed []string
	delivery *delivery
}

// A subject is what the blocks of one cut know of their process.
type subject struct {
	job      record.Job
	process  record.Process
	windows  bool
	multiGPU bool
	// gpus holds their UUIDs.
	gpus []string
	// verdicts come worst first.
	verdicts []*verdict
	// openGrowth is as in [diagnose.Process.HasOpenGrowth].
	openGrowth bool
}

// A change says that a finding was raised, revised or withdrawn.
type change struct {
	what changes.Kind
	*verdict
}

func (b *block) spans() int {
	n := 1 + len(b.changes)
	for _, s := range b.steps {
		n += spansOf(s)
	}
	return n
}

// A cursor follows what has been queued of one process.
type cursor struct {
	// seen is the end of the last step that was queued or thinned out. Its number
	// is only for counting, as a timeline is rebuilt when the loop is inferred anew.
	seen     time.Time
	number   int
	thinner  thinner
	thinned  int
	believed changes.Tracker[*verdict]
	previous trace.SpanContext

	// resumed is set until the steps of an earlier export have been counted.
	resumed bool
	// delivered holds what that export sent after gaps.
	delivered []stretch
	// covered is the end of the last step that was queued, or of a later gap.
	covered  time.Time
	delivery *delivery
	// owed estimates the spans that wait for room in the queue.
	owed int

	// finished is set once the process has ended, and all of it is queued.
	finished  bool
	windows   bool
	heldSince time.Time
	lastCut   time.Time
	devices   map[int]bool
	gpus      map[string]bool
}

// A tally counts what a cut has left out.
type tally struct {
	skippedSteps, thinnedSpans, droppedSpans int
}

// notice looks at the process, and reports whether it is worth any spans. One
// with no loop, no finding and no tensors is a helper, and noise.
func (c *cursor) notice(p diagnose.AnalyzedProcess, findings []*diagnose.Finding, now time.Time) bool {
	timeline, hasFindings := p.Observed.Timeline, len(findings) > 0
	// A slow start must not use up the time that the real steps may wait.
	if c.heldSince.IsZero() || c.windows != timeline.NoLoop || (len(timeline.Steps) == 0 && !hasFindings) {
		c.heldSince, c.windows = now, timeline.NoLoop
	}
	return !timeline.NoLoop || hasFindings || c.believed.Len() > 0 || c.finished || slices.ContainsFunc(timeline.Steps, hasTensors)
}

// unseen returns the steps that are neither queued nor thinned out.
func (c *cursor) unseen(steps []*series.Step) []*series.Step {
	return steps[sort.Search(len(steps), func(i int) bool { return !steps[i].Start.Before(c.seen) && steps[i].End.After(c.seen) }):]
}

// ready reports whether it is time to cut.
func (c *cursor) ready(p diagnose.AnalyzedProcess, findings []*diagnose.Finding, now time.Time, final bool) bool {
	timeline := p.Observed.Timeline
	if final || p.Ending != "" {
		return final || !c.finished
	}
	// What grows in the first few steps often stops in the next few.
	unsure := slices.ContainsFunc(findings, func(f *diagnose.Finding) bool { return f.Confidence == diagnose.Low && f.Severity == diagnose.Problem })
	judged := p.Judged && !timeline.NoLoop && !unsure
	return (judged || now.Sub(c.heldSince) >= maxHold) &&
		(now.Sub(c.lastCut) >= blockPeriod || len(c.unseen(timeline.Steps)) >= maxWaiting)
}

func hasTensors(s *series.Step) bool {
	return slices.ContainsFunc(s.Usage, func(u series.Usage) bool {
		return (u.Pool.Layer == record.CUDATensor || u.Pool.Layer == record.CPUTensor) && (u.Peak > 0 || u.Allocated > 0)
	})
}

// postpone notes what is lost if the steps are gone before there is room for them.
func (c *cursor) postpone(p diagnose.AnalyzedProcess, budget *budget) {
	if steps := c.unseen(p.Observed.Timeline.Steps); len(steps) > 0 {
		last := steps[len(steps)-1]
		c.owed = budget.shareOf(p, last).spansIn(max(len(steps), last.Number-c.number), last)
	}
}

// cut returns what is new of p, and worth sending. No more steps follow if final is set.
func (c *cursor) cut(job *record.Job, p diagnose.AnalyzedProcess, findings []*diagnose.Finding, budget *budget, final bool) (blocks []*block, left tally) {
	steps := c.unseen(p.Observed.Timeline.Steps)
	if c.resumed {
		c.resumed, left.skippedSteps = false, len(p.Observed.Timeline.Steps)-len(steps)
	}
	left.droppedSpans = c.findGap(p, steps, budget)

	s := c.describe(job, p, steps, findings)
	before := c.believed.Names()
	b, spans, bytes := &block{subject: s, believed: before}, 0, 0
	for i, step := range steps {
		newest := i == len(steps)-1
		switch {
		case c.wasDelivered(step):
			left.skippedSteps++
		case c.thinner.keeps(step, budget.shareOf(p, step), s.verdicts, final && newest):
			after := analysis.LedgersAfter(p.Observed, step)
			size := s.estimateSize(step, after)
			if spans, bytes = spans+spansOf(step), bytes+size; (spans > blockSpans || bytes > blockBytes) && len(b.steps) > 0 {
				blocks = append(blocks, b)
				b, spans, bytes = &block{subject: s, believed: before}, spansOf(step), size
			}
			c.add(b, step, after)
		case newest && !final:
			continue // It may yet turn out to be the last.
		default:
			c.thinned++
			left.thinnedSpans += spansOf(step)
		}
		c.seen, c.number = step.End, step.Number
	}

	if b.changes = c.believe(s.verdicts, s.openGrowth && !final); len(b.changes) > 0 {
		b.at, b.believed = cmp.Or(c.seen, p.Start), c.believed.Names()
	}
	if len(b.steps) > 0 || len(b.changes) > 0 {
		blocks = append(blocks, b)
	}
	s.gpus = slices.Sorted(maps.Keys(c.gpus))
	for _, b := range blocks {
		c.advance(b)
	}
	return blocks, left
}

// findGap estimates the spans of the steps that have left the timeline unseen.
func (c *cursor) findGap(p diagnose.AnalyzedProcess, unseen []*series.Step, budget *budget) (dropped int) {
	owed := c.owed
	c.owed = 0
	if len(p.Observed.Timeline.Steps) == 0 {
		return owed
	}
	first := p.Observed.Timeline.Steps[0]
	if len(unseen) < len(p.Observed.Timeline.Steps) || first.Number == 1 || !first.Start.After(c.seen) {
		return 0
	}
	c.covered = first.Start
	// The gap is counted once, though first stay unseen.
	missed := max(1, first.Number-1-c.number)
	c.seen, c.number = first.Start, first.Number-1
	return budget.shareOf(p, first).spansIn(missed, first)
}

func (c *cursor) add(b *block, step *series.Step, after []diagnose.Ledger) {
	b.steps, b.ledgers, b.at = append(b.steps, step), append(b.ledgers, after), step.End
	b.covers, c.covered = append(b.covers, stretch{c.covered, step.End}), step.End
	b.thinned, c.thinned = b.thinned+c.thinned, 0
	for _, l := range after {
		if l.Scope == record.GPUScope && l.Subject != "" {
			c.gpus[l.Subject] = true
		}
	}
}

// advance makes b the latest block.
func (c *cursor) advance(b *block) {
	if c.delivery == nil {
		c.delivery = newDelivery()
	}
	b.delivery, b.previous = c.delivery, c.previous
	b.root = rootID(b)
	c.previous = b.root
}

func (c *cursor) describe(job *record.Job, p diagnose.AnalyzedProcess, steps []*series.Step, findings []*diagnose.Finding) *subject {
	if c.devices == nil {
		c.devices, c.gpus = make(map[int]bool), make(map[string]bool)
	}
	for _, step := range steps {
		for _, u := range step.Usage {
			if u.Pool.Device != record.NoDevice {
				c.devices[u.Pool.Device] = true
			}
		}
	}
	// The maps and slices of the report are not ours to keep.
	s := &subject{
		job:      record.Job{ID: job.ID, Name: job.Name, Host: job.Host, Version: job.Version},
		process:  record.Process{ID: p.ID, PID: p.PID, Name: p.Name, Rank: p.Rank, Identity: p.Identity, Python: p.Python},
		windows:  p.Observed.Timeline.NoLoop && !p.Observed.Timeline.Cells,
		multiGPU: len(c.devices) > 1,
	}
	for _, f := range findings {
		s.verdicts = append(s.verdicts, newVerdict(f, p.Process))
		s.openGrowth = s.openGrowth || p.HasOpenGrowth([]diagnose.Finding{*f})
	}
	s.openGrowth = s.openGrowth || p.HasOpenGrowth(nil)
	return s
}

// believe replaces the findings that the back end knows of, and returns the difference.
func (c *cursor) believe(verdicts []*verdict, openGrowth bool) (difference []change) {
	for _, v := range verdicts {
		if kind, _ := c.believed.Show(v, v.key); kind != changes.Unchanged {
			difference = append(difference, change{kind, v})
		}
	}
	c.believed.HoldIf(func(v *verdict) bool { return v.grows && openGrowth })
	for _, gone := range c.believed.Sweep() {
		difference = append(difference, change{changes.Withdrawn, gone.Shown})
	}
	return difference
}
