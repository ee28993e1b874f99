package ledger

import (
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// gpuLedgers has one for each GPU that NVML or the traced calls know the process to be on.
func gpuLedgers(p *observed.Process, first, last *series.Span) (ledgers []diagnose.Ledger) {
	all := p.Readings.Of(record.GPUScope)
	var devices []int
	for _, u := range last.Usage {
		if u.Pool.Device != record.NoDevice && (u.Pool.Layer == record.CUDACache || u.Pool.Layer == record.CUDADriver && u.Peak > 0) {
			devices = append(devices, u.Pool.Device)
		}
	}
	// A GPU is known by its UUID alone until the process has allocated on it.
	placed := func(subject string) bool {
		return slices.ContainsFunc(all, func(s observed.Series) bool { return s[0].Subject == subject && s[0].Device != record.NoDevice })
	}
	var chosen []observed.Series
	for _, s := range all {
		known := slices.ContainsFunc(all, func(other observed.Series) bool { return other[0].Device == s[0].Device && other[0].Subject != "" })
		if s[0].Device == record.NoDevice && placed(s[0].Subject) || s[0].Subject == "" && known {
			continue
		}
		chosen = append(chosen, s)
		devices = slices.DeleteFunc(devices, func(device int) bool { return device == s[0].Device })
	}
	for _, device := range slices.Compact(slices.Sorted(slices.Values(devices))) {
		chosen = append(chosen, observed.Series{{Reading: record.Reading{Scope: record.GPUScope, Device: device, Total: record.Unknown}}})
	}

	for _, s := range chosen {
		after := onGPU(p, s, last, len(chosen) == 1)
		before := after
		if first != last {
			before = onGPU(p, s, first, len(chosen) == 1)
		}
		// Without NVML, an engine that slept at the attach shows only as it wakes. That is no growth.
		if unmapped := string(record.Unmapped); p.Late && before.Total == record.Unknown && before.Lines[unmapped] == 0 {
			before.Lines[unmapped] = after.Lines[unmapped]
		}
		ledgers = append(ledgers, compare(before, after))
	}
	return ledgers
}

// onGPU returns a reading of what a process holds at the end of a span. The
// layers are exact at any time. NVML is asked only now and then, so what it
// sees beyond them is taken from the nearest answer.
func onGPU(p *observed.Process, s observed.Series, at *series.Span, only bool) *observed.Reading {
	device := s[0].Device
	level := func(of func(device int) record.Pool) int64 {
		var bytes int64
		if device != record.NoDevice {
			bytes = at.Level(of(device))
		}
		// Memory whose GPU is not known must be on the only one.
		if only {
			bytes += at.Level(of(record.NoDevice))
		}
		return bytes
	}
	lines := record.Amounts{
		string(record.CUDATensor): level(record.CUDATensor.On), string(record.CUDACache): level(record.CUDACache.On),
		string(record.CUDADriver): level(record.CUDADriver.On),
		string(record.Managed):    -level(record.Managed.On), string(record.Unmapped): -level(record.Unmapped.On),
	}
	traced := sum(lines)
	answer := nearest(s, at.End, traced)
	r := &observed.Reading{Reading: record.Reading{
		Time: at.End, Scope: record.GPUScope, Subject: answer.Subject, Device: device, Total: record.Unknown, Lines: lines, Note: answer.Note,
		Figures: record.Amounts{
			diagnose.Returnable: level(record.CacheIdle.On), diagnose.Fragments: level(record.CacheFragments.On),
			diagnose.Undecided:     max(0, level(record.CUDACache.On)-level(record.CacheIdle.On)-level(record.CacheFragments.On)),
			diagnose.ImportedBytes: level(record.Imported.On),
		},
	}}
	if answer.Total == record.Unknown {
		return r
	}
	r.Total = traced + answer.Untraced()

	settled, _ := p.Steady()
	baseline := nearest(s, settled, tracedAt(p.Timeline.Totals.Settled(), device))
	switch {
	case answer.Lines[record.Traced] == record.Unknown || baseline.Total == record.Unknown:
		r.Total = answer.Total
	case p.Late:
		lines[record.BeforeAttach] = baseline.Untraced()
	default:
		lines[diagnose.Context] = baseline.Untraced()
	}
	return r
}

func tracedAt(at *series.Span, device int) int64 {
	return at.Level(record.CUDATensor.On(device)) + at.Level(record.CUDACache.On(device)) + at.Level(record.CUDADriver.On(device)) -
		at.Level(record.Managed.On(device)) - at.Level(record.Unmapped.On(device))
}

// nearest returns the answer of NVML's that was in force at a time, or the next
// if that saw the same traced bytes. Before PyTorch's first report after an
// attach, no bytes are traced.
func nearest(s observed.Series, at time.Time, traced int64) *observed.Reading {
	next := s.After(at)
	if next == len(s) {
		return &s[next-1]
	}
	if next == 0 {
		return &s[0]
	}
	before := &s[next-1]
	if seen := before.Lines[record.Traced]; seen != traced && (s[next].Lines[record.Traced] == traced || seen == 0 || before.Total == record.Unknown) {
		return &s[next]
	}
	return before
}

func sum(amounts record.Amounts) (total int64) {
	for _, n := range amounts {
		total += n
	}
	return total
}
