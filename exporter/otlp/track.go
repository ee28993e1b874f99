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
}

// A change is news of a finding.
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

// A track follows what has been queued of one process.
type track struct {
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
func (t *track) notice(p diagnose.AnalyzedProcess, findings []*diagnose.Finding, now time.Time) bool {
	timeline, hasFindings := p.Observed.Timeline, len(findings) > 0
	// A slow start must not use up the time that the real steps may wait.
	if t.heldSince.IsZero() || t.windows != timeline.NoLoop || (len(timeline.Steps) == 0 && !hasFindings) {
		t.heldSince, t.windows = now, timeline.NoLoop
	}
	return !timeline.NoLoop || hasFindings || t.believed.Len() > 0 || t.finished || slices.ContainsFunc(timeline.Steps, hasTensors)
}

// unseen returns the steps that are neither queued nor thinned out.
func (t *track) unseen(steps []*series.Step) []*series.Step {
	return steps[sort.Search(len(steps), func(i int) bool { return !steps[i].Start.Before(t.seen) && steps[i].End.After(t.seen) }):]
}

// ready reports whether it is time to cut.
func (t *track) ready(p diagnose.AnalyzedProcess, findings []*diagnose.Finding, now time.Time, final bool) bool {
	timeline := p.Observed.Timeline
	if final || p.Ending != "" {
		return final || !t.finished
	}
	// What grows in the first few steps often stops in the next few.
	unsure := slices.ContainsFunc(findings, func(f *diagnose.Finding) bool { return f.Confidence == diagnose.Low && f.Severity == diagnose.Problem })
	judged := p.Judged && !timeline.NoLoop && !unsure
	return (judged || now.Sub(t.heldSince) >= maxHold) &&
		(now.Sub(t.lastCut) >= blockPeriod || len(t.unseen(timeline.Steps)) >= maxWaiting)
}

func hasTensors(s *series.Step) bool {
	return slices.ContainsFunc(s.Usage, func(u series.Usage) bool {
		return (u.Pool.Layer == record.CUDATensor || u.Pool.Layer == record.CPUTensor) && (u.Peak > 0 || u.Allocated > 0)
	})
}

// postpone notes what is lost if the steps are gone before there is room for them.
func (t *track) postpone(p diagnose.AnalyzedProcess, c *crowd) {
	if steps := t.unseen(p.Observed.Timeline.Steps); len(steps) > 0 {
		last := steps[len(steps)-1]
		t.owed = c.shareOf(p, last).spansIn(max(len(steps), last.Number-t.number), last)
	}
}

// cut returns what is new of p, and worth sending. No more steps follow if final is set.
func (t *track) cut(job *record.Job, p diagnose.AnalyzedProcess, findings []*diagnose.Finding, c *crowd, final bool) (blocks []*block, left tally) {
	steps := t.unseen(p.Observed.Timeline.Steps)
	if t.resumed {
		t.resumed, left.skippedSteps = false, len(p.Observed.Timeline.Steps)-len(steps)
	}
	left.droppedSpans = t.findGap(p, steps, c)

	s := t.describe(job, p, steps, findings)
	before := t.believed.Names()
	b, spans, bytes := &block{subject: s, believed: before}, 0, 0
	for i, step := range steps {
		newest := i == len(steps)-1
		switch {
		case t.wasDelivered(step):
			left.skippedSteps++
		case t.thinner.keeps(step, c.shareOf(p, step), s.verdicts, final && newest):
			after := analysis.LedgersAfter(p.Observed, step)
			size := s.estimateSize(step, after)
			if spans, bytes = spans+spansOf(step), bytes+size; (spans > blockSpans || bytes > blockBytes) && len(b.steps) > 0 {
				blocks = append(blocks, b)
				b, spans, bytes = &block{subject: s, believed: before}, spansOf(step), size
			}
			t.add(b, step, after)
		case newest && !final:
			continue // It may yet turn out to be the last.
		default:
			t.thinned++
			left.thinnedSpans += spansOf(step)
		}
		t.seen, t.number = step.End, step.Number
	}

	if b.changes = t.believe(s.verdicts); len(b.changes) > 0 {
		b.at, b.believed = cmp.Or(t.seen, p.Start), t.believed.Names()
	}
	if len(b.steps) > 0 || len(b.changes) > 0 {
		blocks = append(blocks, b)
	}
	s.gpus = slices.Sorted(maps.Keys(t.gpus))
	for _, b := range blocks {
		t.advance(b)
	}
	return blocks, left
}

// findGap estimates the spans of the steps that have left the timeline unseen.
func (t *track) findGap(p diagnose.AnalyzedProcess, unseen []*series.Step, c *crowd) (dropped int) {
	owed := t.owed
	t.owed = 0
	if len(p.Observed.Timeline.Steps) == 0 {
		return owed
	}
	first := p.Observed.Timeline.Steps[0]
	if len(unseen) < len(p.Observed.Timeline.Steps) || first.Number == 1 || !first.Start.After(t.seen) {
		return 0
	}
	t.covered = first.Start
	// The gap is counted once, though first stay unseen.
	missed := max(1, first.Number-1-t.number)
	t.seen, t.number = first.Start, first.Number-1
	return c.shareOf(p, first).spansIn(missed, first)
}

func (t *track) add(b *block, step *series.Step, after []diagnose.Ledger) {
	b.steps, b.ledgers, b.at = append(b.steps, step), append(b.ledgers, after), step.End
	b.covers, t.covered = append(b.covers, stretch{t.covered, step.End}), step.End
	b.thinned, t.thinned = b.thinned+t.thinned, 0
	for _, l := range after {
		if l.Scope == record.GPUScope && l.Subject != "" {
			t.gpus[l.Subject] = true
		}
	}
}

// advance makes b the latest block.
func (t *track) advance(b *block) {
	if t.delivery == nil {
		t.delivery = newDelivery()
	}
	b.delivery, b.previous = t.delivery, t.previous
	b.root = rootID(b)
	t.previous = b.root
}

func (t *track) describe(job *record.Job, p diagnose.AnalyzedProcess, steps []*series.Step, findings []*diagnose.Finding) *subject {
	if t.devices == nil {
		t.devices, t.gpus = make(map[int]bool), make(map[string]bool)
	}
	for _, step := range steps {
		for _, u := range step.Usage {
			if u.Pool.Device != record.NoDevice {
				t.devices[u.Pool.Device] = true
			}
		}
	}
	// The maps and slices of the report are not ours to keep.
	s := &subject{
		job:      record.Job{ID: job.ID, Name: job.Name, Host: job.Host, Version: job.Version},
		process:  record.Process{ID: p.ID, PID: p.PID, Name: p.Name, Rank: p.Rank, Identity: p.Identity, Python: p.Python},
		windows:  p.Observed.Timeline.NoLoop,
		multiGPU: len(t.devices) > 1,
	}
	for _, f := range findings {
		s.verdicts = append(s.verdicts, newVerdict(f, p.Process))
	}
	return s
}

// believe replaces the findings that the back end knows of, and returns the difference.
func (t *track) believe(verdicts []*verdict) (difference []change) {
	for _, v := range verdicts {
		if kind, _ := t.believed.Show(v, v.key); kind != changes.Unchanged {
			difference = append(difference, change{kind, v})
		}
	}
	for _, gone := range t.believed.Sweep() {
		difference = append(difference, change{changes.Withdrawn, gone.Shown})
	}
	return difference
}
