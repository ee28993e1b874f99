package record

import (
	"database/sql"
	"strings"
)

// A table says how to read one table of the schema.
type table struct {
	name, columns string
	// decode consumes one row.
	decode func(*decoder, *rows)
}

const (
	readingColumns    = "id, process, time_ns, scope, subject, device, total, lines, figures, note"
	sharedFileColumns = "id, process, file, time_ns, inode, name, size, creator, stack, mappers, holders, named, gone, unlink, failed_unlink, failed_unlinks"
)

// Tables come after those that they refer to.
var (
	jobTables = []table{
		{"job", "id, name, host, version, start_ns, end_ns, step_rule", (*decoder).job},
		{"phase_rules", "rule", (*decoder).phaseRule},
		{"rule_files", "name, text", (*decoder).ruleFile},
	}
	stackTables = []table{
		{"functions", "kind, file, name, module, unqualified, wrapper, resumable", (*decoder).function},
		{"loops", "function, first, last, line", (*decoder).loop},
		{"frames", "caller, function, line, position", (*decoder).frame},
		{"pools", "layer, device", (*decoder).pool},
	}
	processTable = table{
		"processes",
		"rowid, ended, id, parent, pid, name, rank, python, late, start_ns, end_ns, ending, status, identity, trimmed_ns",
		(*decoder).process,
	}
	descriptionTables = []table{
		{"coverage", "process, layer, degree", (*decoder).coverage},
		{"notes", "process, note", (*decoder).note},
		{"losses", "process, loss, count", (*decoder).loss},
		{"sent", "endpoint, process, through_ns", (*decoder).sent},
		{"sent_findings", "endpoint, process, finding", (*decoder).sentFinding},
	}
	unsettledTable = table{"unsettled", "process, pool, stack, bytes, blocks", (*decoder).unsettled}
	logTables      = []table{
		intervalLog:   {"intervals", "id, process, start_ns, thread, stack, cause, number", (*decoder).interval},
		usageLog:      {"usage", "interval, pool, allocated, freed, peak, live", (*decoder).usage},
		changeLog:     {"changes", "interval, pool, stack, bytes, blocks", (*decoder).change},
		callLog:       {"calls", "interval, function, count, failed, time_ns", (*decoder).call},
		readingLog:    {"readings", readingColumns, (*decoder).reading},
		sharedFileLog: {"shared_files", sharedFileColumns, (*decoder).sharedFile},
	}
	foldedStateTables = map[log]table{
		readingLog:    {"folded_readings", readingColumns, (*decoder).reading},
		sharedFileLog: {"folded_shared_files", sharedFileColumns, (*decoder).sharedFile},
	}
	foldedSumTables = []table{
		{"folded_usage", "process, pool, allocated, freed, peak, live", (*decoder).foldedUsage},
		{"folded_changes", "process, pool, stack, bytes, blocks", (*decoder).foldedChange},
		{"folded_calls", "process, function, count, failed, time_ns", (*decoder).foldedCall},
	}
)

func (t *table) width() int { return strings.Count(t.columns, ",") + 1 }

// An extract is some rows of a table, which are yet to be decoded.
type extract struct {
	table *table
	rows
}

func (t *table) load(db *sql.DB, where string, args ...any) (extract, error) {
	e := extract{table: t}
	err := e.load(db, t.width(), "SELECT "+t.columns+" FROM "+t.name+" WHERE "+where+" ORDER BY rowid", args...)
	return e, err
}

func loadAll(db *sql.DB, tables []table, where string, args ...any) ([]extract, error) {
	all := make([]extract, len(tables))
	for i := range tables {
		var err error
		if all[i], err = tables[i].load(db, where, args...); err != nil {
			return nil, err
		}
	}
	return all, nil
}
