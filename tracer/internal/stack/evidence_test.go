package stack

import (
	"testing"
	"time"
)

func TestBlindnessCountsFromTheLayout(t *testing.T) {
	const second = uint64(time.Second)
	// A busy machine takes long to read the interpreter's file, and the process maps memory meanwhile.
	var e layoutEvidence
	e.addBlind(1 * second)
	e.since = 5 * second
	e.addBlind(4 * second)
	if e.isBlind(60*second, true) {
		t.Error("stacks from before the layout was known count against it")
	}

	e.addBlind(6 * second)
	if e.isBlind(6*second, true) {
		t.Error("the process has had no time to show a frame")
	}
	if e.isBlind(60*second, false) {
		t.Error("one stack counts against a process that is starting")
	}
	if !e.isBlind(60*second, true) {
		t.Error("a running process that never shows a frame is not given up on")
	}
	if e.add(true); e.isBlind(60*second, true) {
		t.Error("a process with a sound stack is given up on")
	}
}
