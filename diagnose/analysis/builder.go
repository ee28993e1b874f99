package analysis

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/forecast"
	"github.com/memphase/memphase/diagnose/internal/detect"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/diagnose/internal/ledger"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// A Builder makes the analysis of one recording.
type Builder struct {
	analysis *diagnose.Analysis
}

// NewBuilder returns a builder that has no process yet.
func NewBuilder(job record.Job) *Builder {
	return &Builder{diagnose.NewAnalysis(job)}
}

// A Section is what a report says of one process. It can go into many reports, for as long as the process does not change.
type Section struct {
	// process is zero if the report leaves the process out.
	process  diagnose.AnalyzedProcess
	findings []diagnose.Finding
}

// Add adds a process and its diagnosis.
func (b *Builder) Add(p *observed.Process, d Diagnosis) {
	b.AddSection(b.NewSection(p, d))
}

// AddSection adds a section that a builder of the same job has made.
func (b *Builder) AddSection(s *Section) {
	if s.process.Process != nil {
		b.analysis.Add(s.process)
		b.analysis.Findings = append(b.analysis.Findings, s.findings...)
	}
}

// NewSection sums up a process. The section is empty if the process only passed by on the way to another program.
func (b *Builder) NewSection(p *observed.Process, d Diagnosis) *Section {
	hadSteps := !p.Timeline.NoLoop && p.Timeline.Count > 0
	if p.Ending == record.Replaced && len(d.Findings) == 0 && !hadSteps && p.SharedFiles == nil {
		return &Section{}
	}
	job := &b.analysis.Job
	process := diagnose.Process{
		Process: p.Process, Host: job.Host, Recording: job.ID, Timeline: summarize(p.Timeline),
		Judged: growth.Judged(p), Caveats: caveats(p), Doubts: doubts(p, d.doubts), Overhead: overhead(p, job.MaxOverhead),
		Layers: ledger.Layers(p), Ledgers: ledger.OfProcess(p), Segments: ledger.Segments(p.Timeline),
		Resident:  slices.DeleteFunc(p.Timeline.Totals.Layers(), func(u record.Usage) bool { return !u.Pool.View.IsResident() }),
		Inventory: holder.WithStep(d.inventory, p), AtFailures: d.atFailures, Peaks: d.peaks,
	}
	markSampledPeaks(&process)
	return &Section{diagnose.AnalyzedProcess{Process: &process, Observed: new(*p)}, withFittingAdvice(d.Findings, p.Sources)}
}

// withFittingAdvice leaves out the advice to turn autograd off where the code does that already. The
// lines that show it are cited only once a diagnosis has asked for them.
func withFittingAdvice(findings []diagnose.Finding, sources []record.Source) []diagnose.Finding {
	findings = slices.Clone(findings)
	for i := range findings {
		f := &findings[i]
		if f.Advice.Remedy == diagnose.UseNoGrad && slices.ContainsFunc(f.Stack.Frames, func(frame record.Frame) bool {
			return slices.ContainsFunc(sources, func(s record.Source) bool {
				return s.File == frame.Function.File && s.Line <= frame.Line && s.TurnsOffGradients()
			})
		}) {
			f.Advice = diagnose.Advice{Remedy: f.Advice.More[0], More: f.Advice.More[1:]}
		}
	}
	return findings
}

// Finish adds what takes more than one process to see. It is called once, when all processes have been added.
func (b *Builder) Finish() *diagnose.Analysis {
	a := b.analysis
	var processes []*observed.Process
	for p := range a.All() {
		processes = append(processes, p.Observed)
	}
	tools := a.Tools()
	a.Findings = slices.DeleteFunc(a.Findings, func(f diagnose.Finding) bool { return tools[a.Process(&f)] && f.Failure.IsZero() })
	for tool := range tools {
		tool.Doubts = nil
	}
	a.Ledgers, a.SharedFiles = sharedLedgers(a), sharedFiles(a.Job.Host, processes)
	a.Findings = append(a.Findings, detect.SharedMemory(&detect.Job{Processes: processes, Files: a.SharedFiles, Findings: a.Findings})...)
	forecast.Annotate(a)
	a.Reconcile()
	for i := range a.Findings {
		f := &a.Findings[i]
		addOnset(a.Of(a.Process(f)), f.FirstStep)
	}
	return a
}

func summarize(t *series.Timeline) diagnose.Timeline {
	summary := diagnose.Timeline{
		Count: t.Count, Duration: t.Duration, NoLoop: t.NoLoop, Cells: t.Cells, Guessed: t.Guessed, Numbered: t.Numbered, Unsure: t.Unsure(),
		Source: t.Source, PhaseSources: t.PhaseSources, Phases: t.Phases(), Calls: slices.Clone(t.Totals.Calls()),
	}
	for _, m := range t.Ends.Sample() {
		summary.Ends = append(summary.Ends, stepEndOf(m))
	}
	return summary
}

