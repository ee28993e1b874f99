package detect

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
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

// Shares of a limit, each as the number that the limit is divided by.
const (
	// significantPart is enough to have had a part in a failure, or to count as another user of a GPU.
	significantPart = 20
	// decisivePart is enough if the memory alone would have made room for the allocation that failed.
	decisivePart = 50
	// largePart is needed if it is not known how much was missing.
	largePart = 10
)

// pressuresOf returns the latest pressure on each limit, and failures first.
func pressuresOf(p *observed.Process) (found []pressure) {
	for _, trigger := range []record.Trigger{record.AtFailure, record.NearLimit} {
		for i, s := range slices.Backward(p.Snapshots) {
			if s.Trigger != trigger || s.Pressure == nil {
				continue
			}
			// After a failure, a limit that is near again is news only while the process goes on, and has taken another step.
			superseded := slices.ContainsFunc(found, func(x pressure) bool {
				sameLimit := x.Pressure.Scope == s.Pressure.Scope && x.Pool.Device == s.Pool.Device
				stopped := p.Ending != "" || p.Timeline.Count <= p.Timeline.StepAt(x.Time)
				return sameLimit && (x.Trigger == trigger || !x.Time.Before(s.Time) || stopped)
			})
			if superseded {
				continue
			}
			x := newPressure(p, &p.Snapshots[i])
			if x.failed() || record.IsNearLimit(x.used, s.Pressure.Limit) {
				found = append(found, x)
			}
		}
	}
	return found
}

func newPressure(p *observed.Process, s *record.Snapshot) pressure {
	event := s.Pressure
	x := pressure{Snapshot: s, own: event.PID == p.PID, used: event.Used - event.Users[record.Files]}
	if event.Scope != record.DeviceScope {
		return x
	}
	x.shared = event.Used-shareOf(p, event) >= event.Limit/significantPart
	if x.shared {
		return x
	}
	// Alone on a GPU, PyTorch fills it with cache as a matter of course. So only the peak of its tensors counts.
	tensors := record.Pool{Layer: record.CUDATensor, Device: s.Pool.Device}
	x.used -= s.Level(record.CUDATensor.On(tensors.Device)) + s.Level(record.CUDACache.On(tensors.Device))
	for _, u := range p.Timeline.Totals.Layers() {
		if u.Pool == tensors {
			x.used += max(0, u.Peak-s.Level(record.Unmapped.On(tensors.Device)))
		}
	}
	return x
}

// shareOf returns how much of a limit a process was using, or zero if it is not listed.
func shareOf(p *observed.Process, event *record.PressureEvent) int64 {
	processes, _ := observed.SplitLines(event.Users)
	bytes, _ := processes.Of(p.PID)
	return bytes
}

func (x *pressure) failed() bool { return x.Trigger == record.AtFailure }

// missing returns by how much an allocation fell short, or zero if that is not known.
func missing(s *record.PressureEvent) int64 {
	if s.Limit == 0 || s.Wanted == 0 || s.Scope == record.ShmScope {
		return 0
	}
	wanted := s.Wanted
	if s.Scope == record.DeviceScope {
		wanted = segmentFor(wanted)
	}
	return max(0, wanted-(s.Limit-s.Used))
}

// segmentFor returns what PyTorch asks the driver for, to hold a tensor of some size.
func segmentFor(bytes int64) int64 {
	// A GPU's memory comes in pages, and tensors of a middling size share larger segments.
	const page, middling, sharedSegment = 2 << 20, 10 << 20, 20 << 20
	if page/2 < bytes && bytes < middling {
		return sharedSegment
	}
	return (bytes + page - 1) / page * page
}

// covers reports whether the limit is over a pool.
func (x *pressure) covers(pool record.Pool) bool {
	switch x.Pressure.Scope {
	case record.DeviceScope:
		return pool.Layer.IsOnDevice() && (pool.Device == x.Pool.Device || pool.Device == record.NoDevice)
	case record.ShmScope:
		return pool.Layer == record.Shm
	default:
		return !pool.Layer.IsOnDevice() && !pool.IsView()
	}
}

// limit returns the limit. What the process itself held stands in for one that is not known.
func (x *pressure) limit() int64 {
	s, device := x.Pressure, x.Pool.Device
	limit := s.Limit
	if limit == 0 && s.Scope == record.DeviceScope {
		limit = x.Level(record.CUDATensor.On(device)) + x.Level(record.CUDACache.On(device)) + x.Level(record.CUDADriver.On(device))
		limit = max(limit, min(s.Wanted, unknownLimitFactor*limit))
	}
	return cmp.Or(limit, 2*x.Level(record.ResidentAnon.OnHost()))
}

// unknownLimitFactor is how many times all that a process has on a GPU a request may be, and still be thought able to fit.
const unknownLimitFactor = 4

// matters reports whether so many bytes had a part in the pressure.
func (x *pressure) matters(bytes int64) bool {
	s := x.Pressure
	limit := x.limit()
	switch lack := missing(s); {
	// No saving would have made room for such a request.
	case s.Wanted > limit:
		return false
	case lack > 0:
		return bytes >= limit/significantPart || bytes >= max(lack, limit/decisivePart)
	default:
		return bytes >= limit/largePart
	}
}

// involves reports whether a finding's memory had a part in the pressure.
func (x *pressure) involves(f *diagnose.Finding) bool {
	return x.covers(f.Pool) && x.matters(f.Bytes)
}

// blame returns a finding as a problem, for its part in the pressure.
func (x *pressure) blame(f diagnose.Finding) diagnose.Finding {
	s := x.Pressure
	if x.failed() {
		f.Failure, f.Otherwise = x.Time, f.Severity
		present := diagnose.PresentAtFailure{Missing: missing(s)}
		if !x.own {
			present.Other = &diagnose.ProcessName{PID: s.PID, Name: s.Name}
		}
		f.AddEvidence(present)
	} else {
		f.AddEvidence(diagnose.NearLimit{Scope: s.Scope, Subject: s.Subject, Device: x.Pool.Device, Percent: min(100, 100*x.used/s.Limit)})
	}
	f.Severity = diagnose.Problem
	return f
}

// blameInvolved returns, as problems, those of some findings that had a part in the pressure.
func (x *pressure) blameInvolved(findings []diagnose.Finding) (blamed []diagnose.Finding) {
	for _, f := range findings {
		if x.involves(&f) {
			blamed = append(blamed, x.blame(f))
		}
	}
	return blamed
}

// weigh blames a finding for the first pressure in which its memory had a part.
func (in *Input) weigh(f *diagnose.Finding) {
	for _, x := range in.pressures {
		if x.involves(f) && in.Process.Timeline.StepAt(x.Time) >= f.FirstStep {
			*f = x.blame(*f)
			return
		}
	}
}

// peaksBehind returns the peaks that brought a limit so near, as the pressure's own snapshot comes a moment late.
func (x *pressure) peaksBehind(p *observed.Process) []*record.Snapshot {
	aloneOnGPU := x.Pressure.Scope == record.DeviceScope && !x.shared
	return slices.DeleteFunc(peakSnapshots(p), func(s *record.Snapshot) bool {
		return x.failed() || !x.covers(s.Pool) || !aloneOnGPU && x.Time.Sub(s.Time).Abs() > observed.Stale
	})
}
