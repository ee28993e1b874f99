// Package holdersearch decides when to search a Python process for the objects that hold its memory.
//
// A process is searched once its loop has settled, at each new finding and ever more
// seldom after it, when its GPUs come to keep more between steps, and when it nears a limit. The tracer itself searches at a failure.
// A notebook is searched whenever it has become idle.
package holdersearch

import (
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

const (
	// A finding is searched for at once, and then after rests that grow: faster once its holder is named.
	firstRest, longestRest = time.Second, 24 * time.Hour
	// Searches are also spaced by a multiple of the time that they take.
	urgentSpacing, routineSpacing = 2, 10
	// So many follow-ups come close together while a holder is lacking.
	eagerFollowUps = 3
	// After so long with enough room, to near the limit again is worth a new search.
	reliefTime = 10 * time.Minute

	// A job's start-up can pass for a loop, and for another, so a few loops get a search each.
	maxLoops = 3
	// A job whose findings come and go is not searched all the time.
	eagerFindings, maxFindings = 32, 1024
	// What the GPUs keep between steps is searched again once it has risen by one part in keptRise, and by leastKeptRise.
	keptRise, leastKeptRise = 8, 16 << 20
)

// A Searcher is what a Scheduler needs of the tracer, and the clock.
type Searcher interface {
	Now() time.Time
	SearchHolders(record.ProcessID, tracer.Query) bool
}

// A Scheduler asks for the searches of one process.
type Scheduler struct {
	searcher Searcher
	id       record.ProcessID
	pid      int

	// pending is set while a search waits or runs, and urgent if that search is urgent.
	pending, urgent bool
	// askedAt and took describe the last search.
	askedAt time.Time
	took    time.Duration
	// deepen is set if a quick search has left more tensors without a holder than the
	// last thorough one, which left unexplained bytes.
	deepen      bool
	unexplained int64

	// followUps counts the searches since the last new finding, and rest is the time until the next.
	followUps int
	rest      time.Duration
	// thorough is set for good once a finding has needed a thorough search.
	thorough bool

	// The loops and the subjects of findings that have had their search.
	loops    []string
	subjects map[string]bool
	// cellRuns is a notebook's count of them at its last search, or -1.
	cellRuns int
	// leastRoom is the room at the last search near a limit, and nearLimitAt when the room was last low.
	leastRoom   int64
	nearLimitAt time.Time
	// highest has each pool's peak of the first steps, or at the last search for a new one.
	highest map[record.Pool]int64
	// kept is what the GPUs kept between steps at the last search for that, or for a loop.
	kept int64
}

// New returns the Scheduler of a process. Until it is updated, it asks for nothing.
func New(searcher Searcher, id record.ProcessID, pid int) *Scheduler {
	return &Scheduler{searcher: searcher, id: id, pid: pid, cellRuns: -1, subjects: make(map[string]bool), highest: make(map[record.Pool]int64)}
}

// Pending reports whether a search waits or runs.
func (s *Scheduler) Pending() bool { return s.pending }

// Finished takes in the result of a search.
func (s *Scheduler) Finished(search *record.Search) {
	slog.Debug("searched for holders", "pid", s.pid, "took", search.Took, "thorough", search.Thorough, "objects", search.Objects, "failure", search.Failure)
	s.pending, s.took = false, search.Took
	bytes, matters := unexplainedTensors(search)
	s.deepen = !search.Thorough && matters && bytes > s.unexplained
	if search.Thorough {
		s.unexplained = bytes
	}
}

// unexplainedTensors returns the bytes of the tensors that have no holder, and whether they are more than a few.
func unexplainedTensors(search *record.Search) (bytes int64, matters bool) {
	const fewBlocks, littleShare = 3, 100
	var all, blocks int64
	for _, h := range search.Holdings {
		if !h.Pool.Layer.IsTensors() {
			continue
		}
		all += h.Bytes
		if h.Kind == record.ByUnknown {
			bytes, blocks = bytes+h.Bytes, blocks+h.Blocks
		}
	}
	return bytes, blocks >= fewBlocks || littleShare*bytes > all
}

// Update asks for a search if one is due. Call it after each drain of a running Python process.
func (s *Scheduler) Update(o Observation) {
	if !s.canHurry() {
		return
	}
	targets := o.Targets
	if !o.TensorsKnown {
		targets = slices.DeleteFunc(slices.Clone(targets), Target.needsProbes)
	}
	isNew := func(t Target) bool {
		// The heap's samples last only as long as a window.
		newSamples := t.Layer == record.Heap && !t.Named && s.askedAt.Before(o.HeapSampledSince)
		return s.isUnsearched(t) || newSamples
	}
	lacking := LacksHolder(o.Targets)

	switch {
	case slices.ContainsFunc(targets, isNew) && (len(s.subjects) < eagerFindings || s.rested(routineSpacing)):
		s.searchForNew(targets)
	case s.deepen:
		s.ask(tracer.Query{Urgent: lacking, Thorough: true}, "a quick search left tensors unexplained")
	case len(targets) > 0 && s.followUpIsDue(lacking):
		s.followUp(lacking)
	case o.AwaitsCell && o.CellRuns != s.cellRuns && s.rested(urgentSpacing):
		s.cellRuns = o.CellRuns
		s.ask(tracer.Query{}, "a notebook is idle")
	case o.HasLoop && s.rested(routineSpacing) && len(s.loops) < maxLoops && !slices.Contains(s.loops, o.Loop):
		s.loops, s.kept = append(s.loops, o.Loop), o.KeptOnGPUs
		s.ask(tracer.Query{}, "a new loop")
	// A failure may end the job before any search can say who holds the new blocks. A finding has its own searches.
	case o.HasLoop && len(o.Targets) == 0 && s.rested(routineSpacing) && o.KeptOnGPUs-s.kept >= max(s.kept/keptRise, leastKeptRise):
		s.kept = o.KeptOnGPUs
		s.ask(tracer.Query{}, "more is kept between steps")
	}
}

func (s *Scheduler) isUnsearched(t Target) bool {
	return !s.subjects[t.Subject] && len(s.subjects) < maxFindings
}

func (s *Scheduler) searchForNew(targets []Target) {
	for _, t := range targets {
		s.subjects[t.Subject] = true
		// Small objects take two searches that are alike, and garbage is a likely answer.
		s.thorough = s.thorough || t.Layer == record.Python
	}
	s.rest, s.followUps = firstRest, 0
	s.ask(tracer.Query{Urgent: true, Thorough: s.thorough || s.deepen}, "a new finding")
}

func (s *Scheduler) followUpIsDue(lacking bool) bool {
	// The first follow-up gives a container's growth, and the next few may yet find a holder.
	spacing := time.Duration(routineSpacing)
	if s.followUps == 0 || lacking && s.followUps < eagerFollowUps {
		spacing = urgentSpacing
	}
	return s.searcher.Now().Sub(s.askedAt) >= s.rest && s.rested(spacing)
}

func (s *Scheduler) followUp(lacking bool) {
	s.followUps++
	s.rest *= 2
	if !lacking {
		s.rest *= 2
	}
	s.rest = min(s.rest, longestRest)
	// What took a thorough search to name takes one to follow.
	s.thorough = s.thorough || lacking
	s.ask(tracer.Query{Urgent: lacking, Thorough: s.thorough}, "a follow-up")
}

// NearLimit says that the process's GPU or cgroup has little room left. It is searched at once, and
// again each time that the room has halved, unless isHelper says that it holds too little to matter.
func (s *Scheduler) NearLimit(room int64, isHelper func() bool) {
	now := s.searcher.Now()
	if now.Sub(s.nearLimitAt) > reliefTime {
		s.leastRoom = math.MaxInt64
	}
	s.nearLimitAt = now
	if room < s.leastRoom/2 && s.canHurry() && !isHelper() {
		s.leastRoom = room
		s.ask(tracer.Query{Urgent: true}, "near a limit")
	}
}

// NewHigh says that a pool has reached a peak. If that is far above the last that was
// searched, results may be piling up, and the job may be gone soon after they have filled its memory.
func (s *Scheduler) NewHigh(pool record.Pool, bytes int64, settled bool) {
	// A smaller spike on the host gets no finding.
	const riseFactor, leastOnHost = 2, 64 << 20
	switch {
	case !settled:
		s.highest[pool] = max(s.highest[pool], bytes)
	case bytes > riseFactor*s.highest[pool] && (pool.Layer.IsOnDevice() || bytes >= leastOnHost) && s.canHurry():
		s.highest[pool] = bytes
		s.ask(tracer.Query{Urgent: true}, "a new high")
	}
}

// NeedsTensors reports whether a leak of tensors needs their probes on, for its first search or for one under way.
func (s *Scheduler) NeedsTensors(targets []Target) bool {
	return slices.ContainsFunc(targets, func(t Target) bool {
		return t.needsProbes() && !t.Named && (s.pending || s.isUnsearched(t))
	})
}

// rested reports whether the last search is done, and began at least spacing times its length ago.
func (s *Scheduler) rested(spacing time.Duration) bool {
	return !s.pending && s.searcher.Now().Sub(s.askedAt) >= spacing*s.took
}

// canHurry reports whether an urgent search may be asked for, if need be in the place of a routine one.
func (s *Scheduler) canHurry() bool { return !s.pending || !s.urgent }

func (s *Scheduler) ask(query tracer.Query, reason string) {
	s.pending = s.searcher.SearchHolders(s.id, query)
	s.askedAt, s.urgent, s.deepen = s.searcher.Now(), query.Urgent, false
	slog.Debug("asked for a search for holders", "pid", s.pid, "reason", reason, "urgent", query.Urgent, "thorough", query.Thorough, "accepted", s.pending)
}