// markSampledPeaks marks the phases' peaks that a pause may have hidden a higher one from: all of CPU
// tensors, and those of a GPU if any has been sampled, as a short phase can pass unseen.
func markSampledPeaks(p *diagnose.Process) {
	if p.Overhead.GapCount == 0 {
		return
	}
	var sampledRise bool
	for _, ph := range p.Timeline.Phases {
		sampledRise = sampledRise || slices.ContainsFunc(ph.Usage, func(u series.Usage) bool { return u.PeakSampled })
	}
	for _, ph := range p.Timeline.Phases {
		for i := range ph.Usage {
			u := &ph.Usage[i]
			hidden := u.Pool.Layer == record.CPUTensor || u.Pool.Layer == record.CUDATensor && sampledRise
			u.PeakSampled = u.PeakSampled || hidden && u.Allocated > 0 && p.CoverageOf(u.Pool.Layer) == record.Windows
		}
	}
}

func stepEndOf(m series.StepEnd) diagnose.StepEnd {
	return diagnose.StepEnd{Step: m.Step, Name: m.Name, End: m.End, Tensors: m.Tensors, Driver: m.Driver, Resident: m.Resident}
}

// addOnset keeps the end of a finding's first step, so that the report can name the step.
func addOnset(p diagnose.AnalyzedProcess, step int) {
	t := &p.Timeline
	i, found := slices.BinarySearchFunc(t.Onsets, step, func(m diagnose.StepEnd, step int) int { return cmp.Compare(m.Step, step) })
	if !found && 1 <= step && step <= t.Count {
		t.Onsets = slices.Insert(t.Onsets, i, stepEndOf(p.Observed.Timeline.Ends.Of(step)))
	}
}

// caveats say what tracing has done to the figures of a process.
func caveats(p *observed.Process) (facts []diagnose.Fact) {
	if p.CoverageOf(record.Heap) == record.Windows {
		facts = append(facts, diagnose.MallocProbed{})
	}
	switch {
	case p.Timeline.Gaps.First == 0 || p.CoverageOf(record.CPUTensor) != record.Windows:
	case p.StoragesListed:
		facts = append(facts, diagnose.CPUTensorsEstimated{})
	default:
		facts = append(facts, diagnose.CPUTensorsAsHeap{})
	}
	if p.Timeline.Gaps.First > 0 && p.CoverageOf(record.CUDATensor) == record.Windows && !p.AllocatorRead {
		facts = append(facts, diagnose.CUDATensorsStale{})
	}
	return facts
}

// doubts say why a process may have a leak besides its findings.
func doubts(p *observed.Process, rising []diagnose.Fact) (facts []diagnose.Fact) {
	t := p.Timeline
	for _, note := range t.Notes {
		facts = append(facts, diagnose.Recorded{Text: note})
	}
	facts = append(facts, rising...)
	if t.Gaps.First > 0 {
		facts = append(facts, diagnose.GapsHideLeaks{Watched: t.Count - t.Gaps.Steps, Steps: t.Count})
	}
	return facts
}

func sharedLedgers(a *diagnose.Analysis) []diagnose.SharedLedger {
	looping := slices.IndexFunc(a.Processes, func(p diagnose.Process) bool { return !p.Timeline.NoLoop })
	var all []diagnose.SharedLedger
	for p := range a.All() {
		for _, readings := range p.Observed.Readings.Of(record.DeviceScope) {
			all = append(all, diagnose.SharedLedger{Ledger: ledger.OfGPU(p.Observed, p.Ledgers, readings), Host: p.Host})
		}
		// A launcher has the readings of its cgroup, and the process that it starts has the steps.
		stepping := p
		if p.Timeline.NoLoop && looping >= 0 {
			stepping = a.Of(&a.Processes[looping])
		}
		for _, readings := range p.Observed.Readings.Of(record.CgroupScope) {
			all = append(all, diagnose.SharedLedger{Ledger: ledger.OfCgroup(stepping.Observed, readings), Host: p.Host})
		}
	}
	return diagnose.MergeLedgers(all)
}

func sharedFiles(host string, processes []*observed.Process) []diagnose.SharedFile {
	var files []diagnose.SharedFile
	creators := make(map[int]*observed.Process)
	for _, p := range processes {
		creators[p.PID] = cmp.Or(creators[p.PID], p)
	}
	for _, p := range processes {
		for _, described := range p.SharedFiles {
			f := diagnose.SharedFile{SharedFile: described, Host: host}
			if creator := creators[f.Creator]; creator != nil && f.Stack != nil {
				f.Phase = creator.Timeline.Stacks.PhaseOf(f.Stack)
				f.Site, _ = creator.Timeline.Stacks.Site(f.Stack)
				f.LeftBehind = f.Named && (creator.Ending == record.Exited || creator.Ending == record.Killed)
			}
			files = append(files, f)
		}
	}
	return diagnose.MergeSharedFiles(files)
}
