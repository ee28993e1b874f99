package record

import (
	"database/sql"
	"fmt"
	"slices"
)

// migrations bring a file from the format at their index to the next. Readers
// need none: they leave out what a format lacks.
var migrations = [formatVersion]string{0: schema, 1: searchSchema, 2: stockSchema, 3: sourceSchema}

// migrate brings a file to the present format, from which an empty one is at zero.
func migrate(tx *transaction) {
	for version := tx.number("PRAGMA user_version"); version < formatVersion && tx.err == nil; version++ {
		tx.exec(migrations[version])
		tx.exec(fmt.Sprintf("PRAGMA user_version = %d", version+1))
	}
}

// hasFormat reports whether a file is of some format, or a later one.
func hasFormat(db *sql.DB, format int) (bool, error) {
	var version int
	err := db.QueryRow("PRAGMA user_version").Scan(&version)
	return version >= format, queryError(err)
}

// lastSince returns the last id of a table that came with some format, or zero for an older file.
func lastSince(db *sql.DB, format int, t *table) (int64, error) {
	if has, err := hasFormat(db, format); !has {
		return 0, err
	}
	return lastID(db, t.name, "id")
}

// withTableSince adds to some tables one that came with some format, unless the file is older.
func withTableSince(db *sql.DB, format int, tables []table, t table) ([]table, error) {
	if has, err := hasFormat(db, format); !has {
		return tables, err
	}
	return append(slices.Clip(tables), t), nil
}
