package governor

import (
	"cmp"
	"time"

	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

// A Member is a process that a [Controller] governs.
type Member struct {
	// Demand is read at each drain.
	Demand Demand

	process *observed.Process
	// parent may have ended. leader is the member itself, unless it is a helper.
	parent, leader *Member
	creditEnds     time.Time
	// bornLate is set if the process began after its job's credit.
	bornLate bool

	detail record.Detail
	// cost is the process's own so far, and added the part since the last drain, in which it ran for so long.
	cost, added tracer.Cost
	ran         time.Duration
	readUntil   time.Time
	// stepsShown is how many of timeline's steps have been passed on.
	timeline   *series.Timeline
	stepsShown int

	// A leader has these. teamCost takes in its helpers.
	governor *Governor
	teamCost tracer.Cost
	slowdown record.Slowdown
	// A helper has these. Its growth asks for a window until alarmEnds. counted is set once its leader's slowdown lists it.
	signals     signals
	alarmEnds   time.Time
	counted     bool
	lostCounted int64
}

// Detail returns the detail that was in force after the last drain.
func (m *Member) Detail() record.Detail { return m.detail }

// Slowdown returns what tracing has cost, as of the last drain.
func (m *Member) Slowdown() record.Slowdown { return m.slowdown }

// Heap says what the budget allows of the probes on malloc.
func (m *Member) Heap() HeapAllowance {
	if m.leader == nil || m.leader.governor == nil {
		return HeapAllowance{}
	}
	return m.leader.governor.Heap()
}

func (m *Member) ended() bool { return m.process == nil || m.process.Ending != "" }

// retire lets go of an ended process, which its children may still point to.
func (m *Member) retire() {
	*m = Member{parent: m.ancestor(), detail: m.detail, slowdown: m.slowdown}
}

// ancestor returns the nearest that is running and has PyTorch, or nil.
func (m *Member) ancestor() *Member {
	a := m.parent
	for a != nil && (a.ended() || a.process.CoverageOf(record.CPUTensor) == record.Off) {
		a = a.parent
	}
	return a
}

// standsAlone reports whether the process trains, or is a rank.
func (m *Member) standsAlone() bool {
	p := m.process
	return p.Timeline != nil && !p.Timeline.Guessed && !p.Timeline.NoLoop || p.Rank != record.NoRank && !p.Identity.Worker
}

// findLeader sets the leader, and returns it. A launcher has no loop, and its children are no helpers.
func (m *Member) findLeader() *Member {
	m.leader = m
	if a := m.ancestor(); a != nil && !m.standsAlone() && (m.bornLate || a.process.Timeline.Count > 0 && !a.process.Timeline.NoLoop) {
		m.leader, m.governor = a.findLeader(), nil
	}
	return m.leader
}

// read takes what the tracer has on the process.
func (m *Member) read(probes Probes) {
	p, before := m.process, m.cost
	// The tracer has forgotten a process whose last update was held back.
	m.cost = cmp.Or(probes.Cost(p.ID), before)
	m.added = tracer.Cost{Tensors: m.cost.Tensors - before.Tensors, Heap: m.cost.Heap - before.Heap, Other: m.cost.Other - before.Other}
	if m.readUntil.IsZero() {
		m.readUntil = p.Start
	}
	m.ran, m.readUntil = p.End.Sub(m.readUntil), p.End
	if !m.ended() {
		m.detail = probes.Detail(p.ID)
	}
}

// observe describes a leader and its helpers to its governor.
func (m *Member) observe(now time.Time, helpers []*Member) Observation {
	add := func(sum *time.Duration, part func(tracer.Cost) time.Duration) {
		*sum += part(m.added) + delayBy(helpers, m.ran, part)
	}
	add(&m.teamCost.Tensors, func(c tracer.Cost) time.Duration { return c.Tensors })
	add(&m.teamCost.Heap, func(c tracer.Cost) time.Duration { return c.Heap })
	add(&m.teamCost.Other, func(c tracer.Cost) time.Duration { return c.Other })

	o := m.observeOwn(now)
	o.TensorCost, o.HeapCost, o.OtherCost = m.teamCost.Tensors, m.teamCost.Heap, m.teamCost.Other
	for _, h := range helpers {
		if !h.ended() {
			o.Wanted, o.Needed = h.wantsWindow(now) || o.Wanted, o.Needed || h.Demand.Needed
			o.HeapWaits = o.HeapWaits || h.Demand.HeapWaits
		}
	}
	return o
}

// delayBy returns by how much the probes in some helpers can have delayed their leader in some time. Helpers that
// run side by side do so as much as the busiest of them does, and those that follow each other add up.
func delayBy(helpers []*Member, elapsed time.Duration, part func(tracer.Cost) time.Duration) time.Duration {
	var most, sum, ran time.Duration
	for _, h := range helpers {
		most, sum, ran = max(most, part(h.added)), sum+part(h.added), ran+h.ran
	}
	sideBySide := max(1, ran.Seconds()/max(elapsed, time.Millisecond).Seconds())
	return max(most, time.Duration(float64(sum)/sideBySide))
}

func (m *Member) observeOwn(now time.Time) Observation {
	t := m.process.Timeline
	o := Observation{
		Time: now, Detail: m.detail, Steps: t.Count, NoLoop: t.NoLoop, Guessed: t.Guessed, Watched: t.WatchedLately(), Ends: m.newStepEnds(t),
		Newcomer: m.bornLate && !m.standsAlone(), Wanted: m.Demand.Wanted, Needed: m.Demand.Needed, HeapWaits: m.Demand.HeapWaits,
	}
	if !t.NoLoop {
		o.Unwatched = t.Gaps.Steps
	}
	for _, f := range m.Demand.Findings {
		if f.Grows() {
			o.Explained[memoryOf(f.Pool)] += f.BytesPerStep
		}
	}
	return o
}

// wantsWindow reports whether a helper has a reason for one.
func (m *Member) wantsWindow(now time.Time) bool {
	o := m.observeOwn(now)
	if m.signals.add(&o) {
		m.alarmEnds = now.Add(2*investigationSteps*m.signals.stepTime + slack)
	}
	return o.Wanted || now.Before(m.alarmEnds) && o.Watched < investigationSteps
}

// account brings the slowdown of a leader and its helpers up to date.
func (m *Member) account(helpers []*Member) {
	s := &m.slowdown
	s.Leader = 0
	s.Lost, s.Measured = m.governor.Lost()
	for _, h := range helpers {
		if !h.counted && h.process.Ending != record.Replaced {
			s.Helpers++
		}
		lost := h.process.TotalLost()
		s.HelperLosses += lost - h.lostCounted
		h.counted, h.lostCounted, h.slowdown = true, lost, record.Slowdown{Leader: m.process.PID}
	}
}

func memoryOf(pool record.Pool) int {
	if pool.Layer.IsOnDevice() {
		return GPU
	}
	return Host
}

// newStepEnds describes each step that has ended since the last call.
func (m *Member) newStepEnds(t *series.Timeline) (ends []StepEnd) {
	if t != m.timeline {
		m.timeline, m.stepsShown = t, 0
	}
	// Steps that have been cut anew are not of this drain, and blurred ones may each be several.
	untimed := m.stepsShown == 0 || t.NoLoop || m.process.Blurred()
	for _, step := range t.Steps[max(0, len(t.Steps)-(t.Count-m.stepsShown)):] {
		probing := step.Probing
		end := StepEnd{
			Step: step.Number, Duration: step.End.Sub(step.Start), Detail: probing.Detail.Last,
			Disturbed: untimed || step.Number < FirstSteps || probing.Detail.Moved() || probing.HeapPeriod.Peak > 0,
		}
		for _, u := range step.Usage {
			if memory := memoryOf(u.Pool); memory == GPU || u.Pool.View == record.ResidentAnon {
				end.Levels[memory] += u.Live
			}
		}
		ends = append(ends, end)
	}
	m.stepsShown = t.Count
	return ends
}
