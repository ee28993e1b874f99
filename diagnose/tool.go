package diagnose

import (
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// longestTask is how long a native program may run and still pass for a tool. A compiler takes a minute or two on a busy machine.
const longestTask = 5 * time.Minute

// Tools returns the processes that a training job has started for work that ends by itself: native programs
// such as compilers, and the workers of torch.compile. They grow for as long as they work, which is no fault.
func (r *Report) Tools() map[*Process]bool {
	trainsFrom := make(map[string]time.Time)
	for i := range r.Processes {
		p := &r.Processes[i]
		trains := p.Python != "" && (!p.Timeline.NoLoop || p.CoverageOf(record.CPUTensor) != record.Off)
		if from, known := trainsFrom[p.Recording]; trains && (!known || p.Start.Before(from)) {
			trainsFrom[p.Recording] = p.Start
		}
	}
	tools := make(map[*Process]bool)
	for i := range r.Processes {
		p := &r.Processes[i]
		if from, known := trainsFrom[p.Recording]; known && p.Start.After(from) && p.runsOneTask() || p.isCompileWorker() {
			tools[p] = true
		}
	}
	return tools
}

// runsOneTask is false for a process that was running at the attach, whose age is not known, and for one
// with GPU or shared memory, which has a part in the job itself.
func (p *Process) runsOneTask() bool {
	takesPart := slices.ContainsFunc(p.Layers, func(l Layer) bool { return l.Peak > 0 && l.Pool.Layer != record.Heap && l.Pool.Layer != record.Mmap })
	return p.Python == "" && p.Timeline.NoLoop && !p.Late && !takesPart && p.End.Sub(p.Start) < longestTask
}

func (p *Process) isCompileWorker() bool {
	return slices.ContainsFunc(p.Timeline.Phases, func(ph series.Phase) bool { return phase.InCompileWorker(ph.Path) })
}
