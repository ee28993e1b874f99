package governor

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

// Probes is what a Controller needs of the tracer, and the clock.
type Probes interface {
	Now() time.Time
	Cost(record.ProcessID) tracer.Cost
	Detail(record.ProcessID) record.Detail
	SetDetail(record.ProcessID, record.Detail) error
	ResumeAtHigh(record.ProcessID, bool)
}

// A Controller keeps all traced processes to the budget. A process and its helpers, such as the workers of its
// loader, have one [Governor] and one detail. Ranks run side by side, so each has a budget of its own.
type Controller struct {
	probes Probes
	budget float64
	credit time.Duration
	// jobStart is when the credit of all processes begins, or zero if they are of many jobs.
	jobStart time.Time
	members  map[record.ProcessID]*Member
}

// NewController takes a budget, which is a fraction. One of zero or one is no limit.
func NewController(probes Probes, budget float64, credit time.Duration) *Controller {
	if budget <= 0 {
		budget = 1
	}
	return &Controller{probes: probes, budget: budget, credit: credit, members: make(map[record.ProcessID]*Member)}
}

// ShareCredit says that all processes are of one job, whose credit begins now. Otherwise only a process's descendants share its credit.
func (c *Controller) ShareCredit() { c.jobStart = c.probes.Now() }

// Add starts to govern a process, which the caller keeps up to date.
func (c *Controller) Add(p *observed.Process) *Member {
	m := &Member{process: p, parent: c.members[p.Parent], creditEnds: c.probes.Now().Add(c.credit), detail: c.probes.Detail(p.ID)}
	if !c.jobStart.IsZero() {
		m.creditEnds = c.jobStart.Add(c.credit)
	} else if ancestor := m.ancestor(); ancestor != nil {
		m.creditEnds = ancestor.creditEnds
	}
	m.bornLate = c.probes.Now().After(m.creditEnds.Add(2 * decisionPeriod))
	c.members[p.ID] = m
	return m
}

// Govern sets the detail of all processes. Call it after each drain, once they are up to date.
func (c *Controller) Govern() {
	teams := make(map[*Member][]*Member)
	ids := slices.Sorted(maps.Keys(c.members))
	for _, id := range ids {
		m := c.members[id]
		m.read(c.probes)
		if leader := m.findLeader(); leader != m {
			teams[leader] = append(teams[leader], m)
		}
	}
	for _, id := range ids {
		if m := c.members[id]; m.leader == m {
			c.govern(m, teams[m])
		}
	}
	for _, id := range ids {
		if m := c.members[id]; m.ended() {
			delete(c.members, id)
			m.retire()
		}
	}
}

func (c *Controller) govern(leader *Member, helpers []*Member) {
	now := c.probes.Now()
	if leader.governor == nil {
		leader.governor = New(c.budget, leader.process.Start, leader.creditEnds.Sub(leader.process.Start))
	}
	g := leader.governor
	seen := leader.observe(now, helpers)
	detail := g.Decide(seen)
	leader.account(helpers)
	for _, m := range append(helpers, leader) {
		if m.ended() || c.budget >= 1 {
			continue
		}
		c.probes.ResumeAtHigh(m.process.ID, g.AffordsHigh())
		if detail != m.detail {
			c.setDetail(m, detail, &seen)
		}
	}
}

func (c *Controller) setDetail(m *Member, detail record.Detail, seen *Observation) {
	p, g := m.process, m.leader.governor
	// A change that fails is decided on again after the next drain.
	if err := c.probes.SetDetail(p.ID, detail); err != nil {
		slog.Debug("cannot change the detail of tensors yet", "pid", p.PID, "to", detail, "error", err)
		return
	}
	slog.Debug("changed the detail of tensors", "pid", p.PID, "from", m.detail, "to", detail, "step", p.Timeline.Count,
		"tensor_cost", seen.TensorCost, "factor", g.factor, "period", g.period, "wanted", seen.Wanted, "needed", seen.Needed)
	m.detail = detail
}

// A Demand says what the other policies want of the probes on tensors.
type Demand struct {
	// Wanted, Needed and HeapWaits are as in [Observation].
	Wanted, Needed, HeapWaits bool
	// Findings are the process's.
	Findings []diagnose.Finding
}
