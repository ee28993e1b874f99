package governor_test

import (
	"testing"
	"time"

	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/monitor/internal/governor"
	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer"
)

// A machine runs processes whose probes each take a share of the time, while they are on.
type machine struct {
	*governor.Controller
	now       time.Time
	processes map[record.ProcessID]*fakeProcess
}

type fakeProcess struct {
	observed.Process
	member *governor.Member
	rate   float64
	cost   time.Duration
	detail record.Detail
}

func newMachine() *machine {
	m := &machine{now: time.Unix(1<<30, 0), processes: make(map[record.ProcessID]*fakeProcess)}
	m.Controller = governor.NewController(m, 0.05, 0)
	m.ShareCredit()
	return m
}

func (m *machine) Now() time.Time                           { return m.now }
func (m *machine) Detail(id record.ProcessID) record.Detail { return m.processes[id].detail }
func (m *machine) ResumeAtHigh(record.ProcessID, bool)      {}

func (m *machine) Cost(id record.ProcessID) tracer.Cost {
	return tracer.Cost{Tensors: m.processes[id].cost}
}

func (m *machine) SetDetail(id record.ProcessID, detail record.Detail) error {
	m.processes[id].detail = detail
	return nil
}

// start starts a process that has had its first steps. trains is set if an optimizer vouches for them.
func (m *machine) start(id, parent record.ProcessID, rate float64, trains bool) *fakeProcess {
	p := &fakeProcess{rate: rate}
	p.Process.Process = record.Process{
		ID: id, Parent: parent, PID: int(id), Rank: record.NoRank, Start: m.now, End: m.now,
		Coverage: map[record.Layer]record.Coverage{record.CPUTensor: record.Exact},
	}
	p.Timeline = &series.Timeline{Count: 2 * governor.FirstSteps, Guessed: !trains}
	m.processes[id] = p
	p.member = m.Add(&p.Process)
	return p
}

func (m *machine) run(length time.Duration) {
	for end := m.now.Add(length); m.now.Before(end); {
		m.now = m.now.Add(drain)
		for _, p := range m.processes {
			if p.End = m.now; p.detail != record.Paused {
				p.cost += time.Duration(p.rate * float64(drain))
			}
		}
		m.Govern()
	}
}

func TestLoopThatBeginsInAPauseGetsItsFirstSteps(t *testing.T) {
	m := newMachine()
	p := m.start(1, 0, 0.4, false)
	p.Timeline.NoLoop = true
	for p.detail != record.Paused {
		m.run(drain)
	}
	p.Timeline = &series.Timeline{Count: 40, Gaps: series.Gaps{Steps: 40}}
	if m.run(drain); p.detail != record.Full {
		t.Errorf("with no step of the loop watched, the detail is %v", p.detail)
	}
	p.Timeline.Count += 10 * governor.FirstSteps
	if m.run(10 * time.Second); p.cost > 4*time.Second {
		t.Errorf("after the first steps, the probes took %v of 10 s", p.cost)
	}
}

func TestHelpersShareTheirLeadersBudget(t *testing.T) {
	m := newMachine()
	// An attach can find a helper before its leader.
	trainer := m.start(9, 0, 0, true)
	workers := []*fakeProcess{m.start(2, 9, 0.2, false), m.start(4, 2, 0.2, false)}
	other := m.start(11, 9, 0.01, true)
	m.run(10 * time.Minute)
	workers[0].Ending, workers[0].Lost = record.Exited, map[record.Loss]int64{record.LostEvent: 7}
	m.run(drain)

	s := trainer.member.Slowdown()
	if s.Helpers != 2 || s.HelperLosses != 7 || s.Lost < workers[0].cost*9/10 || s.Lost > workers[0].cost*11/10 {
		t.Errorf("the trainer's slowdown is %+v, and each of two workers has cost %v", s, workers[0].cost)
	}
	if share := workers[1].cost.Seconds() / 600; share > 0.05 || share == 0 || workers[1].member.Slowdown().Leader != trainer.PID {
		t.Errorf("a worker's probes took %.3f of the time, and its slowdown is %+v", share, workers[1].member.Slowdown())
	}
	if want := 6 * time.Second; other.cost < want || other.member.Slowdown().Leader != 0 {
		t.Errorf("a child that trains by itself had probes for %v of %v", other.cost, want)
	}
}
