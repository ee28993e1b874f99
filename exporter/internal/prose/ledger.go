package prose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// How many rows of a kind are shown.
const (
	ledgerProcesses = 10
	segmentSites    = 5
)

var remarks = map[string]string{
	string(record.Managed):  "part of cuda-driver, which NVML leaves out",
	string(record.Unmapped): "given back to the driver, though PyTorch counts it",
	diagnose.Context:        "CUDA's context, kernels and libraries",
	record.ManagedPages:     "CUDA's managed memory, as far as it is on the host",
	record.HeapKept:         "freed, and kept by glibc",
	record.CopiedSinceFork:  "the parent's pages, copied when written to",
	record.Inherited:        "still shared with the parent",
	string(record.Shm):      "only the pages that were touched",
	diagnose.SinceScan:      "the change since its memory was last scanned",
	record.Files:            "the kernel can take these back",
}

func writeLedger(p *page, l *diagnose.Ledger, title string) {
	columns := []Column{Words(title), Figures(""), Figures(""), Words("")}
	if !l.Since.IsZero() {
		columns[2].Header = "growth in " + span(l.Time.Sub(l.Since))
	}
	var rows [][]string
	var hidden []diagnose.Line
	for i, line := range l.Lines {
		if i >= ledgerProcesses && line.IsProcess {
			hidden = append(hidden, line)
			continue
		}
		if hidden != nil {
			rows, hidden = append(rows, lineRow(l, others(hidden))), nil
		}
		rows = append(rows, lineRow(l, line))
	}
	p.table(Grid{columns, append(rows, lineRow(l, l.Total))}, LedgerNote(l))
}

// LedgerNote says why a ledger is old or partial, or is empty if it is neither.
func LedgerNote(l *diagnose.Ledger) string {
	switch age := l.Age.Round(time.Second); {
	case l.Age == 0:
		return l.Note
	case l.Scope == record.HostScope:
		return fmt.Sprintf("its memory was last scanned %v before the last step ended", age)
	default:
		return fmt.Sprintf("taken %v before the last step ended", age) + when(l.Note != "", "; "+l.Note)
	}
}

func others(lines []diagnose.Line) diagnose.Line {
	sum := diagnose.Line{User: diagnose.User{Name: english.Plural(len(lines), "more process", "more processes")}}
	for _, line := range lines {
		sum.Bytes, sum.Growth = sum.Bytes+line.Bytes, sum.Growth+line.Growth
	}
	return sum
}

func lineRow(l *diagnose.Ledger, line diagnose.Line) []string {
	row := []string{line.Label(), Size(line.Bytes), "", ""}
	if line.Bytes == record.Unknown {
		row[1] = "unknown"
	} else if !l.Since.IsZero() {
		row[2] = Growth(line.Growth)
	}
	if line.IsProcess {
		return row
	}
	switch line.Name {
	case diagnose.SinceScan:
		row[0], row[3] = "not scanned yet", remarks[line.Name]
	case string(record.CUDACache):
		row[3] = cacheRemark(l.Figures)
	case string(record.CUDADriver):
		pool := l.Figures[diagnose.XLAPool]
		row[3] = when(pool > 0, Size(pool)+" of it is XLA's pool, preallocated for JAX: memphase cannot see the arrays in it")
	case l.Total.Name:
		row[3] = totalRemark(l)
	default:
		row[3] = remarks[line.Name]
	}
	return row
}

func cacheRemark(f record.Amounts) string {
	between := func(least int64) string {
		if Size(least) == Size(least+f[diagnose.Undecided]) {
			return Size(least)
		}
		return Size(least) + " to " + Size(least+f[diagnose.Undecided])
	}
	return fmt.Sprintf("reserved but unallocated: empty_cache would return %s, and %s is fragmented", between(f[diagnose.Returnable]), between(f[diagnose.Fragments]))
}

func totalRemark(l *diagnose.Ledger) string {
	var parts []string
	add := func(figure, format string) {
		if l.Figures[figure] > 0 {
			parts = append(parts, fmt.Sprintf(format, Size(l.Figures[figure])))
		}
	}
	if l.Scope == record.HostScope {
		parts = append(parts, english.Plural(int(l.Figures[record.Threads]), "thread", ""),
			english.Plural(int(l.Figures[record.Descriptors]), "descriptor", ""))
	}
	add(record.Limit, "of %s")
	add(record.Reserved, "of which the driver keeps %s")
	add(record.Swapped, "%s swapped out")
	add(diagnose.ImportedBytes, "besides %s of other processes'")
	return strings.Join(parts, ", ")
}

func writeLedgers(p *page, process *diagnose.Process, beforeFailure bool) {
	for _, l := range process.Ledgers {
		title := "RESIDENT"
		if l.Device != record.NoDevice {
			title = fmt.Sprint("GPU ", l.Device)
		} else if l.Scope == record.GPUScope {
			title = l.Subject
		}
		writeLedger(p, &l, title+when(beforeFailure && l.Scope != record.HostScope, ", before the failure"))
	}
}

// ledgersAround returns the ledgers of the GPUs and hosts of some processes.
func ledgersAround(processes []*diagnose.Process, ledgers []diagnose.SharedLedger) []diagnose.SharedLedger {
	return slices.DeleteFunc(slices.Clone(ledgers), func(l diagnose.SharedLedger) bool {
		return !slices.ContainsFunc(processes, func(p *diagnose.Process) bool {
			uses := func(own diagnose.Ledger) bool { return own.Subject == l.Subject }
			return p.Host == l.Host && (l.Scope == record.CgroupScope || slices.ContainsFunc(p.Ledgers, uses))
		})
	})
}

func writeSharedLedgers(p *page, ledgers []diagnose.SharedLedger) {
	for _, l := range ledgers {
		// A cgroup that is mostly other people's says little, unless it is nearly full.
		limit := l.Figures[record.Limit]
		if p.summary && l.Scope == record.CgroupScope && (limit == 0 || l.Total.Bytes < limit/2) {
			continue
		}
		if l.Scope == record.CgroupScope {
			p.title("cgroup %s on %s", l.Subject, l.Host)
		} else {
			p.title("%s on %s", l.Subject, l.Host)
		}
		writeLedger(p, &l.Ledger, "USED")
	}
}

func segmentTable(process *diagnose.Process) Grid {
	columns := []Column{Words("SEGMENTS reserved in"), Words("at"), Figures("GPU"), Figures("count"), Figures("size")}
	var rows [][]string
	sites := process.Segments
	for _, s := range sites[:min(len(sites), segmentSites)] {
		rows = append(rows, []string{s.Phase, ShortPlace(s.Site), fmt.Sprint(s.Device), fmt.Sprint(s.Count), Size(s.Bytes)})
	}
	return Grid{columns, rows}
}

func callTable(process *diagnose.Process) Grid {
	columns := []Column{Words("CUDA CALL"), Figures("count"), Figures("failed"), Figures("time")}
	var rows [][]string
	for _, c := range process.Timeline.Calls {
		rows = append(rows, []string{c.Function, fmt.Sprint(c.Count), fmt.Sprint(c.Failed), duration(c.Time)})
	}
	return Grid{columns, rows}
}
