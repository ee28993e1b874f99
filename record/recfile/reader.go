package recfile

import (
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile/internal/durable"
)

// These many rows are loaded at a time: few enough to fit between two commits.
const (
	// smallBatch is for searches and snapshots, each of which can be as large as a thousand other rows.
	smallBatch = 8
	// mediumBatch is for processes and folded shared files.
	mediumBatch = 256
	// largeBatch is for the logs and the interned tables.
	largeBatch = 2048
)

// Read returns a recording as it was after one of its commits, the latest when
// the call began or a later one, less any detail that was trimmed meanwhile. The
// file may be growing, and is left as it is.
func Read(path string) (*record.Recording, error) {
	rec, err := read(path, (*reader).readAll)
	return rec, fileError("read", path, err)
}

// ReadHead is [Read] with only the job and the descriptions of its processes. Its
// cost grows only with the number of processes.
func ReadHead(path string) (*record.Recording, error) {
	rec, err := read(path, func(r *reader) error { return r.readHead(headOnly) })
	return rec, fileError("read", path, err)
}

func read(path string, fill func(*reader) error) (*record.Recording, error) {
	file, err := durable.Open(path, format)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	// A reader that is stopped for long can find all that it was to read trimmed away.
	const attempts = 8
	for range attempts {
		r := newReader(file)
		err = fill(r)
		if err == nil {
			return r.recording(), nil
		}
		if !errors.Is(err, errOvertaken) {
			break
		}
	}
	return nil, err
}

// A database calls look on a committed state of a file, which is no older than at the last call.
type database interface {
	View(look func(*sql.DB) error) error
}

// A reader puts one state of a recording together from many short reads, between which the writer may commit.
type reader struct {
	db database
	*decoder
	// These are the last ids in that state.
	end                               cut
	lastSearch, lastSnapshot, lastMap int64
}

func newReader(db database) *reader {
	return &reader{db: db, decoder: newDecoder()}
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
	if err := r.readSparseTable(searchTable, r.lastSearch, smallBatch); err != nil {
		return err
	}
	if err := r.readSparseTable(snapshotTable, r.lastSnapshot, smallBatch); err != nil {
		return err
	}
	if err := r.readSparseTable(mapTable, r.lastMap, 1); err != nil {
		return err
	}
	return r.readFolds()
}

func (r *reader) readHead(depth depth) error {
	// One read fixes the state: all that can still change, and the length of the rest.
	var job, latest []extract
	var older int64
	lengths := make([]int64, len(internedTables))
	err := r.db.View(func(db *sql.DB) (err error) {
		if job, err = loadAll(db, jobTables, "true"); err != nil {
			return err
		}
		for i, t := range internedTables {
			if lengths[i], err = t.lastID(db); err != nil {
				return err
			}
		}
		if err := r.end.loadEnd(db); err != nil {
			return err
		}
		if r.lastSearch, err = searchTable.lastID(db); err != nil {
			return err
		}
		if r.lastSnapshot, err = snapshotTable.lastID(db); err != nil {
			return err
		}
		if r.lastMap, err = mapTable.lastID(db); err != nil {
			return err
		}
		older = r.end[endingLog] - mediumBatch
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
		return durable.Damaged("it describes %d jobs", r.jobs)
	}
	for i := 0; depth >= withStacks && i < len(internedTables); i++ {
		if err := r.readTable(internedTables[i], lengths[i], func(*sql.DB) (int64, error) { return 0, nil }); err != nil {
			return err
		}
	}
	if err := r.readSparse("processes", "ended", older, mediumBatch, depth.loadProcesses); err != nil {
		return err
	}
	return r.decodeAll(latest)
}

// readSparse reads, a batch at a time, the rows of a table that are still
// there, up to some value of an indexed column. load gets the condition for each batch.
func (r *reader) readSparse(table, column string, last, batch int64, load func(db *sql.DB, where string, args ...any) ([]extract, error)) error {
	for done := int64(0); done < last; {
		var some []extract
		var upTo int64
		err := r.db.View(func(db *sql.DB) (err error) {
			if err := db.QueryRow(selectBatchEnd(table, column), done, batch, last).Scan(&upTo); err != nil {
				return durable.QueryError(err)
			}
			some, err = load(db, column+" > ? AND "+column+" <= ?", done, upTo)
			return err
		})
		if err != nil {
			return err
		}
		if upTo <= done {
			return durable.Damaged("table %s is out of order", table)
		}
		if err := r.decodeAll(some); err != nil {
			return err
		}
		done = upTo
	}
	return nil
}

// readSparseTable is readSparse for one table, by id.
func (r *reader) readSparseTable(t readable, last, batch int64) error {
	return r.readSparse(t.tableName(), "id", last, batch, func(db *sql.DB, where string, args ...any) ([]extract, error) {
		return loadAll(db, []readable{t}, where, args...)
	})
}

// selectBatchEnd finds the value that ends ?2 rows after the value ?1, or ?3 if that is less.
func selectBatchEnd(table, column string) string {
	return fmt.Sprintf("SELECT min(?3, ifnull((SELECT %[2]s FROM %[1]s WHERE %[2]s > ?1 ORDER BY %[2]s LIMIT 1 OFFSET ?2 - 1), ?3))", table, column)
}

func (d depth) loadProcesses(db *sql.DB, where string, args ...any) ([]extract, error) {
	// Without the hint, SQLite would rather scan all in the order that is wanted.
	chosen := " FROM processes INDEXED BY processes_by_ending WHERE " + where
	processes, err := processTable.load(db, "rowid IN (SELECT rowid"+chosen+")", args...)
	if err != nil {
		return nil, err
	}
	tables := descriptionTables
	if d == withUnsettled {
		tables = append(slices.Clip(tables), unsettledTable)
	}
	parts, err := loadAll(db, tables, "process IN (SELECT id"+chosen+")", args...)
	return append([]extract{processes}, parts...), err
}

// readLog passes over the rows that are trimmed before it gets to them.
func (r *reader) readLog(l log) error {
	return r.readTable(logs[l].table, r.end[l], func(db *sql.DB) (int64, error) {
		var start cut
		err := start.loadStart(db)
		return start[l], err
	})
}

// readTable reads a table up to some id. trimmed returns the id after which it begins.
func (r *reader) readTable(t readable, last int64, trimmed func(*sql.DB) (int64, error)) error {
	for done := int64(0); done < last; {
		var e extract
		var from, to int64
		err := r.db.View(func(db *sql.DB) (err error) {
			if from, err = trimmed(db); err != nil {
				return err
			}
			from = min(max(from, done), last)
			to = from + min(largeBatch, last-from)
			e, err = t.load(db, "rowid > ? AND rowid <= ?", from, to)
			return err
		})
		if err != nil {
			return err
		}
		if e.rows != int(to-from) {
			return durable.Damaged("table %s lacks rows", t.tableName())
		}
		if err := e.decode(r.decoder); err != nil {
			return err
		}
		done = to
	}
	return nil
}
