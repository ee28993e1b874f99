package record

import (
	"database/sql"
	"errors"
	"fmt"
	"os"
	"slices"
)

// So many small rows, or processes or shared files, are read in one view: few
// enough to fit between two commits.
const (
	viewRows    = 2048
	viewEntries = 256
)

// Read returns a recording as it was after one of its commits, the latest when
// the call began or a later one, less any detail that was trimmed meanwhile. The
// file may be growing, and is left as it is.
func Read(path string) (*Recording, error) {
	rec, err := read(path, (*reader).readAll)
	return rec, fileError("read", path, err)
}

// ReadHead is [Read] with only the job and the descriptions of its processes. Its
// cost grows only with the number of processes.
func ReadHead(path string) (*Recording, error) {
	rec, err := read(path, func(r *reader) error { return r.readHead(headOnly) })
	return rec, fileError("read", path, err)
}

func read(path string, fill func(*reader) error) (*Recording, error) {
	file, err := openFile(path, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	s := &snapshot{file: file}
	defer s.close()

	// A reader that is stopped for long can find all that it was to read trimmed away.
	const attempts = 8
	for range attempts {
		r := newReader(s)
		if err = fill(r); err == nil {
			return r.recording(), nil
		}
		if !errors.Is(err, errOvertaken) {
			break
		}
	}
	return nil, err
}

// A viewer shows committed states of a file, each no older than the last.
type viewer interface {
	view(look func(*sql.DB) error) error
}

// A reader puts one state of a recording together from many views.
type reader struct {
	viewer
	*decoder
	// end is that of the state.
	end                      cut
	lastSearch, lastSnapshot int64
}

func newReader(v viewer) *reader {
	return &reader{viewer: v, decoder: newDecoder()}
}

// A depth says how much is read beside the job and its processes.
type depth int

const (
	headOnly depth = iota
	withStacks
	withUnsettled
)

func (r *reader) readAll() error {
	if err := r.readHead(withUnsettled); err != nil {
		return err
	}
	for l := range endingLog {
		if err := r.readLog(l); err != nil {
			return err
		}
	}
	if err := r.readSearches(); err != nil {
		return err
	}
	if err := r.readSnapshots(); err != nil {
		return err
	}
	return r.readFolds()
}

func (r *reader) readHead(depth depth) error {
	// One view fixes the state: all that can still change, and the length of the rest.
	var job, latest []extract
	var older int64
	lengths := make([]int64, len(stackTables))
	err := r.view(func(db *sql.DB) (err error) {
		tables, err := withTableSince(db, 4, jobTables, budgetTable)
		if err != nil {
			return err
		}
		if job, err = loadAll(db, tables, "true"); err != nil {
			return err
		}
		for i, t := range stackTables {
			if lengths[i], err = lastID(db, t.name, "rowid"); err != nil {
				return err
			}
		}
		if err := r.end.loadEnd(db); err != nil {
			return err
		}
		if r.lastSearch, err = lastSince(db, 2, &searchTable); err != nil {
			return err
		}
		if r.lastSnapshot, err = lastSince(db, 3, &snapshotTable); err != nil {
			return err
		}
		older = r.end[endingLog] - viewEntries
		latest, err = depth.loadProcesses(db, "ended IS NULL OR ended > ?", older)
		return err
	})
	if err != nil {
		return err
	}
	if err := r.decodeAll(job); err != nil {
		return err
	}
	if r.jobs != 1 {
		return damaged("it describes %d jobs", r.jobs)
	}
	for i := 0; depth >= withStacks && i < len(stackTables); i++ {
		if err := r.readTable(&stackTables[i], lengths[i], func(*sql.DB) (int64, error) { return 0, nil }); err != nil {
			return err
		}
	}
	if err := r.readSparse("processes", "ended", older, viewEntries, depth.loadProcesses); err != nil {
		return err
	}
	return r.decodeAll(latest)
}

// readSparse reads, a lot at a time, the rows of a table that are still
// there, up to some value of an indexed column. load gets the condition for each lot.
func (r *reader) readSparse(table, column string, last, lot int64, load func(db *sql.DB, where string, args ...any) ([]extract, error)) error {
	for done := int64(0); done < last; {
		var some []extract
		var upTo int64
		err := r.view(func(db *sql.DB) (err error) {
			if err := db.QueryRow(selectLotEnd(table, column), done, lot, last).Scan(&upTo); err != nil {
				return queryError(err)
			}
			some, err = load(db, column+" > ? AND "+column+" <= ?", done, upTo)
			return err
		})
		if err != nil {
			return err
		}
		if upTo <= done {
			return damaged("table %s is out of order", table)
		}
		if err := r.decodeAll(some); err != nil {
			return err
		}
		done = upTo
	}
	return nil
}

// selectLotEnd finds the value that ends ?2 rows after the value ?1, or ?3 if that is less.
func selectLotEnd(table, column string) string {
	return fmt.Sprintf("SELECT min(?3, ifnull((SELECT %[2]s FROM %[1]s WHERE %[2]s > ?1 ORDER BY %[2]s LIMIT 1 OFFSET ?2 - 1), ?3))", table, column)
}

func (d depth) loadProcesses(db *sql.DB, where string, args ...any) ([]extract, error) {
	// Without the hint, SQLite would rather scan all in the order that is wanted.
	chosen := " FROM processes INDEXED BY processes_by_ending WHERE " + where
	processes, err := processTable.load(db, "rowid IN (SELECT rowid"+chosen+")", args...)
	if err != nil {
		return nil, err
	}
	tables, err := withTableSince(db, 4, descriptionTables, sourceTable)
	if err != nil {
		return nil, err
	}
	if d == withUnsettled {
		tables = append(slices.Clip(tables), unsettledTable)
	}
	parts, err := loadAll(db, tables, "process IN (SELECT id"+chosen+")", args...)
	return append([]extract{processes}, parts...), err
}

// readLog passes over the rows that are trimmed before it gets to them.
func (r *reader) readLog(l log) error {
	return r.readTable(&logTables[l], r.end[l], func(db *sql.DB) (int64, error) {
		var start cut
		err := start.loadStart(db)
		return start[l], err
	})
}

// readTable reads a table up to some id. trimmed returns the id after which it begins.
func (r *reader) readTable(t *table, last int64, trimmed func(*sql.DB) (int64, error)) error {
	for done := int64(0); done < last; {
		var e extract
		var from, to int64
		err := r.view(func(db *sql.DB) (err error) {
			if from, err = trimmed(db); err != nil {
				return err
			}
			from = min(max(from, done), last)
			to = from + min(viewRows, last-from)
			e, err = t.load(db, "rowid > ? AND rowid <= ?", from, to)
			return err
		})
		if err != nil {
			return err
		}
		if len(e.values) != int(to-from)*t.width() {
			return damaged("table %s lacks rows", t.name)
		}
		if err := r.decode(t, &e.rows); err != nil {
			return err
		}
		done = to
	}
	return nil
}

func (r *reader) decodeAll(extracts []extract) error {
	for _, e := range extracts {
		if err := r.decode(e.table, &e.rows); err != nil {
			return err
		}
	}
	return nil
}
