package record

import (
	"database/sql"
	"os"
	"strings"
)

// viewRows is how many rows of a growing table are read in one view: few enough
// to fit between two commits.
const viewRows = 2048

// A table says how to read one table of the schema.
type table struct {
	name, columns string
	grows         bool
	// decode consumes one row.
	decode func(*decoder, *rows)
}

// tables come after those that they refer to.
var tables = []table{
	{"job", "id, name, host, version, start_ns, end_ns, step_rule", false, (*decoder).job},
	{"phase_rules", "rule", false, (*decoder).phaseRule},
	{"rule_files", "name, text", false, (*decoder).ruleFile},
	{"processes", "id, parent, pid, name, rank, python, late, start_ns, end_ns, ending, status, identity", false, (*decoder).process},
	{"coverage", "process, layer, degree", false, (*decoder).coverage},
	{"notes", "process, note", false, (*decoder).note},
	{"losses", "process, loss, count", false, (*decoder).loss},
	{"sent", "endpoint, process, through_ns", false, (*decoder).sent},
	{"sent_findings", "endpoint, process, finding", false, (*decoder).sentFinding},
	{"functions", "kind, file, name, module, unqualified, wrapper, resumable", true, (*decoder).function},
	{"loops", "function, first, last, line", true, (*decoder).loop},
	{"frames", "caller, function, line, position", true, (*decoder).frame},
	{"pools", "layer, device", true, (*decoder).pool},
	{"intervals", "process, start_ns, thread, stack, cause, number", true, (*decoder).interval},
	{"usage", "interval, pool, allocated, freed, peak, live", true, (*decoder).usage},
	{"changes", "interval, pool, stack, bytes, blocks", true, (*decoder).change},
	{"calls", "interval, function, count, failed, time_ns", true, (*decoder).call},
	{"readings", "process, time_ns, scope, subject, device, total, lines, figures, note", true, (*decoder).reading},
	{
		"shared_files",
		"process, file, time_ns, inode, name, size, creator, stack, mappers, holders, named, gone, unlink, failed_unlink, failed_unlinks",
		true, (*decoder).sharedFile,
	},
	{"unsettled", "process, pool, stack, bytes, blocks", false, (*decoder).unsettled},
}

func (t *table) width() int { return strings.Count(t.columns, ",") + 1 }

func (t *table) load(db *sql.DB, r *rows, first, last int64) error {
	query := "SELECT " + t.columns + " FROM " + t.name + " WHERE rowid BETWEEN ? AND ? ORDER BY rowid"
	return r.load(db, t.width(), query, first, last)
}

// Read returns a recording as it was after one of its commits, the latest when
// the call began or a later one. The file may be growing, and is left as it is.
func Read(path string) (*Recording, error) {
	rec, err := read(path)
	return rec, fileError("read", path, err)
}

func read(path string) (*Recording, error) {
	file, err := openFile(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	s := &snapshot{file: file}
	defer s.close()

	// One view fixes the state: all of the small tables, and the length of the others.
	content, lengths := make([]rows, len(tables)), make([]int64, len(tables))
	err = s.view(func(db *sql.DB) error {
		for i, t := range tables {
			if err := db.QueryRow("SELECT ifnull(max(rowid), 0) FROM " + t.name).Scan(&lengths[i]); err != nil {
				return queryError(err)
			}
			if !t.grows {
				if err := t.load(db, &content[i], 0, lengths[i]); err != nil {
					return err
				}
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	d := newDecoder()
	for i, t := range tables {
		if t.grows {
			err = readGrowing(s, d, &t, lengths[i])
		} else {
			err = d.decode(&t, &content[i])
		}
		if err != nil {
			return nil, err
		}
	}
	if d.jobs != 1 {
		return nil, damaged("it describes %d jobs", d.jobs)
	}
	return &d.rec, nil
}

func readGrowing(s *snapshot, d *decoder, t *table, length int64) error {
	for done := int64(0); done < length; done += viewRows {
		var r rows
		n := min(viewRows, length-done)
		if err := s.view(func(db *sql.DB) error { return t.load(db, &r, done+1, done+n) }); err != nil {
			return err
		}
		if len(r.values) != int(n)*t.width() {
			return damaged("table %s lacks rows", t.name)
		}
		if err := d.decode(t, &r); err != nil {
			return err
		}
	}
	return nil
}
