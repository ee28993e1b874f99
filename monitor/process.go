package monitor

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/analysis"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/monitor/internal/governor"
	"github.com/memphase/memphase/monitor/internal/heapsampler"
	"github.com/memphase/memphase/monitor/internal/holdersearch"
	"github.com/memphase/memphase/monitor/internal/sourcecache"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

const (
	// diagnosisRest is how many times longer than a diagnosis took the next one
	// waits, since they slow down as the steps add up.
	diagnosisRest = 100
	// They also come no more often than a hundredth of the time so far, up to this.
	longestDiagnosisRest = 5 * time.Second
	// The accounts of peaks and holders hardly change without a new peak or search. They wait for a fifth of the time so far, up to this.
	longestWholeDiagnosisRest = 30 * time.Second
	// linger is how long the steps of an ended process are kept for a slow back end.
	linger = time.Minute
	// keptFiles is when shared memory that has come and gone is forgotten.
	keptFiles = 1000
	// keptStepsUnderLimit take about 3 MiB for each process, where the usual number takes 13.
	keptStepsUnderLimit = 500
)

// A process is the running diagnosis of one traced process, and the policies that steer its probes.
type process struct {
	observed.Process
	controls controls
	// tracker is nil once the process has ended.
	tracker *series.Tracker
	sources *sourcecache.Cache

	diagnosis analysis.Diagnosis
	// section is its part of the last report, or nil if it has changed since. A job can have hundreds of ended processes.
	section *analysis.Section
	// targets are the findings that want a holder.
	targets                           []holdersearch.Target
	nextDiagnosis, nextWholeDiagnosis time.Time
	endedAt                           time.Time

	budget    *governor.Member
	heap      *heapsampler.Sampler
	heapSeen  heapsampler.Observation
	touches   touchSwitch
	holders   *holdersearch.Scheduler
	noHolders bool
}

// newProcess keeps fewer steps if memphase shares a memory limit with a job.
func newProcess(description record.Process, c controls, budget *governor.Controller, rules *phase.Rules, settings *Settings, sharesLimit bool) *process {
	slog.Debug("a process is traced", "pid", description.PID, "name", description.Name, "id", description.ID, "parent_id", description.Parent)
	var readSource sourcecache.Reader
	if !settings.NoSource {
		readSource = c.ReadSource
	}
	p := &process{
		Process:   observed.Process{Process: description},
		controls:  c,
		tracker:   series.NewTracker(rules, description),
		sources:   sourcecache.New(readSource),
		heap:      heapsampler.New(c),
		holders:   holdersearch.New(c, description.ID, description.PID),
		noHolders: settings.NoHolders,
	}
	p.budget = budget.Add(&p.Process)
	if sharesLimit {
		p.tracker.KeepSteps(keptStepsUnderLimit)
	}
	return p
}

// add takes in an update, trims it to what is worth recording, and tells the
// source what to look at from now on.
func (p *process) add(update *record.Update) {
	p.section = nil
	p.sources.Prefetch(update)
	p.sources.InferLines(update.Searches)
	relabeled := p.tracker.Add(update)
	update.Process.Slowdown = p.slowdown(update.Process.Ending != "")
	p.Process.Process, p.Timeline = update.Process, p.tracker.Timeline()
	if relabeled {
		slog.Debug("steps and phases are inferred anew", "pid", p.PID, "steps_from", p.Timeline.Source, "steps", p.Timeline.Count, "in_gaps", p.Timeline.Gaps.Steps)
		p.controls.Relabel(p.ID, p.tracker.Labeler())
	}
	p.addReadings(update)
	if slices.ContainsFunc(update.Snapshots, func(s record.Snapshot) bool { return s.Trigger == record.AtPeak }) {
		p.nextWholeDiagnosis = time.Time{}
	}

	shortOfMemory := slices.ContainsFunc(update.Snapshots, func(s record.Snapshot) bool { return s.Pressure != nil })
	if eventful := p.Ending != "" || relabeled || shortOfMemory || update.Searches != nil; eventful || p.controls.Now().After(p.nextDiagnosis) {
		p.diagnose(eventful)
	}
	p.Sources = p.sources.Cited()
	update.Process.Sources = p.Sources

	if p.Ending == "" {
		for _, s := range update.Snapshots {
			if p.searchable() && s.Trigger == record.AtPeak && (s.Pool.Layer.IsTensors() || s.Pool.Layer == record.Heap) {
				p.holders.NewHigh(s.Pool, s.Level(s.Pool), !p.Timeline.NoLoop && p.Timeline.StepAt(s.Time) > governor.FirstSteps)
			}
		}
		p.steer(update.Intervals)
	} else {
		p.end(update)
	}
}

