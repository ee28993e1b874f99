package record

import "fmt"

// migrations bring a file from the format at their index to the next. Readers
// need none: they leave out what a format lacks.
var migrations = [formatVersion]string{0: schema, 1: searchSchema}

// migrate brings a file to the present format, from which an empty one is at zero.
func migrate(tx *transaction) {
	for version := tx.number("PRAGMA user_version"); version < formatVersion && tx.err == nil; version++ {
		tx.exec(migrations[version])
		tx.exec(fmt.Sprintf("PRAGMA user_version = %d", version+1))
	}
}
