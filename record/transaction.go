package record

import (
	"database/sql"
	"fmt"
	"strings"
)

// batchRows is how many rows go into one INSERT. Most of the cost of a row is
// otherwise that of its statement.
const batchRows = 32

// A transaction runs statements until one fails, and keeps that error.
type transaction struct {
	tx      *sql.Tx
	batches []*batch
	// statements are those that have been prepared, by their text.
	statements map[string]*sql.Stmt
	// wrote is set once there may be something to commit.
	wrote bool
	err   error
}

// A batch holds rows that are yet to be inserted.
type batch struct {
	table   string
	columns int
	values  []any
	// full inserts batchRows rows.
	full string
}

func (b *batch) query() string {
	row := ",(?" + strings.Repeat(",?", b.columns-1) + ")"
	// OR FAIL spares SQLite a journal for the statement.
	return fmt.Sprintf("INSERT OR FAIL INTO %s VALUES %s", b.table, strings.Repeat(row, len(b.values)/b.columns)[1:])
}

func (t *transaction) prepare(query string) *sql.Stmt {
	if t.err == nil && t.statements[query] == nil {
		var s *sql.Stmt
		s, t.err = t.tx.Prepare(query)
		put(&t.statements, query, s)
	}
	return t.statements[query]
}

func (t *transaction) exec(query string, args ...any) {
	if s := t.prepare(query); t.err == nil {
		_, t.err = s.Exec(args...)
		t.wrote = true
	}
}

// number returns the one value that a query gives.
func (t *transaction) number(query string, args ...any) (n int64) {
	if s := t.prepare(query); t.err == nil {
		t.err = s.QueryRow(args...).Scan(&n)
	}
	return n
}

// insert adds a row, which other statements only see after a flush.
func (t *transaction) insert(table string, row ...any) {
	if t.err != nil {
		return
	}
	b := t.batch(table, len(row))
	b.values = append(b.values, row...)
	if len(b.values) < batchRows*b.columns {
		return
	}
	if b.full == "" {
		b.full = b.query()
	}
	t.exec(b.full, b.values...)
	b.values = b.values[:0]
}

func (t *transaction) batch(table string, columns int) *batch {
	for _, b := range t.batches {
		if b.table == table {
			return b
		}
	}
	b := &batch{table: table, columns: columns}
	t.batches = append(t.batches, b)
	return b
}

func (t *transaction) flush() {
	for _, b := range t.batches {
		if len(b.values) > 0 {
			t.exec(b.query(), b.values...)
			b.values = b.values[:0]
		}
	}
}

// fileSize returns the size that the file would have after a commit.
func (t *transaction) fileSize() int64 {
	return t.number("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
}
