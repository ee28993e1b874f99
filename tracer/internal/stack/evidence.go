package stack

import "time"

// A layoutEvidence says whether an interpreter is laid out as its version says. Its times are on the kernel's clock.
type layoutEvidence struct {
	// since is when the kernel side was given the layout, or zero if it has not been.
	since uint64
	// sound counts the stacks whose every frame lay in a code object, and unsound the rest.
	sound, unsound int
	// blind counts the native stacks that ran the interpreter, and yet had no Python.
	blind int
}

const (
	// So many stacks, with no sound one among them, show that the layout is wrong.
	enoughUnsound, enoughBlind = 8, 64
	// firstFrame is how long a process that was running already may take to show a Python frame.
	firstFrame = 2 * time.Second
)

func (e *layoutEvidence) add(sound bool) {
	if sound {
		e.sound++
	} else {
		e.unsound++
	}
}

// addBlind takes the time of a stack. One from before the kernel side had the layout could have had no Python.
func (e *layoutEvidence) addBlind(taken uint64) {
	if e.since != 0 && taken > e.since {
		e.blind++
	}
}

func (e *layoutEvidence) isUnsound() bool { return e.sound == 0 && e.unsound >= enoughUnsound }

// isBlind reports whether the frames cannot be found. A process that starts runs the interpreter for long before it has any.
func (e *layoutEvidence) isBlind(now uint64, wasRunning bool) bool {
	overdue := wasRunning && e.unsound == 0 && now > e.since+uint64(firstFrame)
	return e.sound == 0 && (e.blind > 0 && overdue || e.blind >= enoughBlind)
}
