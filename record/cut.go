package record

import "database/sql"

// A log is a series of rows that grows at one end, and is trimmed at the other.
type log int

// The logs, in the order of the columns of the table cuts. Each is a table, but
// for endingLog, which is the processes that have ended.
const (
	intervalLog log = iota
	usageLog
	changeLog
	callLog
	readingLog
	sharedFileLog
	endingLog
	logCount
)

var logs = [logCount]struct {
	table, id string
	// rowSize is about how many bytes a row takes.
	rowSize int64
}{
	intervalLog:   {"intervals", "id", 32},
	usageLog:      {"usage", "id", 32},
	changeLog:     {"changes", "id", 32},
	callLog:       {"calls", "id", 32},
	readingLog:    {"readings", "id", 256},
	sharedFileLog: {"shared_files", "id", 128},
	endingLog:     {"processes", "ended", 1024},
}

// A cut is a point in the writing of a recording: the last id of each log.
// It never parts an interval from its rows, and it needs no clock.
type cut [logCount]int64

const selectCuts = "SELECT intervals, usage, changes, calls, readings, shared_files, ended FROM cuts ORDER BY id"

// size is about how many bytes had been written.
func (c *cut) size() (bytes int64) {
	for l, id := range c {
		bytes += id * logs[l].rowSize
	}
	return bytes
}

// passes reports whether c has a row that other lacks.
func (c *cut) passes(other *cut) bool {
	for l := range c {
		if c[l] > other[l] {
			return true
		}
	}
	return false
}

func (c *cut) scan(row *sql.Row) error {
	var ids []any
	for l := range c {
		ids = append(ids, &c[l])
	}
	return row.Scan(ids...)
}

// loadStart sets c to where the recording has been trimmed.
func (c *cut) loadStart(db *sql.DB) error {
	return queryError(c.scan(db.QueryRow(selectCuts + " LIMIT 1")))
}

// loadEnd sets c to the end of the recording.
func (c *cut) loadEnd(db *sql.DB) error {
	if err := c.loadStart(db); err != nil {
		return err
	}
	for l, t := range logs {
		last, err := lastID(db, t.table, t.id)
		if err != nil {
			return err
		}
		c[l] = max(c[l], last)
	}
	return nil
}

func lastID(db *sql.DB, table, column string) (id int64, err error) {
	err = db.QueryRow("SELECT ifnull(max(" + column + "), 0) FROM " + table).Scan(&id)
	return id, queryError(err)
}
