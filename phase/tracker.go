package phase

import (
	"fmt"
	"time"

	"github.com/memphase/memphase/phase/internal/rules"
	"github.com/memphase/memphase/record"
)

// Build returns the timeline of a whole history.
func Build(r *Rules, history *record.History) *Timeline {
	_, timeline := build(r, history)
	return timeline
}

func build(r *Rules, history *record.History) (*detector, *Timeline) {
	d := newDetector(r, &history.Process)
	for i := range history.Intervals {
		d.observe(&history.Intervals[i])
	}
	timeline := newTimeline(d.plan(), &history.Process)
	for i := range history.Intervals {
		timeline.add(&history.Intervals[i])
	}
	timeline.end(&history.Process)
	timeline.Notes = d.notes(timeline.plan)
	return d, timeline
}

// notes says which of the user's rules no stack has matched, and what the steps leave out.
func (d *detector) notes(p plan) (notes []string) {
	if later := d.successor(p.loop); later != nil && !p.byFramework() && later.time > p.loop.time/4 {
		notes = append(notes, fmt.Sprintf("%v ran for %v after these steps, and was not judged; "+
			"to judge it, give --step a function that it calls, or attach while it runs", later, later.time.Round(100*time.Millisecond)))
	}
	if hasUpdates(&d.rules.user) && d.rules.userSteps() == "" {
		notes = append(notes, "an update rule has no effect without a step rule")
	}
	for _, rule := range d.rules.user.Rules {
		if !d.matched[rule] && (rule.Kind != rules.Step || p.source != fromMarks) {
			notes = append(notes, d.rules.texts[rule]+" matched no function")
		}
	}
	return notes
}

const (
	keptSteps = 2_000
	// detailedSteps keep their changes interval by interval.
	detailedSteps = 8
)

// A Tracker keeps the timeline of a running process up to date. When more
// evidence points to another loop, it cuts the recent past anew. Its memory does
// not grow with the number of steps.
type Tracker struct {
	process   record.Process
	detector  *detector
	timeline  *Timeline
	recent    journal
	keptSteps int
	// unsettled holds the changes of the step under way that no interval carries yet.
	unsettled record.ChangeSet
}

// NewTracker returns a tracker for a process that has no intervals yet.
func NewTracker(r *Rules, process record.Process) *Tracker {
	return &Tracker{process: process, detector: newDetector(r, &process), timeline: newTimeline(plan{rules: r}, &process), keptSteps: keptSteps}
}

// KeepSteps sets how many of the latest [Timeline.Steps] are kept, at some
// kilobytes each. They serve spans, and no diagnosis needs them.
func (t *Tracker) KeepSteps(n int) {
	t.keptSteps = n
}

// Timeline returns the timeline, which the next Add changes or replaces.
func (t *Tracker) Timeline() *Timeline {
	return t.timeline
}

// Labeler returns the function that says which stacks need no interval between
// them, and how many of their innermost frames do not matter to that.
func (t *Tracker) Labeler() func(*record.Stack) (label uint32, slack int) {
	return t.timeline.plan.label
}

// Add extends the timeline, and reports whether the Labeler has changed.
//
// It also rewrites the update to what is worth keeping. Within a step nearly
// all changes cancel out, so once the loop is steady only their sums are kept.
func (t *Tracker) Add(update *record.Update) (relabel bool) {
	for i := range update.Intervals {
		t.detector.observe(&update.Intervals[i])
	}
	var kept []record.Interval
	settle := func(before *record.Interval) {
		if changes := t.unsettled.Take(); changes != nil {
			kept = append(kept, record.Interval{Start: before.Start, Changes: changes})
		}
	}

	if p := t.detector.plan(); p != t.timeline.plan && len(update.Intervals) > 0 {
		relabel = true
		settle(&update.Intervals[0])
		t.replan(p, kept)
	}

	for _, interval := range update.Intervals {
		boundary := t.timeline.add(&interval)
		at := t.timeline.clock.at
		steady := t.timeline.Count >= detailedSteps && at != nil && (at.region == inside || t.timeline.plan.call(at) >= 0)
		if boundary || !steady {
			settle(&interval)
		}
		if steady {
			t.unsettled.Add(interval.Changes...)
			interval.Changes = nil
		}
		kept = append(kept, interval)
	}
	t.timeline.end(&update.Process)
	update.Intervals, update.Unsettled = kept, t.unsettled.List()

	for i := range kept {
		t.recent.add(&kept[i])
	}
	steps := t.timeline.Steps
	t.timeline.Steps = steps[max(0, len(steps)-t.keptSteps):]
	t.timeline.Notes = t.detector.notes(t.timeline.plan)
	t.timeline.forget()
	t.detector.forget(t.timeline.plan.loop)
	return relabel
}

// replan cuts the recent past anew, and then the latest intervals.
func (t *Tracker) replan(p plan, latest []record.Interval) {
	// Better names are not worth the loss of all that came before.
	if t.recent.partial && p.sameSteps(t.timeline.plan) {
		t.timeline.rename(p)
		return
	}
	t.timeline = newTimeline(p, &t.process)
	if t.recent.partial && t.recent.pages[0].detail != record.Full {
		level := int64(t.recent.pages[0].detail)
		t.timeline.whole.add(Usage{Usage: record.Usage{Pool: detailPool, Peak: level, Live: level}})
	}
	for interval := range t.recent.all() {
		t.timeline.add(interval)
	}
	for i := range latest {
		t.timeline.add(&latest[i])
	}
}
