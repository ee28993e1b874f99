package series

import (
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// An Outline follows the tensors of one pool through one step, by origin.
type Outline struct {
	Pool record.Pool
	Step int
	// Start is what each origin held as the step began.
	Start  []record.Change
	Stages []Stage
}

// A Stage is a run of intervals in one phase. Its Changes lead from the level of the stage before to Live.
type Stage struct {
	Phase      string
	Start      time.Time
	Peak, Live int64
	Changes    []record.Change
}

// Peak returns the highest level in the step.
func (o *Outline) Peak() (peak int64) {
	for _, s := range o.Stages {
		peak = max(peak, s.Peak)
	}
	return peak
}

// keptStages bounds an outline. A step that has more gets none.
const keptStages = 4096

// Outlines keeps an outline for each pool of tensors: that of the highest of the steps that a
// recording has interval by interval, less the first, in which an optimizer makes its state.
type Outlines struct {
	kept []*Outline
	// open has the outlines of the step under way, and changes the sums of their last stages.
	open    map[record.Pool]*Outline
	changes map[record.Pool]*record.ChangeSet
	// live is what each origin holds. It is no longer kept up once ended is set.
	live  record.ChangeSet
	ended bool
}

// Of returns the outline of a pool, or nil.
func (o *Outlines) Of(pool record.Pool) *Outline {
	if i := slices.IndexFunc(o.kept, func(kept *Outline) bool { return kept.Pool == pool }); i >= 0 {
		return o.kept[i]
	}
	return nil
}

// begin notes that a step begins, and whether its intervals carry their own changes.
func (o *Outlines) begin(detailed bool) {
	if o.ended || !detailed {
		*o = Outlines{kept: o.kept, ended: true}
		return
	}
	o.open, o.changes = make(map[record.Pool]*Outline), make(map[record.Pool]*record.ChangeSet)
	for _, c := range o.live.List() {
		outline := o.openFor(c.Pool)
		outline.Start = append(outline.Start, c)
	}
}

func (o *Outlines) openFor(pool record.Pool) *Outline {
	if o.open[pool] == nil {
		o.open[pool], o.changes[pool] = &Outline{Pool: pool}, new(record.ChangeSet)
	}
	return o.open[pool]
}

// observe takes the next interval, which lies in a phase.
func (o *Outlines) observe(interval *record.Interval, phase string) {
	if o.ended {
		return
	}
	for _, u := range interval.Usage {
		if o.open == nil || !u.Pool.Layer.IsTensors() {
			continue
		}
		outline := o.openFor(u.Pool)
		if n := len(outline.Stages); n == 0 || outline.Stages[n-1].Phase != phase && n < keptStages {
			o.closeStage(outline)
			outline.Stages = append(outline.Stages, Stage{Phase: phase, Start: interval.Start})
		}
		stage := &outline.Stages[len(outline.Stages)-1]
		stage.Peak, stage.Live = max(stage.Peak, u.Peak), u.Live
	}
	for _, c := range interval.Changes {
		if !c.Pool.Layer.IsTensors() {
			continue
		}
		o.live.Add(c)
		if changes := o.changes[c.Pool]; changes != nil {
			changes.Add(c)
		}
	}
}

func (o *Outlines) closeStage(outline *Outline) {
	if n := len(outline.Stages); n > 0 {
		outline.Stages[n-1].Changes = o.changes[outline.Pool].Take()
	}
}

// complete notes that the step under way is complete, and was watched in full.
func (o *Outlines) complete(step int) {
	for pool, outline := range o.open {
		o.closeStage(outline)
		outline.Step = step
		if old := o.Of(pool); outline.addsUp() && (old == nil || outline.Peak() >= old.Peak()) {
			o.kept = append(slices.DeleteFunc(slices.Clone(o.kept), func(kept *Outline) bool { return kept == old }), outline)
		}
	}
	o.open, o.changes = nil, nil
}

// addsUp reports whether the origins account for each stage's level, to a hundredth of the peak. They
// do not if the changes were summed over the step, as happens before the loop has been found.
func (o *Outline) addsUp() bool {
	var level int64
	for _, c := range o.Start {
		level += c.Bytes
	}
	slack := o.Peak() / 100
	for _, s := range o.Stages {
		for _, c := range s.Changes {
			level += c.Bytes
		}
		if max(level-s.Live, s.Live-level) > slack {
			return false
		}
	}
	return len(o.Stages) > 0 && len(o.Stages) < keptStages
}
