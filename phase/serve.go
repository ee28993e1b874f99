package phase

import (
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// An actor or a server has no loop of its own: a framework calls its methods.
// A step is then one round of those calls.

// minCalls shows that a method recurs.
const minCalls = 3

// A method is a function that a framework calls.
type method struct {
	function *record.Function
	// own is set for the job's own code.
	own      bool
	watch    callWatch
	calls    int
	lastCall time.Time
	// runs counts the calls that followed one of another method.
	runs int
	// updates counts the calls that ran an optimizer.
	updates regularity
}

// A server is the evidence that a process is called upon.
type server struct {
	// methods are in the order in which they were first seen.
	methods    []*method
	byFunction map[*record.Function]*method
	// within holds the method that each thread was last seen in.
	within     map[int]*method
	lastCalled *method
}

func newServer() server {
	return server{byFunction: make(map[*record.Function]*method), within: make(map[int]*method)}
}

func (s *server) observe(v *view, interval *record.Interval) {
	var m *method
	if v.entry >= 0 {
		function := v.frames[v.entry].Function
		if m = s.byFunction[function]; m == nil {
			m = &method{function: function, own: v.frames[v.entry].source == ownCode}
			s.methods, s.byFunction[function] = append(s.methods, m), m
		}
	}
	if left := s.within[interval.Thread]; left != nil && left != m {
		left.watch.leave(interval.Thread)
	}
	if m == nil {
		delete(s.within, interval.Thread)
		return
	}
	s.within[interval.Thread] = m
	if !m.own && s.hasOwn() {
		return
	}
	if m.watch.see(v, v.entry, interval) {
		if m.calls++; s.lastCalled != m {
			m.runs++
		}
		s.lastCalled, m.lastCall = m, interval.Start
	}
	if v.optimizer >= 0 {
		m.updates.note(m.calls)
	}
}

// hasOwn reports whether a method of the job's own recurs. Those of packages are then plumbing.
func (s *server) hasOwn() bool {
	return slices.ContainsFunc(s.methods, func(m *method) bool { return m.own && m.calls >= minCalls })
}

// A round is the calls that make a step.
type round struct {
	// opener begins one. closer, if set, must be called before the next can begin.
	opener, closer *record.Function
	// updates is set if an optimizer must have run instead.
	updates bool
}

// round returns a zero opener if no method recurs.
func (s *server) round() round {
	methods := s.methods
	if s.hasOwn() {
		methods = slices.DeleteFunc(slices.Clone(methods), func(m *method) bool { return !m.own })
	}
	var updates, runs int
	var busiest *method
	for _, m := range methods {
		updates, runs = max(updates, m.updates.count), max(runs, m.runs)
		if busiest == nil || m.calls > busiest.calls {
			busiest = m
		}
	}
	if updates >= 2 {
		// The first round may have been seen only in part, and any call can be missed.
		i := slices.IndexFunc(methods, func(m *method) bool { return m.calls >= max(2, updates-1) })
		return round{opener: methods[i].function, updates: true}
	}
	if busiest == nil || busiest.calls < minCalls {
		return round{}
	}

	const manyInARow = 16
	regular := slices.DeleteFunc(slices.Clone(methods), func(m *method) bool { return m.runs < max(minCalls, runs-1) })
	if len(regular) < 2 || busiest.calls > manyInARow*runs {
		return round{opener: busiest.function}
	}
	return round{opener: regular[0].function, closer: regular[len(regular)-1].function}
}

// methodOf returns the method that a loop is in, if that has been called more than once.
func (s *server) methodOf(loop *candidate) *method {
	for _, f := range loop.path {
		if m := s.byFunction[f.Function]; m != nil && m.calls >= 2 {
			return m
		}
	}
	return nil
}

// outranks reports whether the calls of a process's methods make better steps than a loop.
func (s *server) outranks(loop *candidate, r round) bool {
	if loop == nil {
		return true
	}
	if !r.updates && loop.hasOptimizer {
		return false
	}
	if m := s.methodOf(loop); m != nil {
		// The loop is part of a call, unless the call is a whole epoch.
		return !loop.readsLoader && loop.iterations <= manyUpdates*m.calls
	}
	// A task of a framework's event loop that runs no model is in the background. Under
	// the job's own event loop, it may be what starts the other tasks.
	task := slices.IndexFunc(loop.path, func(f frame) bool { return f.source == ownCode })
	if task > 0 && loop.path[task].Function.Resumable && !loop.worksItself && !loop.hasOptimizer {
		return true
	}
	// Otherwise it is either the framework's own, or beside the point.
	return loop.carriesCalls && !loop.worksItself || s.isBrief(loop, r)
}

// isBrief reports whether a loop ran within one call that did not recur, and was over before the rounds were.
func (s *server) isBrief(loop *candidate, r round) bool {
	opener := s.byFunction[r.opener]
	return !loop.carriesCalls && !loop.hasOptimizer && (r.updates || opener.watch.thread == loop.thread && opener.lastCall.After(loop.lastSeen))
}
