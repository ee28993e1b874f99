package torch

import (
	"errors"
	"log/slog"
	"sync/atomic"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/alloc"
	"github.com/memphase/memphase/tracer/internal/attribution"
	"github.com/memphase/memphase/tracer/internal/bpf"
	"github.com/memphase/memphase/tracer/internal/interval"
	"github.com/memphase/memphase/tracer/internal/kernel"
	"github.com/memphase/memphase/tracer/internal/probe"
	"github.com/memphase/memphase/tracer/internal/tracee"
)

// kernelDetails has the kernel's name for each level of detail.
var kernelDetails = map[record.Detail]bpf.KernelDetail{
	record.Full: bpf.KernelDetailDETAIL_FULL, record.Thinned: bpf.KernelDetailDETAIL_THINNED, record.Paused: bpf.KernelDetailDETAIL_PAUSED,
}

func detailOf(detail bpf.KernelDetail) record.Detail {
	for ours, kernels := range kernelDetails {
		if kernels == detail {
			return ours
		}
	}
	return record.Full
}

// A probeSwitch turns the hot probes of one process on and off. It is their [probe.Owner].
type probeSwitch struct {
	process *alloc.Process
	// detail is what has been set, and lowest the least detail that there has ever been.
	detail, lowest record.Detail
	// stale is set while the kernel's tables have tensors from before a pause.
	stale bool
	// resuming is set while the probes are being put back after a pause.
	resuming bool
	// closing counts the links that are on their way out. Beside a new one, they would count each tensor twice.
	closing atomic.Int32
	// resumedAt is on the kernel's clock.
	resumedAt uint64
	// turn counts the times that the probes have gone off or on.
	turn int
	// keeps says which tensors keep their stacks in the latest pause. The followers decide that.
	keeps    interval.KeptStacks
	follower *Follower
	host     *HostFollower
}

func (s *probeSwitch) Wanted() bool { return s.detail != record.Paused || s.resuming }

func (s *probeSwitch) Expired() {
	s.process.Note("memphase was stopped for a while, so the probes on tensors were taken off")
	_ = s.pause() // It fails only for a process that has ended, or until the next drain.
}

func (s *probeSwitch) set(detail record.Detail) error {
	tasks := s.process.Tasks
	switch {
	case detail == s.detail:
		return nil
	case detail == record.Paused:
		return s.pause()
	case s.detail != record.Paused:
		return s.tellKernel(detail)
	case !s.canResume():
		return errors.New("the pause has only just begun")
	case tasks.Blocked():
		return probe.ErrBusy
	}
	// If the task is left waiting, the detail shows when it has been done.
	err := probe.ErrBusy
	tasks.Do(0, func() { err = s.resume(detail) })
	return err
}

// canResume reports whether the probes are off, and all is cleared up after them.
func (s *probeSwitch) canResume() bool {
	return s.detail == record.Paused && !s.stale && s.closing.Load() == 0
}

func (s *probeSwitch) tellKernel(detail record.Detail) error {
	p := s.process
	if err := p.Run(p.Kernel.SetDetail, uint64(kernelDetails[detail])); err != nil {
		return err
	}
	slog.Debug("detail of tensors changed", "pid", p.PID, "from", s.detail, "to", detail)
	s.detail, s.lowest, s.stale = detail, max(s.lowest, detail), detail == record.Paused
	return nil
}

func (s *probeSwitch) pause() error {
	first := s.lowest != record.Paused
	if err := s.tellKernel(record.Paused); err != nil {
		return err
	}
	s.turn++
	s.keeps = interval.KeptStacks{OnGPUs: s.follower.keepsStacks(), OnHost: s.host.decide(first)}
	s.process.Intervals.Keeps = s.keeps
	s.unlink()
	return nil
}

func (s *probeSwitch) resume(detail record.Detail) (err error) {
	s.resuming = true
	for _, lib := range s.process.Probes.Libraries {
		if err == nil {
			err = s.link(lib)
		}
	}
	s.resuming = false
	if err != nil && !tracee.Gone(err) && !errors.Is(err, probe.ErrBusy) {
		s.process.Note("the probes on tensors could not be put back after a pause: %v", err)
	}
	if err == nil {
		err = s.tellKernel(detail)
	}
	if err != nil {
		s.unlink()
		return err
	}
	s.resumedAt = kernel.Now()
	s.turn++
	return nil
}

func (s *probeSwitch) link(lib *probe.Library) error {
	p := s.process
	if err := p.Probes.Link(lib, cpuProbes); err != nil {
		return err
	}
	// At each hit, the kernel goes through the links of all processes. So a loader's
	// workers get none on CUDA tensors, which they cannot make.
	if p.CannotUseGPU {
		return nil
	}
	return p.Probes.Link(lib, cudaProbes)
}

func (s *probeSwitch) unlink() { s.process.Probes.Unlink(&s.closing, cpuProbes, cudaProbes) }

// steadySince returns the start of the latest window, or the end of set-up if that is later, or zero. Set-up makes blocks
// of the same sizes as gradients have, and is over once the stacks have labels.
func (s *probeSwitch) steadySince() uint64 {
	return max(s.process.Stacks.LabelledAt(), s.resumedAt)
}

// isSteady reports whether a block was born since then.
func (s *probeSwitch) isSteady(b attribution.Birth) bool {
	after, _ := s.process.Intervals.Bounds(b.Interval, 0)
	since := s.steadySince()
	return since > 0 && after >= since
}

func (s *probeSwitch) coverage() record.Coverage {
	return [...]record.Coverage{record.Full: record.Exact, record.Thinned: record.Sampled, record.Paused: record.Windows}[s.lowest]
}
