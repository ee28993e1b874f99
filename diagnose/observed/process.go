// Package observed holds what has been seen of a process: the input of a diagnosis.
//
// It draws no conclusion. Its queries only say which of the steps and readings can be relied on.
package observed

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// A Process is all that is known of a traced process so far. The live loop extends it, and an analysis only reads it.
type Process struct {
	record.Process
	Timeline *series.Timeline
	Readings Readings
	// SharedFiles holds, by ID, the latest description that came with this process.
	SharedFiles map[int64]record.SharedFile
	// Searches are the latest few, oldest first.
	Searches []record.Search
	// Snapshots are the latest few of each kind.
	Snapshots []record.Snapshot
	// History is nil while the process is being traced.
	History *record.History
}

// FromHistory returns a process of a recording, given the timeline that was built from its history.
func FromHistory(history *record.History, timeline *series.Timeline) *Process {
	p := &Process{Process: history.Process, Timeline: timeline, Snapshots: history.Snapshots, History: history}
	p.Readings.Add(history.Readings...)
	p.AddSharedFiles(history.SharedFiles...)
	p.AddSearches(history.Searches...)
	return p
}

// AddSharedFiles takes in later descriptions of files.
func (p *Process) AddSharedFiles(files ...record.SharedFile) {
	for _, f := range files {
		if p.SharedFiles == nil {
			p.SharedFiles = make(map[int64]record.SharedFile)
		}
		p.SharedFiles[f.ID] = f
	}
}

// AddSearches takes in later searches, and keeps as many as a recording does.
func (p *Process) AddSearches(searches ...record.Search) {
	p.Searches = append(p.Searches, searches...)
	p.Searches = p.Searches[max(0, len(p.Searches)-record.KeptSearches):]
}

// In returns the process as the timeline of one of its loops shows it.
func (p *Process) In(loop *series.Timeline) *Process {
	if loop == p.Timeline {
		return p
	}
	other := *p
	other.Timeline = loop
	return &other
}

// InLatestLoop is [Process.In] for the loop that ran last.
func (p *Process) InLatestLoop() *Process { return p.In(p.Timeline.Latest()) }

// Running reports whether the process was running when it was last seen.
func (p *Process) Running() bool {
	return p.Ending == "" || p.Ending == record.Detached
}

// Steady returns the time from the end of the first step to the end of the last,
// or else all the time for which the process was watched.
func (p *Process) Steady() (from, to time.Time) {
	if t := p.Timeline; t.Count > 1 {
		return t.EndOf(1), t.Totals.Boundary().End
	}
	return p.Start, p.Timeline.Totals.Boundary().End
}

// LastWorkingStep leaves out the last step of a process that has ended, which can take
// in the interpreter's shutdown. The collector then frees what was never garbage.
func (p *Process) LastWorkingStep() int {
	if p.Running() {
		return p.Timeline.Count
	}
	return p.Timeline.Count - 1
}

// StepNumber returns the number that reports show for a step, which may be the one under way.
func (p *Process) StepNumber(step int) int64 {
	if t := p.Timeline; t.Count > 0 && step > t.Count {
		return t.NameOf(t.Count) + int64(step-t.Count)
	}
	return p.Timeline.NameOf(step)
}

// StepNumberAt returns the number that reports show for the step that was under way at some time.
func (p *Process) StepNumberAt(at time.Time) int64 {
	return p.StepNumber(p.Timeline.StepAt(at))
}

// Blurred reports whether steps came so fast that some may not have been counted.
func (p *Process) Blurred() bool {
	// A lost interval can hide the boundary of a step only if steps are this short.
	const shortStep = 10 * time.Millisecond
	t := p.Timeline
	return t.Unsure() || p.Lost[record.LostInterval] > 0 && t.Duration < time.Duration(t.Count)*shortStep
}

// WorkingScans returns the RSS scans, less the scans of an interpreter that is shutting down. A script
// that ends with its loop is not seen to leave it, so such scans can lie within the last step.
func (p *Process) WorkingScans() Series {
	all := p.Readings.Scans()
	if p.Ending != record.Exited || p.Timeline.Count < 2 {
		return all
	}
	for i := max(all.After(p.Timeline.EndOf(p.LastWorkingStep())), 1); i < len(all); i++ {
		// The shutdown shows as a heap that loses over a tenth of its blocks.
		if 10*all[i].SmallBlocks() < 9*all[i-1].SmallBlocks() {
			return all[:i]
		}
	}
	return all
}

// WatchedSteps returns the latest steps that lie in no gap.
func (p *Process) WatchedSteps() (steps []*series.Step) {
	if p.Timeline.Gaps.First == 0 {
		return p.Timeline.Steps
	}
	for _, step := range p.Timeline.Steps {
		if p.Timeline.Watched(step.Number) {
			steps = append(steps, step)
		}
	}
	return steps
}

// Paused reports whether the process's tensors were not being watched as its last step ended.
func (p *Process) Paused() bool {
	n := len(p.Timeline.Steps)
	return n > 0 && EndsPaused(p.Timeline.Steps[n-1])
}

// EndsPaused reports whether tensors were not being watched as a step ended.
func EndsPaused(step *series.Step) bool {
	return step.EndsPaused()
}

// SpareCache returns the cache that the last watched step did not need even at its peak.
// Tensors leak into the spare cache before PyTorch asks the driver for more.
func (p *Process) SpareCache(tensors record.Pool) int64 {
	steps := p.WatchedSteps()
	if len(steps) == 0 {
		return 0
	}
	last := steps[len(steps)-1]
	for _, u := range last.Usage {
		if u.Pool == tensors {
			return max(0, u.Live+last.Level(record.CUDACache.On(tensors.Device))-u.Peak)
		}
	}
	return 0
}

// GPUOf returns the UUID of the GPU that a pool is on, or "" if it is on none or the GPU is not known.
func (p *Process) GPUOf(pool record.Pool) string {
	if !pool.Layer.IsOnDevice() {
		return ""
	}
	var uuid string
	all := p.Readings.Of(record.GPUScope)
	for _, s := range all {
		if s[0].Subject != "" && s[0].Device == pool.Device && pool.Device != record.NoDevice {
			return s[0].Subject
		}
		uuid = cmp.Or(uuid, s[0].Subject)
	}
	// Memory that cannot be placed must be on the only GPU, unless that GPU has another index.
	if slices.ContainsFunc(all, func(s Series) bool {
		return s[0].Subject != "" && (s[0].Subject != uuid || s[0].Device != record.NoDevice && pool.Device != record.NoDevice)
	}) {
		return ""
	}
	return uuid
}
