package series

import (
	"slices"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// A process can be traced for weeks. These bound what is kept of it.
const (
	// keptSteps is the default for [Tracker.KeepSteps].
	keptSteps = 2_000
	// detailedSteps are the first ones, which keep their changes interval by interval.
	detailedSteps = 8
	keptWatched   = 16
	// forgetPeriod is how many steps pass between two looks at the lists that grow with them.
	forgetPeriod = 256
	keptFailures = 16
)

// A Tracker keeps the timeline of a running process up to date. When more
// evidence points to another loop, it cuts the recent past anew. Its memory does
// not grow with the number of steps.
type Tracker struct {
	process  record.Process
	detector *phase.Detector
	builder  *builder
	// others are for the [Timeline.OtherLoops].
	others []*builder
	recent intervalLog
	// unsettled holds the changes of the step under way that no interval carries yet.
	unsettled record.ChangeSet
	keptSteps int
}

// NewTracker returns a tracker for a process that has no intervals yet.
func NewTracker(r *phase.Rules, process record.Process) *Tracker {
	detector := phase.NewDetector(r, &process)
	return &Tracker{process: process, detector: detector, builder: newBuilder(detector.Plan(), &process), keptSteps: keptSteps}
}

// KeepSteps sets how many of the latest [Timeline.Steps] are kept, at some
// kilobytes each. They serve spans, and no diagnosis needs them.
func (t *Tracker) KeepSteps(n int) {
	t.keptSteps = n
}

// Timeline returns the timeline, which the next Add changes or replaces.
func (t *Tracker) Timeline() *Timeline {
	return t.builder.timeline
}

// Labeler returns [phase.Plan.Label] for the plan in use.
func (t *Tracker) Labeler() func(*record.Stack) (label uint32, slack int) {
	return t.plan().Label
}

func (t *Tracker) plan() phase.Plan {
	return t.Timeline().Stacks.Plan()
}

// Add extends the timeline, and reports whether the Labeler has changed.
//
// It also rewrites the update to what is worth keeping. Within a step nearly
// all changes cancel out, so once the loop is steady only their sums are kept.
func (t *Tracker) Add(update *record.Update) (relabel bool) {
	t.process.AllocatorRead, t.process.StoragesListed = update.Process.AllocatorRead, update.Process.StoragesListed
	for i := range update.Intervals {
		t.detector.Observe(&update.Intervals[i])
	}

	var kept []record.Interval
	if plan := t.detector.Plan(); plan != t.plan() && len(update.Intervals) > 0 {
		relabel = true
		kept = t.settle(kept, &update.Intervals[0])
		t.replan(plan, kept)
	}
	for i, interval := range update.Intervals {
		boundary := t.builder.add(&update.Intervals[i])
		steady := t.Timeline().Count >= detailedSteps && t.builder.stepper.InLoop()
		if boundary != phase.Continues || !steady {
			kept = t.settle(kept, &interval)
		}
		if steady {
			t.unsettled.Add(interval.Changes...)
			interval.Changes = nil
		}
		kept = append(kept, interval)
	}
	t.builder.end(&update.Process)
	update.Intervals, update.Unsettled = kept, t.unsettled.List()

	for i := range kept {
		t.recent.add(&kept[i])
	}
	t.followOtherLoops(kept, &update.Process)
	t.Timeline().Notes = t.detector.Notes(t.plan())
	t.forget()
	return relabel
}

// settle appends to a list an interval of no length that carries the unsettled
// changes, if there are any. It comes just before the next interval.
func (t *Tracker) settle(intervals []record.Interval, next *record.Interval) []record.Interval {
	changes := t.unsettled.Take()
	if changes == nil {
		return intervals
	}
	return append(intervals, record.Interval{Start: next.Start, Changes: changes})
}

// replan cuts the recent past anew, and then some intervals that the log does not have yet.
func (t *Tracker) replan(plan phase.Plan, unlogged []record.Interval) {
	// Better names are not worth the loss of all that came before.
	if t.recent.partial && plan.SameSteps(t.plan()) {
		t.builder.reclassify(plan)
		return
	}
	t.builder = t.replay(plan)
	for i := range unlogged {
		t.builder.add(&unlogged[i])
	}
}

// replay returns a builder that has taken the recent past.
func (t *Tracker) replay(plan phase.Plan) *builder {
	b := newBuilder(plan, &t.process)
	b.timeline.Totals.setDetail(t.recent.firstDetail())
	for interval := range t.recent.all() {
		b.add(interval)
	}
	return b
}

// followOtherLoops takes the intervals that have just been logged.
func (t *Tracker) followOtherLoops(logged []record.Interval, process *record.Process) {
	var others []*builder
	timeline := t.Timeline()
	timeline.OtherLoops = nil
	for _, plan := range t.detector.OtherLoops(t.plan()) {
		i := slices.IndexFunc(t.others, func(b *builder) bool {
			known := b.timeline.Stacks.Plan()
			return known == plan || t.recent.partial && known.SameSteps(plan)
		})
		var b *builder
		if i < 0 {
			b = t.replay(plan)
		} else if b = t.others[i]; !b.longPastLoop() {
			for i := range logged {
				b.add(&logged[i])
			}
		}
		b.end(process)
		others, timeline.OtherLoops = append(others, b), append(timeline.OtherLoops, b.timeline)
	}
	t.others = others
}

// forget drops the detail of the distant past.
func (t *Tracker) forget() {
	t.builder.forget(t.keptSteps)
	for _, b := range t.others {
		b.forget(detailedSteps)
	}
	t.detector.Forget(t.plan())
}
