package torch

import (
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/attribution"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/caching"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/stall"
)

const (
	// surveyPeriod is the least time between two lists of a paused process's blocks.
	surveyPeriod = 250 * time.Millisecond
	// After a survey has failed, the wait for the next doubles from firstRetry to lastRetry.
	firstRetry, lastRetry = 100 * time.Millisecond, time.Minute
	// So many failures in a row are no matter of bad timing.
	failuresToGiveUp = 5
)

// A Follower keeps the levels and the stacks of a process's CUDA tensors right while they have no probes. It
// finds PyTorch's allocator for the kernel side, which then reads the counters, and it lists the blocks in a pause.
// Its methods need the lock of the event loop.
type Follower struct {
	process *alloc.Process
	probes  *probeSwitch
	// reader is nil until the process has loaded the allocator's library.
	reader *reader
	// layout is what the kernel has been told, or zero.
	layout bpf.KernelAllocatorLayout
	tables [bpf.MaxDevices]attribution.Table
	// profile is of the window that began at profiledSince.
	profile       attribution.Profile
	profiledSince uint64
	// expandable is set once any GPU has been seen with expandable segments.
	expandable bool
	pools      poolListers

	// surveyedTurn is the probes' turn during the last survey that succeeded.
	surveyedTurn int
	failures     int
	nextSurvey   time.Time
}

func (f *Follower) found() bool { return f.layout.Devices[0] != 0 }

// adopt notes the library that has the allocator. A job that was running already is surveyed at once, so that its first levels are right.
func (f *Follower) adopt(lib *probe.Library) {
	if p := f.process; f.reader == nil && lib.Variables[caching.Symbol] != 0 && !p.CannotUseGPU {
		f.reader = &reader{pid: p.PID, library: lib}
		// A fork has a copy of its parent's allocator, and none of the memory. It is surveyed once it has used a GPU itself.
		if p.Late && !p.Forked {
			s := f.begin()
			if stall.Run(p.Tasks, s.Read) == nil {
				s.Apply()
			}
		}
	}
}

// Close lets go of a process that has ended.
func (f *Follower) Close() {
	if f.reader != nil {
		// A read may be hanging.
		go f.reader.close()
		_ = f.process.Kernel.Allocators.Delete(f.process.Key()) // It may never have been found.
	}
}

// Due returns a survey if one is due, and otherwise nil.
func (f *Follower) Due() *Survey {
	p, probes := f.process, f.probes
	if f.reader == nil || p.Ended() || p.Tasks.Blocked() || probes.stale {
		return nil
	}
	// The blocks that died in the last moments of a pause are found only by a list from after it.
	turned := probes.turn != f.surveyedTurn && f.failures == 0
	wanted := turned || probes.detail == record.Paused || f.pools.unfinished()
	if !f.found() {
		onGPUs, _ := p.Table.OnDevice()
		wanted = len(onGPUs) > 0
	}
	if !wanted || !turned && time.Now().Before(f.nextSurvey) {
		return nil
	}
	return f.begin()
}

func (f *Follower) begin() *Survey {
	return &Survey{follower: f, turn: f.probes.turn, time: kernel.Now(), pools: f.pools}
}

func (f *Follower) tellKernel(s *survey) error {
	l := &s.layout
	layout := bpf.KernelAllocatorLayout{
		Stats: uint32(l.Stats), ActiveBytes: uint32(l.ActiveBytes), ActiveSet: uint32(l.ActiveSet), BlockSize: uint32(l.BlockSize),
		HasPrivatePool: f.layout.HasPrivatePool,
	}
	copy(layout.Devices[:], l.Devices)
	for _, d := range s.devices {
		layout.HasPrivatePool = layout.HasPrivatePool || slices.ContainsFunc(d.live, func(b caching.Block) bool { return b.Private })
	}
	if layout == f.layout {
		return nil
	}
	if err := f.process.Kernel.Allocators.Put(f.process.Key(), layout); err != nil {
		return err
	}
	slog.Debug("PyTorch's allocator found", "pid", f.process.PID, "layout", *l)
	f.layout = layout
	return nil
}

func (f *Follower) fail(err error, interval uint32) {
	p := f.process
	slog.Debug("PyTorch's allocator not read", "pid", p.PID, "error", err)
	f.nextSurvey = time.Now().Add(min(firstRetry<<min(f.failures, 16), lastRetry))
	if f.failures++; f.failures != failuresToGiveUp {
		return
	}
	for i := range f.tables {
		f.tables[i].Abandon(blockStore{p, i, interval})
	}
	switch hasCache := p.Intervals.Saw(record.CUDATensor); {
	case f.found():
		p.Note("the blocks of PyTorch's CUDA allocator could not be listed (%v), so tensors lose their lines in a pause", err)
	case hasCache && (!errors.Is(err, caching.ErrUnused) || f.reserves()):
		p.Note("PyTorch's CUDA allocator could not be read (%v), so in a pause its tensors have neither levels nor lines", err)
	default:
		// The allocator has nothing to be known by just now.
		f.failures--
	}
}

// reserves reports whether the probes have seen the allocator with memory that it still has.
func (f *Follower) reserves() bool {
	for device := range f.tables {
		if f.process.Table.Level(record.CUDACache.On(device)) > 0 {
			return true
		}
	}
	return false
}

// keepsStacks reports whether the tensors of a pause that began now would keep their stacks.
func (f *Follower) keepsStacks() bool { return f.found() && f.failures < failuresToGiveUp }

// AddChange takes an entry of the kernel's table of changes.
func (f *Follower) AddChange(key bpf.KernelChangeKey, change bpf.KernelChange) {
	if key.Pool >= bpf.MaxDevices || change.Born == 0 {
		return
	}
	since := f.probes.steadySince()
	if since != f.profiledSince {
		f.profiledSince = since
		f.profile.Reset()
	}
	// Before there were labels, each stack had an interval of its own, which all blocks outlived.
	if since > 0 && f.process.Intervals.TimeOf(key.Interval) > since {
		f.profile.Add(key.Stack, &change)
	}
}

// lines looks stacks up by their Python frames, as those of the driver's calls have native ones too.
func (f *Follower) lines() func(stack uint32) attribution.Line {
	stacks, byFrames := f.process.Stacks, make(map[*record.Stack]attribution.Line)
	state, _ := f.process.State() // A process that has ended needs no lines.
	for stack, line := range f.profile.Lines(stacks.LabelOf, state.BackwardStack) {
		byFrames[stacks.Lookup(stack|uint32(bpf.KernelSpecialStackSTACK_INFERRED))] = line
	}
	return func(stack uint32) attribution.Line { return byFrames[stacks.Lookup(stack)] }
}

// pause takes what the kernel's tables have of the process as a pause begins.
func (f *Follower) pause(stored map[int][]attribution.Block, freed []attribution.SizeCount) {
	p := f.process
	lines := f.lines()
	for device := range f.tables {
		if stored[device] != nil || p.Table.Level(record.CUDACache.On(device)) > 0 {
			f.tables[device].Pause(stored[device], freed, f.probes.isSteady)
			// A window that is cut short sees nothing, and disproves nothing.
			if !f.profile.IsEmpty() {
				f.tables[device].LineOf = lines
			}
		}
	}
}
