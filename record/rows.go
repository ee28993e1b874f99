package record

import (
	"context"
	"database/sql"
	"encoding/json"
	"strconv"
	"time"
)

// rows are the result of a query, which is decoded value by value. A value of
// the wrong type reads as zero, and sets bad.
type rows struct {
	values []any
	bad    bool
}

// A forged file can link its pages so that a table has no end.
const maxQueryBytes, maxQueryTime = 1 << 30, 2 * time.Minute

// load replaces r with the result of a query that gives so many columns.
func (r *rows) load(db *sql.DB, columns int, query string, args ...any) error {
	ctx, cancel := context.WithTimeout(context.Background(), maxQueryTime)
	defer cancel()
	result, err := db.QueryContext(ctx, query, args...)
	if err != nil {
		return queryError(err)
	}
	defer result.Close()

	row, dest := make([]any, columns), make([]any, columns)
	for i := range row {
		dest[i] = &row[i]
	}
	*r = rows{}
	for size := 0; result.Next(); {
		if err := result.Scan(dest...); err != nil {
			return queryError(err)
		}
		if size += sizeOf(row); size > maxQueryBytes {
			return damaged("a table has no end")
		}
		r.values = append(r.values, row...)
	}
	return queryError(result.Err())
}

// sizeOf returns about how much memory some values take.
func sizeOf(values []any) (size int) {
	const each = 32
	for _, value := range values {
		switch value := value.(type) {
		case string:
			size += len(value)
		case []byte:
			size += len(value)
		}
	}
	return size + each*len(values)
}

func queryError(err error) error {
	if err == nil {
		return nil
	}
	// SQLite's words may quote the file, which may hold anything.
	return damaged("%.200s", strconv.Quote(err.Error()))
}

// null consumes the next value if it is NULL.
func (r *rows) null() bool {
	if r.values[0] != nil {
		return false
	}
	r.values = r.values[1:]
	return true
}

func next[T any](r *rows) T {
	v, ok := r.values[0].(T)
	r.values, r.bad = r.values[1:], r.bad || !ok
	return v
}

func nextJSON[T any](r *rows) (v T) {
	if json.Unmarshal([]byte(r.text()), &v) != nil {
		r.bad = true
	}
	return v
}

func (r *rows) int64() int64 { return next[int64](r) }
func (r *rows) int() int     { return int(r.int64()) }
func (r *rows) bool() bool   { return r.int64() != 0 }
func (r *rows) text() string { return next[string](r) }

func (r *rows) time() time.Time {
	if r.null() {
		return time.Time{}
	}
	return time.Unix(0, r.int64())
}
