package phase_test

import (
	"slices"
	"testing"

	"github.com/memphase/memphase/record"
)

// An actor's history, whose methods are called from a framework that is all library.
type actor struct {
	record.History
	functions map[string]*record.Function
}

func newActor() *actor {
	return &actor{record.History{Process: record.Process{PID: 1, Ending: record.Killed}}, make(map[string]*record.Function)}
}

// see adds a stack at a position in a method, or between calls if its name is empty.
func (a *actor) see(method string, position int, inOptimizer bool) {
	frame := func(f record.Function, position int) record.Frame {
		if a.functions[f.Name] == nil {
			a.functions[f.Name] = &f
		}
		return record.Frame{Function: a.functions[f.Name], Position: position}
	}
	frames := []record.Frame{frame(record.Function{File: "/usr/lib/python3.12/asyncio/events.py", Name: "Handle._run"}, 1)}
	if method != "" {
		frames = append(frames, frame(record.Function{File: "/app/actor.py", Name: method, Resumable: method == "stream"}, position))
	}
	if inOptimizer {
		frames = append(frames, frame(record.Function{File: torch + "optim/optimizer.py", Name: "Optimizer.profile_hook_step.<locals>.wrapper"}, 1))
	}
	slices.Reverse(frames)
	a.Intervals = append(a.Intervals, record.Interval{Thread: 2, Stack: &record.Stack{Frames: frames}})
}

func (a *actor) call(methods ...string) {
	for _, method := range methods {
		a.see(method, 1, method == "train")
		a.see("", 0, false)
	}
}

func TestRoundsOfCalls(t *testing.T) {
	const rounds = 12
	for name, round := range map[string]func(a *actor, n int){
		"one method":               func(a *actor, _ int) { a.call("score") },
		"several in turn":          func(a *actor, _ int) { a.call("load", "score", "save") },
		"many rollouts, one train": func(a *actor, _ int) { a.call("rollout", "rollout", "rollout", "train", "sync") },
		"seen first in a rare method": func(a *actor, n int) {
			if n%5 == 0 {
				a.call("evaluate")
			}
			a.call("train")
		},
		"a coroutine that waits twice": func(a *actor, _ int) {
			for position := range 3 {
				a.see("stream", position, false)
				a.see("", 0, false)
			}
		},
		"a coroutine that is seen in one place": func(a *actor, _ int) { a.call("stream") },
	} {
		a := newActor()
		for n := range rounds {
			round(a, n)
		}
		if got := read(rules(t, ""), &a.History); len(got.steps) != rounds {
			t.Errorf("%s: %d steps from %s", name, len(got.steps), got.Source())
		}
	}
}

func TestCallsOnSeveralThreads(t *testing.T) {
	const rounds = 12
	on := func(a *actor, thread, position int) {
		a.see("serve", position, false)
		a.Intervals[len(a.Intervals)-1].Thread = thread
	}
	for name, round := range map[string]func(a *actor, n int){
		"each ends after the next has begun": func(a *actor, n int) {
			if on(a, 10+n, 1); n > 0 {
				on(a, 9+n, 3)
			}
			on(a, 10+n, 2)
		},
		"each ends after five more have begun": func(a *actor, n int) {
			if on(a, 10+n, 1); n >= 5 {
				on(a, 5+n, 3)
			}
		},
		"a pool of five":                    func(a *actor, n int) { on(a, 10+n%5, 1); on(a, 10+n%5, 2) },
		"a pool that is seen in one place":  func(a *actor, n int) { on(a, 10+n%2, 1) },
		"a pool that is seen in two places": func(a *actor, n int) { on(a, 10+n%2, 1); on(a, 10+n%2, 2) },
	} {
		a := newActor()
		for n := range rounds {
			round(a, n)
		}
		a.see("", 0, false)
		if got := read(rules(t, ""), &a.History); len(got.steps) != rounds {
			t.Errorf("%s: %d steps from %s", name, len(got.steps), got.Source())
		}
	}
}
