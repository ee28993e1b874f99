package otlp

import (
	"maps"
	"slices"
	"sort"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/phase"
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
)

// A block is the content of one trace. It is immutable once queued.
type block struct {
	*subject
	steps []*phase.Step
	// ledgers holds those after each step.
	ledgers [][]diagnose.Ledger
	changes []change
	root    trace.SpanContext
	// previous is the root of the block before, if that is known.
	previous trace.SpanContext
	// at is when the changes are said to happen.
	at time.Time
	// through and believed are what the back end has once it has this block.
	through  time.Time
	believed []string
}

// A subject is what the blocks of one cut know of their process.
type subject struct {
	job      record.Job
	process  record.Process
	windows  bool
	multiGPU bool
	// verdicts come worst first.
	verdicts []*verdict
}

// A change is news of a finding.
type change struct {
	// what is "raised", "revised" or "withdrawn".
	what string
	*verdict
}

func (b *block) spans() int {
	n := 1 + len(b.changes)
	for _, s := range b.steps {
		n += 1 + len(s.Phases)
	}
	return n
}

// A track follows what has been queued of one process.
type track struct {
	// through is the end of the last step. Step numbers would not do, as a
	// timeline is rebuilt when the loop is inferred anew.
	through  time.Time
	believed map[string]*verdict
	previous trace.SpanContext
	// resumed is set until the steps of an earlier export have been counted.
	resumed bool
	// gap is set once steps have left the timeline unsent. From then on the
	// process's mark stays at complete, so that a later export finds them.
	gap      bool
	complete time.Time

	windows   bool
	heldSince time.Time
	lastCut   time.Time
	devices   map[int]bool
}

func resumeTrack(mark record.Sent) *track {
	t := &track{through: mark.Through, complete: mark.Through, believed: make(map[string]*verdict), resumed: true}
	for _, key := range mark.Findings {
		t.believed[key] = &verdict{key: key}
	}
	return t
}

// ready reports whether it is time to cut.
func (t *track) ready(p *diagnose.Process, findings []*diagnose.Finding, now time.Time, final bool) bool {
	timeline, hasFindings := p.Timeline, len(findings) > 0
	// A slow start must not use up the time that the real steps may wait.
	if t.heldSince.IsZero() || t.windows != timeline.Windows || (len(timeline.Steps) == 0 && !hasFindings) {
		t.heldSince, t.windows = now, timeline.Windows
	}
	if !final && p.Ending == "" {
		// What grows in the first few steps often stops in the next few.
		unsure := slices.ContainsFunc(findings, func(f *diagnose.Finding) bool { return f.Confidence == diagnose.Low })
		judged := p.Judged && !timeline.Windows && !unsure
		if (!judged && now.Sub(t.heldSince) < maxHold) || now.Sub(t.lastCut) < blockPeriod {
			return false
		}
	}
	// A process with no loop, no finding and no tensors is a helper, and noise.
	return !timeline.Windows || hasFindings || len(t.believed) > 0 || slices.ContainsFunc(timeline.Steps, hasTensors)
}

func hasTensors(s *phase.Step) bool {
	return slices.ContainsFunc(s.Usage, func(u phase.Usage) bool {
		return (u.Pool.Layer == record.CUDATensor || u.Pool.Layer == record.CPUTensor) && (u.Peak > 0 || u.Allocated > 0)
	})
}

// cut returns all that is new of p, and counts the steps that an earlier export sent.
func (t *track) cut(job *record.Job, p *diagnose.Process, findings []*diagnose.Finding, now time.Time) (blocks []*block, skipped int) {
	steps := p.Timeline.Steps
	old := sort.Search(len(steps), func(i int) bool { return !steps[i].Start.Before(t.through) && steps[i].End.After(t.through) })
	if t.resumed {
		t.resumed, skipped = false, old
	}
	if steps = steps[old:]; old == 0 && len(steps) > 0 && steps[0].Number > 1 && steps[0].Start.After(t.through) {
		t.gap = true
	}

	s := t.describe(job, p, steps, findings)
	before := slices.Sorted(maps.Keys(t.believed))
	changes := t.believe(s.verdicts)
	for len(steps) > 0 || len(changes) > 0 {
		n := fit(steps)
		b := &block{subject: s, steps: slices.Clone(steps[:n]), previous: t.previous, believed: before}
		for _, step := range b.steps {
			b.ledgers = append(b.ledgers, p.LedgersAfter(step))
		}
		if steps = steps[n:]; len(steps) == 0 {
			b.changes, changes = changes, nil
			b.believed = slices.Sorted(maps.Keys(t.believed))
		}
		t.advance(b)
		blocks, t.lastCut = append(blocks, b), now
	}
	return blocks, skipped
}

// advance makes b the latest block.
func (t *track) advance(b *block) {
	if len(b.steps) > 0 {
		t.through = b.steps[len(b.steps)-1].End
	}
	if !t.gap {
		t.complete = t.through
	}
	b.at, b.through = t.through, t.complete
	if b.at.IsZero() {
		b.at = b.process.Start
	}
	b.root = rootID(b)
	t.previous = b.root
}

// fit returns how many of the steps go into one block.
func fit(steps []*phase.Step) int {
	spans := 0
	for i, s := range steps {
		if spans += 1 + len(s.Phases); spans > blockSpans && i > 0 {
			return i
		}
	}
	return len(steps)
}

func (t *track) describe(job *record.Job, p *diagnose.Process, steps []*phase.Step, findings []*diagnose.Finding) *subject {
	if t.devices == nil {
		t.devices = make(map[int]bool)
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
		process:  record.Process{ID: p.ID, PID: p.PID, Name: p.Name, Rank: p.Rank, Python: p.Python, Start: p.Start},
		windows:  p.Timeline.Windows,
		multiGPU: len(t.devices) > 1,
	}
	for _, f := range findings {
		s.verdicts = append(s.verdicts, newVerdict(f))
	}
	return s
}

// believe replaces the findings that the back end knows of, and returns the difference.
func (t *track) believe(verdicts []*verdict) (changes []change) {
	old := t.believed
	t.believed = make(map[string]*verdict)
	for _, v := range verdicts {
		t.believed[v.key] = v
		// A mark does not say how confident an earlier export was.
		if was := old[v.key]; was == nil {
			changes = append(changes, change{"raised", v})
		} else if was.confidence != "" && was.confidence != v.confidence {
			changes = append(changes, change{"revised", v})
		}
	}
	for _, key := range slices.Sorted(maps.Keys(old)) {
		if t.believed[key] == nil {
			changes = append(changes, change{"withdrawn", old[key]})
		}
	}
	return changes
}
