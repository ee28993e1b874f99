// Package peak says what a process's tensors were for at their highest and at a failure, and
// estimates what common changes to the job would make of that.
//
// Its evidence is a snapshot by origin, the roles that a search for holders has read, and the outline of one early step.
package peak

import (
	"cmp"
	"maps"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/ledger"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// keptLines is how many lines a peak lists.
const keptLines = 16

// OfProcess returns the peak of each pool of tensors that has held any, those of GPUs first.
func OfProcess(p *observed.Process) (peaks []diagnose.Peak) {
	if len(p.Timeline.Highs) == 0 {
		return nil
	}
	ledgers := ledger.OfProcess(p)
	for _, l := range ledger.Layers(p) {
		if l.Pool.Layer.IsTensors() && l.Peak > 0 {
			peaks = append(peaks, ofPool(p, l.Usage, ledgers))
		}
	}
	return peaks
}

func ofPool(p *observed.Process, layer record.Usage, ledgers []diagnose.Ledger) diagnose.Peak {
	high := p.Timeline.Highs.Of(layer.Pool)
	t := newTensors(p, layer.Pool, high.Time)
	peak := diagnose.Peak{
		Pool: layer.Pool, Bytes: layer.Peak + t.uncounted, BeforeAttach: t.uncounted,
		Step: p.StepNumber(high.Step), Phase: high.Phase, Searched: t.search != nil,
	}
	at := t.atPeak(high, peak.Bytes)
	at.hasState = high.Step > 1 || p.Late
	roles := t.rolesAt(at)
	peak.Roles, peak.Lines = roles.list(), linesAt(p, at)
	if layer.Pool.Layer.IsOnDevice() {
		peak.GPU = restOfGPU(p, high, ledgers)
		if earlier := p.Timeline.Totals.Boundary().Level(record.EarlierPeak.On(layer.Pool.Device)); earlier > peak.Bytes+peak.Bytes/negligiblePart {
			peak.Earlier, peak.LowerBound = earlier, p.Timeline.Gaps.First > 0
		}
	}
	peak.Estimates = t.estimates(&peak, high, roles)
	return peak
}

// atPeak returns the best account of a peak: its snapshot, or for a pool too small for one the highest point of the outline.
func (t *tensors) atPeak(high series.High, bytes int64) *instant {
	at := &instant{bytes: bytes, step: high.Step, phase: high.Phase}
	for i, s := range slices.Backward(t.p.Snapshots) {
		if s.Trigger == record.AtPeak && s.Pool == t.pool {
			return t.inSnapshot(&t.p.Snapshots[i], bytes)
		}
	}
	if t.step != nil {
		at = t.step.highestEnd()
		at.bytes = bytes
	}
	return t.withUncounted(at)
}

// linesAt sums up an instant by site and phase.
func linesAt(p *observed.Process, at *instant) []diagnose.PeakLine {
	type key struct{ site, caller, phase string }
	sums := make(map[key]diagnose.PeakLine)
	for _, o := range at.origins {
		if o.Stack == nil || o.Bytes <= 0 {
			continue
		}
		line := diagnose.PeakLine{Phase: p.Timeline.Stacks.PhaseOf(o.Stack)}
		if line.Site, line.Caller = p.Timeline.Stacks.Site(o.Stack); line.Site.Function == nil {
			continue
		}
		k := key{diagnose.PlaceOf(line.Site), diagnose.PlaceOf(line.Caller), line.Phase}
		line = cmp.Or(sums[k], line)
		line.Bytes += o.Bytes
		if o.Stack.Inferred() {
			line.Inferred += o.Bytes
		}
		sums[k] = line
	}
	lines := slices.SortedFunc(maps.Values(sums), func(a, b diagnose.PeakLine) int {
		return cmp.Or(cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(diagnose.PlaceOf(a.Site), diagnose.PlaceOf(b.Site)),
			cmp.Compare(diagnose.PlaceOf(a.Caller), diagnose.PlaceOf(b.Caller)), cmp.Compare(a.Phase, b.Phase))
	})
	return lines[:min(len(lines), keptLines)]
}

// restOfGPU takes the cache from the moment of the peak, what the process has outside PyTorch
// from its ledger, and the other processes from the first of NVML's answers to have seen the peak.
func restOfGPU(p *observed.Process, high series.High, ledgers []diagnose.Ledger) *diagnose.GPUAtPeak {
	g := &diagnose.GPUAtPeak{Cache: high.Reserved - high.Bytes, Other: record.Unknown, OtherProcesses: record.Unknown, Capacity: record.Unknown}
	for _, l := range ledgers {
		if l.Scope != record.GPUScope || l.Device != high.Pool.Device || l.Total.Bytes == record.Unknown {
			continue
		}
		other := l.Total.Bytes
		for _, line := range l.Lines {
			if line.Name == string(record.CUDATensor) || line.Name == string(record.CUDACache) || line.Name == string(record.Unmapped) {
				other -= line.Bytes
			}
		}
		g.Other = max(other, 0)
	}
	readings := p.Readings.OfGPU(p.GPUOf(high.Pool))
	if len(readings) == 0 {
		return g
	}
	r := readings.At(high.Time)
	if size := r.Figures[record.Limit]; size > 0 {
		g.Capacity = size - max(0, r.Figures[record.Reserved])
	}
	g.OtherProcesses = othersAt(readings[max(readings.After(high.Time)-1, 0):], p.PID, high.Reserved)
	if g.OtherProcesses != record.Unknown && g.Capacity != record.Unknown {
		g.OtherProcesses = max(0, min(g.OtherProcesses, g.Capacity-high.Reserved-max(g.Other, 0)))
	}
	return g
}

// othersAt returns what other processes held in the first reading in which a process had so much reserved, or else in the first that has it.
func othersAt(readings observed.Series, pid int, reserved int64) int64 {
	for _, least := range []int64{reserved, 0} {
		for _, r := range readings {
			if own, listed := r.Processes.Of(pid); listed && own >= least && r.Total != record.Unknown {
				return max(0, r.Total-own)
			}
		}
	}
	return record.Unknown
}