// slowdown returns the one to record. Each change is a write, so a small one waits for the process's end.
func (p *process) slowdown(ended bool) record.Slowdown {
	const smallPart = 50
	now, recorded := p.budget.Slowdown(), p.Slowdown
	if recorded.Lost = now.Lost; !ended && recorded == now && (now.Lost-p.Slowdown.Lost).Abs() <= now.Lost/smallPart {
		return p.Slowdown
	}
	return now
}

// addReadings takes in all of an update but its intervals.
func (p *process) addReadings(update *record.Update) {
	p.Readings.Add(update.Readings...)
	p.Readings.Thin()
	p.AddSharedFiles(update.SharedFiles...)
	if len(p.SharedFiles) > keptFiles {
		maps.DeleteFunc(p.SharedFiles, func(_ int64, f record.SharedFile) bool {
			return f.Gone && !(&diagnose.SharedFile{SharedFile: f}).Anomalous()
		})
	}
	p.AddSearches(update.Searches...)
	for i := range update.Searches {
		p.holders.Finished(&update.Searches[i])
	}
	p.Snapshots = record.AddSnapshots(p.Snapshots, update.Snapshots...)
}

// diagnose brings the findings up to date, and all else if that is asked for or due.
func (p *process) diagnose(whole bool) {
	start := p.controls.Now()
	if whole || start.After(p.nextWholeDiagnosis) {
		p.diagnosis = analysis.Diagnose(&p.Process)
		p.nextWholeDiagnosis = start.Add(min(p.Timeline.Duration/5, longestWholeDiagnosisRest))
	} else {
		p.diagnosis.UpdateFindings(&p.Process)
	}
	p.targets = holdersearch.Targets(&p.Process.Process, p.diagnosis.Findings)
	p.sources.Cite(p.diagnosis.Findings)
	took := p.controls.Now().Sub(start)
	p.nextDiagnosis = start.Add(max(diagnosisRest*took, min(p.Timeline.Duration/100, longestDiagnosisRest)))
}

// steer runs the policies, and tells each what it needs to know of the others.
func (p *process) steer(latest []record.Interval) {
	current := p.InLatestLoop()
	p.touches.update(p.controls, p.ID, p.diagnosis.WantsTouches)
	if p.searchable() {
		seen := holdersearch.Observe(current, p.targets, p.budget.Detail())
		if since, open := p.heap.OpenSince(); open {
			seen.HeapSampledSince = since
		}
		p.holders.Update(seen)
	}

	p.heapSeen = heapsampler.Observe(current, p.diagnosis.Findings, latest)
	p.heapSeen.SearchPending = p.holders.Pending()
	_, sampling := p.heap.OpenSince()
	p.budget.Demand = governor.Demand{
		Wanted: p.searchable() && p.holders.NeedsTensors(p.targets),
		Needed: sampling, HeapWaits: p.heap.Waits(), Findings: p.diagnosis.Findings,
	}
}

// steerHeap follows the governor, which has to know the latest costs of all helpers.
func (p *process) steerHeap() {
	seen := p.heapSeen
	seen.Allowance, seen.TensorsPaused = p.budget.Heap(), p.budget.Detail() == record.Paused
	p.heap.Update(seen)
}

func (p *process) searchable() bool { return !p.noHolders && p.Python != "" }

// awaitsHolder reports whether a search is under way that may name a finding's holder.
func (p *process) awaitsHolder() bool {
	return p.Ending == "" && p.holders.Pending() && holdersearch.LacksHolder(p.targets)
}

// end follows the last update. If a finding came too late for any search, it has that update say so.
func (p *process) end(last *record.Update) {
	slog.Debug("a process has ended", "pid", p.PID, "ending", p.Ending, "steps", p.Timeline.Count, "findings", len(p.diagnosis.Findings))
	p.tracker, p.endedAt = nil, p.controls.Now()
	p.sources.Close()
	if !p.searchable() || p.targets == nil || p.Searches != nil {
		return
	}
	missed := record.Search{Time: p.End, Failure: record.EndedFirst}
	if p.Ending == record.Detached {
		missed.Failure = "tracing ended first"
	}
	last.Searches = append(last.Searches, missed)
	p.AddSearches(missed)
	p.diagnosis = analysis.Diagnose(&p.Process)
}

func (p *process) longGone(now time.Time) bool {
	return p.Ending != "" && now.Sub(p.endedAt) > linger
}
