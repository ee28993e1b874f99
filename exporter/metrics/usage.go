package metrics

import (
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

const (
	// usagePeriod is the least time between two looks at layers and phases, and
	// usageRest is how many times longer than a look took the next one waits.
	usagePeriod = time.Second
	usageRest   = 200
)

// A usageCache holds the tables that cost most to make. The zero value is empty.
type usageCache struct {
	layers, phases *table
	due            time.Time
	// jobs and running are the counts at the last look. The start and the end of a job are never missed.
	jobs, running int
}

func (c *usageCache) update(analyses []*diagnose.Analysis, now time.Time) {
	running := 0
	for _, a := range analyses {
		if isRunning(a.Report) {
			running++
		}
	}
	if now.Before(c.due) && len(analyses) == c.jobs && running == c.running {
		return
	}
	start := time.Now()
	*c = usageCache{layers: newTable(), phases: newTable(), jobs: len(analyses), running: running}
	for _, a := range analyses {
		c.addJob(a)
	}
	c.due = now.Add(max(usagePeriod, usageRest*time.Since(start)))
}

func isRunning(r *diagnose.Report) bool {
	return slices.ContainsFunc(r.Processes, func(p diagnose.Process) bool { return p.Ending == "" })
}

func hasSteps(p *diagnose.Process) bool {
	return !p.Timeline.NoLoop && p.Timeline.Count > 0
}

func (c *usageCache) addJob(a *diagnose.Analysis) {
	present := presentIn(a.Report)
	// A subject's steps are those of its oldest loop that is no guess, or else of its oldest.
	for _, guessed := range []bool{false, true} {
		for _, p := range present {
			if hasSteps(p) && p.Timeline.Guessed == guessed && !p.Identity.Worker {
				c.layers.offer(series{instrument: stepCount, subject: subjectOf(&a.Job, &p.Process)}, float64(p.Timeline.Count))
			}
		}
	}
	for _, p := range present {
		who := subjectOf(&a.Job, &p.Process)
		c.addLayers(who, a.Of(p))
		if hasSteps(p) {
			c.addPhases(who, a.Of(p))
		}
	}
}

// presentIn returns the processes whose memory counts. Once a job is over, those
// are each subject's last with steps, so that a short job shows in the last export.
func presentIn(r *diagnose.Report) (present []*diagnose.Process) {
	taken := make(map[subject]bool)
	for i := range r.Processes {
		if p := &r.Processes[i]; p.Ending == "" || p.Ending == record.Detached {
			present, taken[subjectOf(&r.Job, &p.Process)] = append(present, p), true
		}
	}
	if isRunning(r) {
		return present
	}
	for i := len(r.Processes) - 1; i >= 0; i-- {
		p := &r.Processes[i]
		if who := subjectOf(&r.Job, &p.Process); hasSteps(p) && !taken[who] {
			present, taken[who] = append(present, p), true
		}
	}
	return present
}

func (c *usageCache) addLayers(who subject, p diagnose.AnalyzedProcess) {
	s := series{subject: who}
	traced := 0.0
	if p.Ending == "" {
		traced = 1
	}
	c.layers.add(series{instrument: processCount, subject: who, key: jobNameKey, text: label(p.Identity.JobName)}, traced)
	for _, u := range p.Resident {
		c.layers.add(s.of(resident), float64(u.Live))
	}
	for _, l := range p.Layers {
		s.pool = poolOf(p, l.Pool)
		c.layers.add(s.of(layerLive), float64(l.Live))
		c.layers.add(s.of(layerPeak), float64(l.Peak))
	}
}

// addPhases leaves out the layers in which a phase has never had memory of its own.
func (c *usageCache) addPhases(who subject, p diagnose.AnalyzedProcess) {
	pools := make(map[record.Pool]pool)
	for _, phase := range p.Timeline.Phases {
		s := series{subject: who, phase: label(phase.Path)}
		for _, u := range phase.Usage {
			if u.Pool.IsView() || u.Allocated == 0 && u.Retained == 0 {
				continue
			}
			if _, ok := pools[u.Pool]; !ok {
				pools[u.Pool] = poolOf(p, u.Pool)
			}
			s.pool = pools[u.Pool]
			c.phases.add(s.of(phaseRetained), float64(u.Retained))
			// Of another thread's phase no more is known.
			if phase.Entries > 0 {
				c.phases.add(s.of(phaseLive), float64(u.Live))
				c.phases.add(s.of(phasePeak), float64(u.Peak))
			}
		}
	}
}
