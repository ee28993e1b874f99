package rss

import (
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/alloc/shm"
	"github.com/memphase/memphase/tracer/internal/alloctable"
	"github.com/memphase/memphase/tracer/internal/resident"
)

// Tensors is what a scan needs of the follower of CPU tensors. The methods are as in [torch.HostFollower].
type Tensors interface {
	Loaded() bool
	Known() []resident.Range
	PauseState() record.PauseState
	WantsScans() bool
	Update(found *resident.TensorList, time uint64)
}

// A Process is what the scans know and remember of one process.
type Process struct {
	*alloc.Process
	Tensors Tensors
	Heap    interface{ HasOwnAllocator() bool }
	Shared  *shm.Tracker

	// Excluded is set for a process that has no memory of its own, or cannot be read.
	Excluded bool
	Last     Result

	// unexplained is from the last scan that was steady.
	unexplained int64
	calm        calm

	collectorTries int
}

// A Result is what other parts use of a scan.
type Result struct {
	// Time is zero if there has been no scan.
	Time time.Time
	// Anon is the anonymous resident memory. ProportionalAnon has each page divided among the processes that share it.
	Anon, ProportionalAnon int64
	Files                  []resident.SharedFile
}

func (p *Process) remember(s *scan, at time.Time) {
	p.Last = Result{at, s.Anon, s.ProportionalAnon, s.SharedFiles}
	p.calm.addScan(at, s.Anon+s.Shmem, s.Lines[resident.Heap])
	if !s.Unsteady {
		p.unexplained = s.unexplained()
	}
}

func (p *Process) isReadable() bool { return !p.Ended() && !p.Excluded && !p.Unresponsive() }

// firstScan returns the age at which a new process is first scanned.
func (p *Process) firstScan() time.Duration {
	if p.Forked && p.Tensors.PauseState() == record.InPause {
		return minAgeInPause
	}
	return minAge
}

// period returns the time between the process's scans, given the work of a round.
func (p *Process) period(now time.Time, roundWork time.Duration) time.Duration {
	if p.Tensors.WantsScans() {
		return minPeriod
	}
	p.calm.addLevel(now, p.kernelLevel())
	byAge := min(max(now.Sub(p.Start)/ageDivisor, minPeriod), maxPeriod)
	return max(byAge, p.calm.period(roundWork))
}

// countsWith reports whether the scans of two processes are summed for one cgroup.
func (p *Process) countsWith(other *Process) bool {
	return !other.Light && p.Cgroup != nil && other.Cgroup != nil && *p.Cgroup == *other.Cgroup
}

// kernelLevel returns the resident memory as of the latest interval. A fork that copies its parent's pages takes more memory, though its RSS stays level.
func (p *Process) kernelLevel() int64 {
	level := p.Intervals.Level(record.ResidentAnon.OnHost()) + p.Intervals.Level(record.ResidentShmem.OnHost())
	if p.Forked {
		level += p.Intervals.Level(record.Copied.OnHost())
	}
	return level
}

var lineOfUse = map[alloctable.Use]resident.Line{
	alloctable.Plain: resident.Mmap, alloctable.Reservation: resident.Mmap,
	alloctable.MallocBlock: resident.Heap, alloctable.AllocatorPool: resident.Heap,
	alloctable.PythonArena: resident.Python, alloctable.ThreadStack: resident.Stacks, alloctable.Variables: resident.ProgramData,
	alloctable.Tensor: resident.Tensor, alloctable.PageLocked: resident.Pinned, alloctable.Prior: resident.BeforeAttach,
}

// regions returns the Regions and the Blocks of a [resident.Known].
func (p *Process) regions() (regions, blocks []resident.Region) {
	for _, r := range p.Table.Regions() {
		line, ok := lineOfUse[r.Use]
		if line == resident.BeforeAttach && p.Forked {
			line = resident.CopiedSinceFork
		}
		region := resident.Region{Range: resident.Range(r.Range), Line: line}
		if ok {
			regions = append(regions, region)
		}
		if r.Use == alloctable.MallocBlock || r.Use == alloctable.Tensor {
			blocks = append(blocks, region)
		}
	}
	return regions, blocks
}
