// Package ledger splits the totals that the kernel and NVML report into lines that add up to them.
package ledger

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// OfProcess returns the ledgers of a process after its last step: one for each of its GPUs, then one for the host.
func OfProcess(p *observed.Process) []diagnose.Ledger {
	ledgers := gpuLedgers(p, p.Timeline.Totals.Settled(), p.Timeline.Totals.Boundary())
	for _, l := range ledgers {
		if pool := xlaPool(p.Timeline, l.Device); pool > 0 {
			l.Figures[diagnose.XLAPool] = pool
		}
	}
	if scans := p.WorkingScans(); scans != nil {
		ledgers = append(ledgers, hostLedger(p, scans))
	}
	return ledgers
}

// AfterStep is [OfProcess] for any step, with no growth.
func AfterStep(p *observed.Process, step *series.Step) []diagnose.Ledger {
	ledgers := gpuLedgers(p, &step.Span, &step.Span)
	if scans := p.Readings.Scans(); scans.After(step.End) > 0 {
		last := scans.At(step.End)
		ledgers = append(ledgers, compare(last, last))
	}
	return ledgers
}

// hostLedger brings a stale RSS scan up to date, with a line for what the kernel's counters have moved by since.
func hostLedger(p *observed.Process, scans observed.Series) diagnose.Ledger {
	first, last := scans.Ends(p.Steady())
	boundary := p.Timeline.Totals.Boundary()
	var resident int64
	for _, view := range record.ResidentViews() {
		resident += boundary.Level(view.OnHost())
	}
	age := boundary.End.Sub(last.Time)
	if age < observed.Stale || resident == 0 {
		return compare(first, last)
	}
	now := *last
	now.Time, now.Total, now.Note = boundary.End, resident, ""
	now.Lines = record.Amounts{diagnose.SinceScan: resident - last.Total}
	maps.Copy(now.Lines, last.Lines)
	l := compare(first, &now)
	l.Age = age
	return l
}

// OfGPU returns the ledger of a whole GPU, from the readings that came with one of its processes, whose own ledgers are given.
func OfGPU(p *observed.Process, own []diagnose.Ledger, readings observed.Series) diagnose.Ledger {
	// Only changes are recorded, and each is seen a moment late.
	const lag = 300 * time.Millisecond
	from, to := p.Steady()
	last := readings.At(to.Add(lag))
	// Of the readings around the last step, take the one that agrees with the process's own ledger.
	if mine := slices.IndexFunc(own, func(l diagnose.Ledger) bool { return l.Subject == last.Subject }); mine >= 0 {
		for i := max(readings.After(to)-1, 0); i < readings.After(to.Add(lag)); i++ {
			if bytes, _ := readings[i].Processes.Of(p.PID); bytes == own[mine].Total.Bytes {
				last = &readings[i]
			}
		}
		// Tracing can end before NVML is asked again.
		if !readings.Last().Time.After(to) {
			last = withShare(last, p.PID, own[mine].Total.Bytes)
		}
	}
	first := readings.At(from.Add(lag))
	if first.Time.After(last.Time) {
		first = last
	}
	return compare(first, last)
}

// withShare brings a reading up to date with what one of its processes has come to hold.
func withShare(r *observed.Reading, pid int, bytes int64) *observed.Reading {
	i := slices.IndexFunc(r.Processes, func(s observed.Share) bool { return s.PID == pid })
	if i < 0 || r.Processes[i].Bytes == bytes || r.Processes[i].Bytes == record.Unknown || r.Total == record.Unknown {
		return r
	}
	later := *r
	later.Total, later.Processes = r.Total+bytes-r.Processes[i].Bytes, slices.Clone(r.Processes)
	later.Processes[i].Bytes = bytes
	return &later
}

// OfCgroup returns the ledger of a cgroup, over the steps of one of its processes.
func OfCgroup(p *observed.Process, readings observed.Series) diagnose.Ledger {
	from, to := p.Steady()
	l := compare(readings.Ends(from, to))
	if age := to.Sub(l.Time); age >= observed.Stale {
		l.Age = age
	}
	return l
}

// lineOrder puts the lines that it lacks, such as processes, first.
var lineOrder = []string{
	string(record.CUDATensor), string(record.CUDACache), string(record.CUDADriver), string(record.Managed), string(record.Unmapped), diagnose.Context,
	string(record.CPUTensor), string(record.Pinned), record.ManagedPages, string(record.Heap), record.HeapKept, string(record.Python), string(record.Mmap),
	record.Stacks, record.ProgramData, record.CopiedSinceFork, record.Inherited, record.BeforeAttach, record.Self,
	string(record.Shm), record.Files, record.Kernel, diagnose.SinceScan,
}

// compare returns the ledger of a reading, with its growth since an earlier one.
func compare(first, last *observed.Reading) diagnose.Ledger {
	l := diagnose.Ledger{
		Scope: last.Scope, Subject: last.Subject, Device: last.Device, Time: last.Time, Figures: last.AllFigures(), Note: last.Note,
		Total: diagnose.Line{User: diagnose.User{Name: "total"}, Bytes: last.Total, Growth: last.Total - first.Total},
	}
	if first != last {
		l.Since = first.Time
	}
	rest := diagnose.Line{User: diagnose.User{Name: diagnose.Unexplained}, Bytes: l.Total.Bytes, Growth: l.Total.Growth}
	for _, line := range pairLines(first, last) {
		if line.Bytes != 0 || line.Growth != 0 {
			l.Lines = append(l.Lines, line)
		}
		if line.Bytes != record.Unknown {
			rest.Bytes, rest.Growth = rest.Bytes-line.Bytes, rest.Growth-line.Growth
		}
	}
	place := func(line diagnose.Line) int {
		if line.IsProcess {
			return -1
		}
		return slices.Index(lineOrder, line.Name)
	}
	slices.SortFunc(l.Lines, func(a, b diagnose.Line) int {
		if order := cmp.Or(cmp.Compare(place(a), place(b)), cmp.Compare(b.Bytes, a.Bytes)); order != 0 {
			return order
		}
		return cmp.Compare(a.Label(), b.Label())
	})
	if last.Total != record.Unknown {
		l.Lines = append(l.Lines, rest)
	}
	return l
}

// pairLines returns a line for each user that is in either of two readings. A process goes by its later name.
func pairLines(first, last *observed.Reading) (lines []diagnose.Line) {
	add := func(user diagnose.User, before, after int64) {
		lines = append(lines, diagnose.Line{User: user, Bytes: after, Growth: after - before})
	}
	for name, after := range last.Lines {
		add(diagnose.User{Name: name}, first.Lines[name], after)
	}
	for name, before := range first.Lines {
		if _, stays := last.Lines[name]; !stays {
			add(diagnose.User{Name: name}, before, 0)
		}
	}
	for _, p := range last.Processes {
		before, _ := first.Processes.Of(p.PID)
		add(diagnose.ProcessUser(p.PID, p.Name), before, p.Bytes)
	}
	for _, p := range first.Processes {
		if _, stays := last.Processes.Of(p.PID); !stays {
			add(diagnose.ProcessUser(p.PID, p.Name), p.Bytes, 0)
		}
	}
	return lines
}
