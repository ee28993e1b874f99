package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/memphase/memphase/record"
)

// A pressure is a time at which a limit over the process was reached, or nearly.
// Memory that had a part in one is a problem.
type pressure struct {
	*record.Snapshot
	// own is set if it was this process that failed, and shared if others had much of the GPU too.
	own, shared bool
	// used leaves out what could be had without harm to anyone.
	used int64
}

// pressures returns the latest for each limit, and failures first.
func (p *Process) pressures() (found []pressure) {
	for _, occasion := range []record.Occasion{record.AtFailure, record.WhenCrowded} {
		for i, s := range slices.Backward(p.Snapshots) {
			if s.Occasion != occasion || s.Shortage == nil || slices.ContainsFunc(found, func(x pressure) bool {
				return x.Shortage.Scope == s.Shortage.Scope && x.Pool.Device == s.Pool.Device && (x.Occasion == occasion || !x.Time.Before(s.Time) || p.Ending != "")
			}) {
				continue
			}
			if x := p.pressure(&p.Snapshots[i]); x.failed() || s.Shortage.Limit > 0 && 10*x.used >= 9*s.Shortage.Limit {
				found = append(found, x)
			}
		}
	}
	return found
}

func (p *Process) pressure(s *record.Snapshot) pressure {
	short := s.Shortage
	x := pressure{Snapshot: s, own: short.PID == p.PID, used: short.Used - short.Users[record.Files]}
	if short.Scope != record.DeviceScope {
		return x
	}
	// Alone on a GPU, PyTorch fills it with cache as a matter of course.
	if x.shared = short.Used-short.Users[record.ProcessLine(p.PID, p.Name)] >= short.Limit/20; !x.shared {
		tensors := record.Pool{Layer: record.CUDATensor, Device: s.Pool.Device}
		x.used -= s.Level(record.CUDATensor, tensors.Device) + s.Level(record.CUDACache, tensors.Device)
		for _, u := range p.Timeline.Layers() {
			if u.Pool == tensors {
				x.used += u.Peak
			}
		}
	}
	return x
}

func (x *pressure) failed() bool { return x.Occasion == record.AtFailure }

// missing returns by how much an allocation fell short, or zero if that is not known.
func missing(s *record.Shortage) int64 {
	if s.Limit == 0 || s.Wanted == 0 || s.Scope == record.ShmScope {
		return 0
	}
	// A GPU's memory comes in pages, and PyTorch asks for a larger segment for a small tensor.
	const page, small, segment = 2 << 20, 10 << 20, 20 << 20
	wanted := s.Wanted
	if s.Scope == record.DeviceScope {
		if wanted = (wanted + page - 1) / page * page; page/2 < s.Wanted && s.Wanted < small {
			wanted = segment
		}
	}
	return max(0, wanted-(s.Limit-s.Used))
}

// covers reports whether the limit is over a pool.
func (x *pressure) covers(pool record.Pool) bool {
	switch x.Shortage.Scope {
	case record.DeviceScope:
		return onDevice(pool) && (pool.Device == x.Pool.Device || pool.Device == record.NoDevice)
	case record.ShmScope:
		return pool.Layer == record.Shm
	default:
		return !onDevice(pool) && !pool.Layer.IsView()
	}
}

// matters reports whether so many bytes had a part in it.
func (x *pressure) matters(bytes int64) bool {
	s := x.Shortage
	limit := s.Limit
	if limit == 0 && s.Scope == record.DeviceScope {
		limit = x.Level(record.CUDATensor, x.Pool.Device) + x.Level(record.CUDACache, x.Pool.Device) + x.Level(record.CUDADriver, x.Pool.Device)
	}
	limit = cmp.Or(limit, 2*x.Level(record.ResidentAnon, record.NoDevice))
	switch lack := missing(s); {
	// No saving would have made room for that.
	case s.Wanted > limit:
		return false
	case lack > 0:
		return bytes >= limit/20 || bytes >= max(lack, limit/50)
	default:
		return bytes >= limit/10
	}
}

// blame makes a finding a problem for its part in the pressure.
func (x *pressure) blame(f *Finding) {
	s := x.Shortage
	if x.failed() {
		f.Failure, f.Otherwise = x.Time, f.Severity
	}
	f.Severity = Problem
	who := "the process"
	if !x.own {
		who = record.ProcessLine(s.PID, s.Name)
	}
	switch {
	case !x.failed():
		f.Evidence += fmt.Sprintf("; %s was %d%% full", LimitName(s.Scope, s.Subject, x.Pool.Device), min(100, 100*x.used/s.Limit))
	case missing(s) > 0:
		f.Evidence += fmt.Sprintf("; %s was missing when %s ran out of memory", size(missing(s)), who)
	default:
		f.Evidence += fmt.Sprintf("; it was there when %s ran out of memory", who)
	}
}

// weigh blames a finding for the first pressure in which so many bytes of its pool had a part.
func (q *inquiry) weigh(f *Finding, bytes int64) {
	for _, x := range q.pressures {
		if x.covers(f.Pool) && x.matters(bytes) && q.Timeline.StepAt(x.Time) >= f.FirstStep {
			x.blame(f)
			return
		}
	}
}

// LimitName puts a GPU, a cgroup or another limit into words. device is a process's index for a GPU.
func LimitName(scope record.Scope, subject string, device int) string {
	switch {
	case scope == record.DeviceScope && device != record.NoDevice:
		return fmt.Sprint("GPU ", device)
	case scope == record.DeviceScope:
		return "the GPU"
	case scope == record.ShmScope:
		return "/dev/shm"
	case scope == record.CgroupScope && subject != "":
		return "the cgroup"
	default:
		return "the host"
	}
}
