package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// Lines that only ledgers have.
const (
	// Unexplained is the total less all other lines, and the only one that is a remainder.
	Unexplained = "unexplained"
	// SinceCensus is by how much RSS has moved since a census that is old.
	SinceCensus = "since-census"
	// Context is what a process held on a GPU after its first step, through no call that allocates.
	Context = "context"
)

// The figures that split a GPU's cache by what empty_cache would do with it.
const (
	Returnable = "returnable_bytes"
	Fragments  = "fragment_bytes"
	// Undecided is one or the other: it lies in segments from before the attach, or in private pools.
	Undecided = "undecided_bytes"
	// ImportedBytes are another process's, and not in the total.
	ImportedBytes = "imported_bytes"
)

// A Ledger explains a total from the kernel or from NVML.
type Ledger struct {
	Scope record.Scope
	// Subject is the UUID of a GPU, or the path of a cgroup.
	Subject string
	Device  int
	// Time is when the lines were taken.
	Time time.Time
	// Lines add up to Total, unless its Bytes are record.Unknown.
	Total Line
	Lines []Line
	// Since is the time from which growth is counted, or zero if it is not.
	Since   time.Time
	Figures record.Amounts
	Note    string
}

// A Line is a part of a ledger.
type Line struct {
	Name          string
	Bytes, Growth int64
}

// lineOrder puts the lines that it lacks, which are processes, first.
var lineOrder = []string{
	string(record.CUDATensor), string(record.CUDACache), string(record.CUDADriver), string(record.Managed), string(record.Unmapped), Context,
	string(record.CPUTensor), string(record.Pinned), string(record.Heap), record.HeapKept, string(record.Python), string(record.Mmap),
	record.Stacks, record.ProgramData, record.CopiedSinceFork, record.Inherited, record.BeforeAttach, record.Self,
	string(record.Shm), record.Files, record.Kernel, SinceCensus,
}

// compare returns the ledger of a reading, with its growth since an earlier one.
func compare(first, last *record.Reading) Ledger {
	l := Ledger{
		Scope: last.Scope, Subject: last.Subject, Device: last.Device, Time: last.Time, Figures: last.Figures, Note: last.Note,
		Total: Line{"total", last.Total, last.Total - first.Total},
	}
	if first != last {
		l.Since = first.Time
	}
	names := maps.Clone(last.Lines)
	if names == nil {
		names = make(record.Amounts)
	}
	maps.Copy(names, first.Lines)

	rest := l.Total
	for name := range names {
		line := Line{name, last.Lines[name], last.Lines[name] - first.Lines[name]}
		if line.Bytes != 0 || line.Growth != 0 {
			l.Lines = append(l.Lines, line)
		}
		if line.Bytes != record.Unknown {
			rest.Bytes, rest.Growth = rest.Bytes-line.Bytes, rest.Growth-line.Growth
		}
	}
	slices.SortFunc(l.Lines, func(a, b Line) int {
		return cmp.Or(cmp.Compare(slices.Index(lineOrder, a.Name), slices.Index(lineOrder, b.Name)),
			cmp.Compare(b.Bytes, a.Bytes), cmp.Compare(a.Name, b.Name))
	})
	if last.Total != record.Unknown {
		l.Lines = append(l.Lines, Line{Unexplained, rest.Bytes, rest.Growth})
	}
	return l
}

// steady returns the time from the end of the first step to that of the last,
// or else all the time for which the process was watched.
func (p *Process) steady() (from, to time.Time) {
	if t := p.Timeline; t.Count > 1 {
		return t.EndOf(1), t.Boundary().End
	}
	return p.Start, p.Timeline.Boundary().End
}

// Ledgers returns those of a process after its last step: one for each of its
// GPUs, then one for the host.
func (p *Process) Ledgers() []Ledger {
	if p.concluded != nil {
		return slices.Clone(p.concluded.Ledgers)
	}
	from, to := p.steady()
	ledgers := p.gpuLedgers(p.Timeline.Settled(), p.Timeline.Boundary())
	if host := p.censuses(); host != nil {
		first, last := host.ends(from, to)
		ledgers = append(ledgers, compare(first, p.upToDate(last)))
	}
	return ledgers
}

