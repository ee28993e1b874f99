package record

import (
	"database/sql"
	"errors"
)

// maxDigest is far beyond any that memphase writes.
const maxDigest = 16 << 20

// WriteDigest replaces the recording's digest: conclusions that spare a reader the intervals.
func (w *Writer) WriteDigest(data []byte) error {
	return fileError("write", w.path, w.commit(func(tx *transaction) {
		tx.exec("DELETE FROM digest")
		if len(data) > 0 {
			tx.exec("INSERT INTO digest VALUES (?)", data)
		}
	}))
}

// ReadDigest returns what was last given to [Writer.WriteDigest], or nil. [Append] removes it.
func ReadDigest(path string) (data []byte, err error) {
	_, err = read(path, func(r *reader) error {
		return r.view(func(db *sql.DB) error {
			data = nil
			if err := db.QueryRow("SELECT data FROM digest WHERE length(data) <= ?", maxDigest).Scan(&data); !errors.Is(err, sql.ErrNoRows) {
				return queryError(err)
			}
			return nil
		})
	})
	return data, fileError("read", path, err)
}
