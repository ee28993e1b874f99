// Package replay plays a recording back as the tracer would have yielded it, so that the
// live loop and its policies can be tested without root, and in no real time.
//
// What the recording has cannot change. So a request, such as to sample the heap, is granted
// and noted, and has no effect on the updates that follow.
package replay

import (
	"errors"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

// An Action is something that the monitor can ask of the tracer.
type Action string

// The actions.
const (
	Relabel     Action = "relabel"
	SetDetail   Action = "set detail"
	WatchHeap   Action = "watch heap"
	UnwatchHeap Action = "unwatch heap"
	Search      Action = "search"
)

// A Request is an action that was asked for.
type Request struct {
	Time    time.Time
	Process record.ProcessID
	Action  Action
	// Detail is set for SetDetail, and Query for Search.
	Detail record.Detail
	Query  tracer.Query
}

// A Source plays one recording. Its methods are as in [tracer.Tracer].
type Source struct {
	now       time.Time
	processes []*process
	requests  []Request
}

type process struct {
	// History has what is yet to be played.
	record.History
	ended bool

	detail      record.Detail
	heapWatched bool
	// probeTime is the recording's figure so far, and cost the part of it that was played while tensors were not paused.
	probeTime, cost time.Duration
}

// New returns a Source whose clock stands at the start of the first process.
func New(recording *record.Recording) *Source {
	s := &Source{now: recording.Job.Start}
	for i, history := range recording.Processes {
		if i == 0 || history.Process.Start.Before(s.now) {
			s.now = history.Process.Start
		}
		s.processes = append(s.processes, &process{History: *history})
	}
	return s
}

// Requests lists the requests for an action, oldest first.
func (s *Source) Requests(action Action) []Request {
	return slices.DeleteFunc(slices.Clone(s.requests), func(r Request) bool { return r.Action != action })
}

// Now returns the time that the recording has been played to.
func (s *Source) Now() time.Time { return s.now }

// After moves the clock on at once.
func (s *Source) After(d time.Duration) <-chan time.Time {
	s.now = s.now.Add(max(d, 0))
	ready := make(chan time.Time, 1)
	ready <- s.now
	return ready
}

// Exits never gets a value, as no wait takes any time.
func (s *Source) Exits() <-chan struct{} { return nil }

// Failures never gets a value either. A failure comes with the next Drain.
func (s *Source) Failures() <-chan struct{} { return nil }

// Running counts the processes whose last update is yet to come.
func (s *Source) Running() (n int) {
	for _, p := range s.processes {
		if !p.ended {
			n++
		}
	}
	return n
}

// Drain returns an update for each process that has started, and whose last update is not yet drained.
func (s *Source) Drain() (updates []record.Update, err error) {
	for _, p := range s.processes {
		if !p.ended && !p.Process.Start.After(s.now) {
			updates = append(updates, p.playUntil(s.now))
		}
	}
	return updates, nil
}

// Detach is the last Drain.
func (s *Source) Detach() ([]record.Update, error) {
	updates, err := s.Drain()
	for i := range updates {
		if p := &updates[i].Process; p.Ending == "" {
			p.Ending = record.Detached
		}
	}
	for _, p := range s.processes {
		p.ended = true
	}
	return updates, err
}

func (p *process) playUntil(now time.Time) record.Update {
	p.ended = !p.Process.End.After(now)
	isDue := func(t time.Time) bool { return p.ended || !t.After(now) }
	update := record.Update{
		Process:     p.Process,
		Intervals:   take(&p.Intervals, func(i *record.Interval) bool { return isDue(i.Start) }),
		Readings:    take(&p.Readings, func(r *record.Reading) bool { return isDue(r.Time) }),
		SharedFiles: take(&p.SharedFiles, func(f *record.SharedFile) bool { return isDue(f.Time) }),
		Searches:    take(&p.Searches, func(s *record.Search) bool { return isDue(s.Time.Add(s.Took)) }),
		Snapshots:   take(&p.Snapshots, func(s *record.Snapshot) bool { return isDue(s.Time) }),
	}
	switch d := &update.Process; {
	case !p.ended:
		d.End, d.Ending, d.Status = now, "", 0
	case d.Ending == "":
		// memphase was killed, or is still writing.
		d.Ending = record.Detached
	}
	p.addCost(update.Intervals)
	return update
}

// take removes the items at the start of a list that are due, and returns a copy of them, or nil.
func take[T any](list *[]T, isDue func(*T) bool) (due []T) {
	for len(*list) > 0 && isDue(&(*list)[0]) {
		due, *list = append(due, (*list)[0]), (*list)[1:]
	}
	return due
}

func (p *process) addCost(intervals []record.Interval) {
	before := p.probeTime
	for _, interval := range intervals {
		p.probeTime = max(p.probeTime, interval.Probing.Time.Last)
	}
	if p.detail != record.Paused {
		p.cost += p.probeTime - before
	}
}

// process panics for an ID that no update has had.
func (s *Source) process(id record.ProcessID) *process {
	return s.processes[slices.IndexFunc(s.processes, func(p *process) bool { return p.Process.ID == id })]
}

func (s *Source) note(r Request) {
	r.Time = s.now
	s.requests = append(s.requests, r)
}

// Cost puts all of the probes' time down to tensors, as a recording has only the sum. A pause saves it.
func (s *Source) Cost(id record.ProcessID) tracer.Cost {
	return tracer.Cost{Tensors: s.process(id).cost}
}

// Relabel only notes the request.
func (s *Source) Relabel(id record.ProcessID, _ tracer.Labeler) {
	s.note(Request{Process: id, Action: Relabel})
}

// Detail returns the detail that was last set.
func (s *Source) Detail(id record.ProcessID) record.Detail { return s.process(id).detail }

// SetDetail never fails.
func (s *Source) SetDetail(id record.ProcessID, detail record.Detail) error {
	s.process(id).detail = detail
	s.note(Request{Process: id, Action: SetDetail, Detail: detail})
	return nil
}

// ResumeAtHigh does nothing.
func (s *Source) ResumeAtHigh(record.ProcessID, bool) {}

// SampleTouches does nothing.
func (s *Source) SampleTouches(record.ProcessID, bool) {}

// SuspendHeap is UnwatchHeap, as a replay has no samples.
func (s *Source) SuspendHeap(id record.ProcessID) { s.UnwatchHeap(id) }

// CheckHeapSamples does nothing.
func (s *Source) CheckHeapSamples(record.ProcessID, time.Duration) {}

// WatchHeap never fails.
func (s *Source) WatchHeap(id record.ProcessID, _ int64) error {
	s.process(id).heapWatched = true
	s.note(Request{Process: id, Action: WatchHeap})
	return nil
}

// HeapWatched reports whether a window is open.
func (s *Source) HeapWatched(id record.ProcessID) bool { return s.process(id).heapWatched }

// UnwatchHeap closes the window, if one is open.
func (s *Source) UnwatchHeap(id record.ProcessID) {
	if p := s.process(id); p.heapWatched {
		p.heapWatched = false
		s.note(Request{Process: id, Action: UnwatchHeap})
	}
}

// SearchHolders reports whether the recording has a search yet to come, which then passes for the answer.
func (s *Source) SearchHolders(id record.ProcessID, query tracer.Query) bool {
	s.note(Request{Process: id, Action: Search, Query: query})
	return len(s.process(id).Searches) > 0
}

// ReadSource always fails.
func (s *Source) ReadSource(*record.Process, string) (string, error) {
	return "", errors.New("a recording has no source files")
}
