package monitor

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/forecast"
	"github.com/memphase/memphase/monitor/internal/governor"
	"github.com/memphase/memphase/monitor/internal/recorder"
	"github.com/memphase/memphase/monitor/internal/sink"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

const (
	// drainPeriod is also the most that a recording loses if memphase is killed.
	drainPeriod = 500 * time.Millisecond
	// lastSearchTime is how long a detach waits for a search for holders.
	lastSearchTime = 2 * time.Second
)

// errGiveWay says that the loop has stopped, and not detached, because a job needs memphase's memory.
var errGiveWay = errors.New("memphase has to give way")

// A loop drains a source, and shows the jobs to the sinks. It is what ends hot probes,
// so nothing that it calls may wait for a disk, a terminal or a network.
type loop struct {
	monitor *Monitor
	source  source
	rules   *phase.Rules
	sinks   sink.Set
	// sharesLimit and giveWay are from the guard of memphase's memory. Their zero values stand for no limit.
	sharesLimit bool
	giveWay     <-chan struct{}

	budget *governor.Controller
	jobs   []*job
	// running has the processes of all jobs, and those that have none yet.
	running []*process
}

func newLoop(m *Monitor, from source, rules *phase.Rules, sinks sink.Set) *loop {
	return &loop{monitor: m, source: from, rules: rules, sinks: sinks, budget: governor.NewController(from, m.MaxOverhead, m.Credit)}
}

// A router hands the updates of a drain to their processes and jobs.
type router func([]record.Update)

// run drains the source for as long as more says so, up to the Duration, and then detaches.
func (l *loop) run(ctx context.Context, route router, more func() bool) error {
	start := l.source.Now()
	timeLeft := func() time.Duration {
		if l.monitor.Duration == 0 {
			return drainPeriod
		}
		return l.monitor.Duration - l.source.Now().Sub(start)
	}

	failures, next := l.source.Failures(), nextDrain(start)
	for ctx.Err() == nil && timeLeft() > 0 && more() {
		untilNext, left := next.Sub(l.source.Now()), timeLeft()
		select {
		case <-l.giveWay:
			return errGiveWay
		case <-ctx.Done():
			continue
		case <-l.source.Exits():
			continue
		case <-failures:
			// The OOM killer may come for memphase next. A job that keeps failing waits for the clock.
			slog.Debug("draining at once, as a process has run out of memory")
			failures = nil
		case <-l.source.After(min(untilNext, left)):
			if left < untilNext {
				continue
			}
			failures, next = l.source.Failures(), nextDrain(l.source.Now())
		}
		if err := l.drain(route); err != nil {
			return err
		}
	}
	slog.Debug("tracing ends", "after", l.source.Now().Sub(start), "stopped", ctx.Err() != nil)
	if err := l.awaitHolders(route); err != nil {
		return err
	}
	return l.detach(route)
}

// nextDrain is at a round time. Windows open at drains, and those of all machines should open together.
func nextDrain(now time.Time) time.Time {
	return now.Add(drainPeriod - time.Duration(now.UnixNano())%drainPeriod)
}

// awaitHolders drains for a little longer, since whoever stops as soon as a leak is announced still wants its holder.
func (l *loop) awaitHolders(route router) error {
	start := l.source.Now()
	for l.source.Now().Sub(start) < lastSearchTime && l.awaitsHolder() && !l.mustGiveWay() {
		<-l.source.After(drainPeriod / 5)
		if err := l.drain(route); err != nil {
			return err
		}
	}
	return nil
}

func (l *loop) awaitsHolder() bool {
	return slices.ContainsFunc(l.jobs, func(j *job) bool { return slices.ContainsFunc(j.processes, (*process).awaitsHolder) })
}

func (l *loop) mustGiveWay() bool {
	select {
	case <-l.giveWay:
		return true
	default:
		return false
	}
}

func (l *loop) drain(route router) error {
	updates, err := l.source.Drain()
	route(updates)
	l.steer()
	l.publish()
	return err
}

// steer sets the probes of all processes.
func (l *loop) steer() {
	l.budget.Govern()
	l.running = slices.DeleteFunc(l.running, func(p *process) bool { return p.Ending != "" })
	for _, p := range l.running {
		p.steerHeap()
	}
}

// detach is the last drain.
func (l *loop) detach(route router) error {
	updates, err := l.source.Detach()
	route(updates)
	l.publish()
	return err
}

// publish passes on all that the jobs have taken in since the last call.
func (l *loop) publish() {
	// This comes first, for the OOM killer may not wait for a diagnosis.
	for _, j := range l.jobs {
		j.output.Recorder.Flush()
	}
	updates, analyses := make([]sink.Update, len(l.jobs)), make([]*diagnose.Analysis, len(l.jobs))
	for i, j := range l.jobs {
		updates[i] = j.update()
		analyses[i] = updates[i].Analysis
	}
	l.sinks.Publish(updates)
	for i, j := range l.jobs {
		j.forgetEnded(analyses[i].Report, l.source.Now())
	}
	if !l.monitor.NoHolders {
		l.searchNearLimits(analyses)
	}
}

// searchNearLimits takes the analyses of all jobs, as they can share a GPU or a cgroup.
func (l *loop) searchNearLimits(analyses []*diagnose.Analysis) {
	rooms := forecast.NearLimit(analyses...)
	for _, j := range l.jobs {
		for _, p := range j.processes {
			if room, near := rooms[p.ID]; near {
				p.holders.NearLimit(room, func() bool { return analysis.Minor(&p.Process) })
			}
		}
	}
}

func (l *loop) newProcess(description record.Process) *process {
	p := newProcess(description, l.source, l.budget, l.rules, &l.monitor.Settings, l.sharesLimit)
	l.running = append(l.running, p)
	return p
}

func (l *loop) describeJob(name string) record.Job {
	m := l.monitor
	return record.Job{
		ID: strings.ToLower(rand.Text()), Name: name, Host: m.host(), Version: m.Version,
		Start: l.source.Now(), PhaseRules: m.Phases, StepRule: m.Step, RuleFiles: m.RuleFiles, MaxOverhead: m.MaxOverhead,
	}
}

// createJob starts a job in a new recording. It waits for the disk, so it must come before any probe.
func (l *loop) createJob(path, name string) (*job, error) {
	description := l.describeJob(name)
	l.budget.ShareCredit()
	r, err := recorder.Create(path, description, l.monitor.trimSize(), l.monitor.console())
	if err != nil {
		return nil, err
	}
	j := l.addJob(description, &sink.Job{Recorder: r})
	return j, l.monitor.own(path)
}

func (l *loop) addJob(description record.Job, output *sink.Job) *job {
	slog.Debug("a job starts", "name", description.Name, "recording", output.Recorder.Path(), "resumed", output.Resumed)
	j := &job{description: description, output: output, newProcess: l.newProcess, byID: make(map[record.ProcessID]*process)}
	l.sinks.Start(output)
	l.jobs = append(l.jobs, j)
	return j
}

// removeJob leaves it to the caller to finish the job.
func (l *loop) removeJob(j *job) {
	l.jobs = slices.DeleteFunc(l.jobs, func(other *job) bool { return other == j })
}

// finishJobs follows run, and waits for the disk and for back ends.
func (l *loop) finishJobs() error {
	var errs []error
	for _, j := range l.jobs {
		errs = append(errs, j.finish(l.sinks))
	}
	return errors.Join(errs...)
}
