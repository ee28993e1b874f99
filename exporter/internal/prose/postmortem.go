package prose

import (
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/cluster"
	"github.com/memphase/memphase/record"
)

// How many rows a post-mortem has.
const reportedUsages, summaryUsages = 16, 8

func limitOf(failure *diagnose.Finding) string {
	return limitName(failure.Postmortem.Scope, failure.Postmortem.Subject, failure.Pool.Device)
}

// request says in a few words what went wrong.
func request(failure *diagnose.Finding) string {
	switch m := failure.Postmortem; {
	case m.FailureKind == record.OOMKilled:
		return "killed by the kernel"
	case m.FailureKind == record.Signalled:
		return fmt.Sprintf("killed by pid %d (%s)", m.Sender, m.Program)
	case m.FailureKind == record.BusError:
		return "bus error"
	case m.Limit == 0 || m.Scope == record.ShmScope:
		return "wanted " + Size(m.Wanted)
	// PyTorch asks the driver for a whole segment.
	case m.Missing > 0 && Size(m.Limit-m.Used+m.Missing) != Size(m.Wanted):
		return fmt.Sprintf("wanted %s in a segment of %s, %s free", Size(m.Wanted), Size(m.Limit-m.Used+m.Missing), Size(m.Limit-m.Used))
	default:
		return fmt.Sprintf("wanted %s, %s free", Size(m.Wanted), Size(m.Limit-m.Used))
	}
}

// ledgerUsers are the users that are no processes.
var ledgerUsers = map[string]string{record.Files: "file cache", string(record.Shm): "shared memory", record.RestOfHost: "the rest of the host"}

func writePostmortem(p *page, failure *cluster.Finding) {
	m := failure.Postmortem
	if m == nil || len(m.Held) == 0 {
		return
	}
	p.begin(Section{Topic: Detail, Finding: failure, Process: failure.In})
	p.title("when %s ran out of memory on %s", Describe(failure.In), limitOf(failure.Finding))
	var all, rest int64
	for _, k := range m.Held {
		all += k.Bytes
	}
	columns := []Column{Words("AT THAT INSTANT"), Words("layer"), Words("phase"), Words("line"), Figures("held"), Figures("at step's start")}
	var rows [][]string
	left := 0
	for _, k := range m.Held {
		if len(rows) >= p.limit(reportedUsages, summaryUsages) || k.Bytes < all/200 {
			left, rest = left+1, rest+k.Bytes
			continue
		}
		row := []string{k.User.Label(), string(k.Layer), k.Phase, "", Size(k.Bytes), ""}
		if name, ok := ledgerUsers[k.User.Name]; ok && !k.User.IsProcess {
			row[0] = name
		} else if k.Layer == "" && (k.User.IsProcess || k.User.Name != record.Kernel && k.User.Name != record.Self) {
			row[1] = "other"
		}
		if k.Layer == record.CUDATensor && k.Phase == "" {
			row[3] = when(failure.In.Late, "before the attach, or ") + "not known"
		}
		if k.Site.Function != nil {
			row[3] = ShortPlace(k.Site) + when(2*k.Inferred > k.Bytes, " (inferred)")
		}
		if k.Before != record.Unknown {
			row[5] = Size(k.Before)
		}
		rows = append(rows, row)
	}
	if left > 0 {
		rows = append(rows, []string{english.Plural(left, "smaller part", ""), "", "", "", Size(rest), ""})
	}
	// The step before is not known if it was in a pause.
	if last := len(columns) - 1; !slices.ContainsFunc(rows, func(row []string) bool { return row[last] != "" }) {
		columns = columns[:last]
		for i := range rows {
			rows[i] = rows[i][:last]
		}
	}
	p.table(Grid{columns, rows})
	writeSavings(p, m)
}