// stale is the age from which a census no longer stands for the last step.
const stale = 2 * time.Second

// upToDate adds to an old census what the kernel's counters have moved by since.
func (p *Process) upToDate(census *record.Reading) *record.Reading {
	boundary := p.Timeline.Boundary()
	var resident int64
	for _, layer := range []record.Layer{record.ResidentAnon, record.ResidentFile, record.ResidentShmem} {
		resident += boundary.Level(layer, record.NoDevice)
	}
	age := boundary.End.Sub(census.Time)
	if age < stale || resident == 0 {
		return census
	}
	r := *census
	r.Time, r.Total, r.Lines = boundary.End, resident, record.Amounts{SinceCensus: resident - census.Total}
	maps.Copy(r.Lines, census.Lines)
	r.Note = fmt.Sprintf("the last census was taken %v before the last step ended", age.Round(time.Second))
	return &r
}

// LedgersAfter is Ledgers for any step, with no growth.
func (p *Process) LedgersAfter(step *phase.Step) []Ledger {
	ledgers := p.gpuLedgers(&step.Span, &step.Span)
	if host := p.Readings.host(); host.after(step.End) > 0 {
		last := &host[host.after(step.End)-1]
		ledgers = append(ledgers, compare(last, last))
	}
	return ledgers
}

// Ledgers returns those that processes share: each GPU's, then each cgroup's.
func (r *Report) Ledgers() (ledgers []SharedLedger) {
	index := make(map[[2]string]int)
	add := func(l SharedLedger) {
		key := [2]string{l.Host, l.Subject}
		switch i, seen := index[key]; {
		case !seen:
			index[key], ledgers = len(ledgers), append(ledgers, l)
		case len(l.Lines) > len(ledgers[i].Lines):
			ledgers[i] = l
		}
	}
	for _, scope := range []record.Scope{record.DeviceScope, record.CgroupScope} {
		for i := range r.Processes {
			p := &r.Processes[i]
			for _, s := range p.Readings.of(scope) {
				add(SharedLedger{r.sharedLedger(p, s), p.Host})
			}
		}
		for _, l := range r.ledgers {
			if l.Scope == scope {
				add(l)
			}
		}
	}
	return ledgers
}

// A SharedLedger is that of a GPU or a cgroup.
type SharedLedger struct {
	Ledger
	Host string
}

func (r *Report) sharedLedger(holder *Process, s series) Ledger {
	if s[0].Scope == record.DeviceScope {
		// Only changes are recorded, and each is seen a moment late.
		const lag = 300 * time.Millisecond
		from, to := holder.steady()
		inForce := func(at time.Time) *record.Reading { return &s[max(s.after(at.Add(lag))-1, 0)] }
		last := inForce(to)
		// Of the answers around the last step, take the one that the process's own ledger has.
		own := slices.DeleteFunc(holder.Ledgers(), func(l Ledger) bool { return l.Subject != last.Subject })
		for i := max(s.after(to)-1, 0); i < s.after(to.Add(lag)) && len(own) > 0; i++ {
			if s[i].Lines[record.ProcessLine(holder.PID, holder.Name)] == own[0].Total.Bytes {
				last = &s[i]
			}
		}
		first := inForce(from)
		if first.Time.After(last.Time) {
			first = last
		}
		return compare(first, last)
	}
	// A launcher has the readings, and the process that it starts has the steps.
	i := slices.IndexFunc(r.Processes, func(p Process) bool { return p.Host == holder.Host && !p.Timeline.Windows && p.concluded == nil })
	if holder.Timeline.Windows && i >= 0 {
		holder = &r.Processes[i]
	}
	from, to := holder.steady()
	l := compare(s.ends(from, to))
	if age := to.Sub(l.Time); age >= stale {
		l.Note = strings.TrimSuffix(fmt.Sprintf("taken %v before the last step ended; %s", age.Round(time.Second), l.Note), "; ")
	}
	return l
}
