package series

import (
	"strings"
	"time"

	"github.com/memphase/memphase/record"
)

// roughStep is the length up to which a paused step's phases are not timed well. No tensor then shows where
// a phase begins, so a phase is found only by the timer, which fires some twenty times in such a step.
const roughStep = 200 * time.Millisecond

// A phaseTiming shares the time of short paused steps out among the phases of every step, as the watched steps have spent theirs.
type phaseTiming struct {
	byPath map[string]*ownTime
	// watchedSteps counts the steps that show how time is spent.
	watchedSteps int
}

// An ownTime is the time in a phase outside the phases nested in it.
type ownTime struct {
	// watched leaves out what the probes took, as a paused step does not have that.
	watched, rough time.Duration
	// steps counts the watched steps that had the phase.
	steps int
}

// addStep takes a step that is complete.
func (t *phaseTiming) addStep(step *openStep, watched bool) {
	rough := step.Detail() == record.Paused && step.End.Sub(step.Start) < roughStep
	if watched {
		t.watchedSteps++
	} else if !rough {
		return
	}
	add := func(name string, d time.Duration) {
		if own := t.of(name); watched {
			own.watched += d
		} else {
			own.rough += d
		}
	}
	for _, ph := range step.phases.phases {
		if add(ph.Path, ph.Active); watched && ph.Entries > 0 {
			t.of(ph.Path).steps++
			add(ph.Path, -step.probeTimes[ph.Path])
		}
		if parent := parentOf(ph.Path); parent != "" {
			add(parent, -ph.Active)
		}
	}
}

func (t *phaseTiming) of(name string) *ownTime {
	if t.byPath == nil {
		t.byPath = make(map[string]*ownTime)
	}
	if t.byPath[name] == nil {
		t.byPath[name] = new(ownTime)
	}
	return t.byPath[name]
}

// correct moves time between the sums of some phases. A phase that few steps have, such as a checkpoint, keeps what was measured.
func (t *phaseTiming) correct(sums []Phase) {
	isUsual := func(own *ownTime) bool { return 2*own.steps > t.watchedSteps }
	var watched, rough time.Duration
	for _, own := range t.byPath {
		if isUsual(own) {
			watched, rough = watched+max(own.watched, 0), rough+own.rough
		}
	}
	if watched <= 0 || rough <= 0 {
		return
	}
	moved := make(map[string]time.Duration)
	for name, own := range t.byPath {
		if !isUsual(own) {
			continue
		}
		share := time.Duration(float64(rough) * float64(max(own.watched, 0)) / float64(watched))
		for ; name != ""; name = parentOf(name) {
			moved[name] += share - own.rough
		}
	}
	for i := range sums {
		sums[i].Active += moved[sums[i].Path]
	}
}

// parentOf returns the path of the phase around another, or "".
func parentOf(path string) string { return path[:max(0, strings.LastIndex(path, "/"))] }
