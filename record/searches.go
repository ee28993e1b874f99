package record

import (
	"database/sql"
	"time"
)

// KeptSearches is how many of a process's latest searches a recording has.
const KeptSearches = 16

// searchSchema came with format 2. Its ids are never used again, so that a reader
// can tell which rows belong to its snapshot.
const searchSchema = `
CREATE TABLE searches ( -- for what holds the memory; only the latest of each process stay
	id       INTEGER PRIMARY KEY AUTOINCREMENT,
	process  INT NOT NULL REFERENCES processes (id),
	time_ns  INT,
	took_ns  INT NOT NULL,
	thorough INT NOT NULL,
	objects  INT NOT NULL,
	failure  TEXT NOT NULL,
	note     TEXT NOT NULL,
	holdings TEXT NOT NULL, -- a JSON list, as is hoards
	hoards   TEXT NOT NULL
);
CREATE INDEX searches_by_process ON searches (process);
`

var searchTable = table{"searches", "process, time_ns, took_ns, thorough, objects, failure, note, holdings, hoards", (*decoder).search}

type storedHolding struct {
	Holder
	Layer   Layer         `json:"layer"`
	Device  int           `json:"device"`
	Role    Role          `json:"role"`
	Bytes   int64         `json:"bytes"`
	Blocks  int64         `json:"blocks"`
	Renewed bool          `json:"renewed,omitempty"`
	Shares  []storedShare `json:"shares"`
}

type storedShare struct {
	Stack  *int64 `json:"stack"`
	Bytes  int64  `json:"bytes"`
	Blocks int64  `json:"blocks"`
	First  int64  `json:"first_ns,omitempty"`
	Last   int64  `json:"last_ns,omitempty"`
}

func (w *Writer) writeSearches(tx *transaction, process ProcessID, searches []Search) {
	for _, s := range searches {
		holdings := []storedHolding{}
		for _, h := range s.Holdings {
			stored := storedHolding{h.Holder, h.Pool.Layer, h.Pool.Device, h.Role, h.Bytes, h.Blocks, h.Renewed, nil}
			for _, share := range h.Shares {
				row := storedShare{Stack: w.storedStack(tx, share.Stack), Bytes: share.Bytes, Blocks: share.Blocks}
				row.First, _ = nanos(share.First).(int64)
				row.Last, _ = nanos(share.Last).(int64)
				stored.Shares = append(stored.Shares, row)
			}
			holdings = append(holdings, stored)
		}
		tx.exec("INSERT INTO searches VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
			process, nanos(s.Time), int64(s.Took), s.Thorough, s.Objects, s.Failure, s.Note, jsonText(holdings), jsonText(append([]Hoard{}, s.Hoards...)))
		tx.exec("DELETE FROM searches WHERE id IN (SELECT id FROM searches WHERE process = ? ORDER BY id DESC LIMIT -1 OFFSET ?)", process, KeptSearches)
	}
}

// forgetSearches drops those from before the cut, but for each process's last two.
func forgetSearches(tx *transaction) {
	tx.exec(`DELETE FROM searches WHERE id IN (
		SELECT s.id FROM processes AS p CROSS JOIN searches AS s ON s.process = p.id
		WHERE trimmed_ns NOT NULL AND s.time_ns < trimmed_ns AND (SELECT count(*) FROM searches WHERE process = p.id AND id > s.id) >= 2)`)
}

func (r *reader) readSearches() error {
	// A search can be as large as a thousand other rows.
	const lot = 8
	return r.readSparse(searchTable.name, "id", r.lastSearch, lot, func(db *sql.DB, where string, args ...any) ([]extract, error) {
		return loadAll(db, []table{searchTable}, where, args...)
	})
}

func (d *decoder) search(r *rows) {
	// The process may have been trimmed away since its description was to be read.
	h := d.histories[r.int64()]
	s := Search{Time: r.time(), Took: time.Duration(r.int64()), Thorough: r.bool(), Objects: r.int64(), Failure: r.text(), Note: r.text()}
	for _, stored := range nextJSON[[]storedHolding](r) {
		holding := Holding{stored.Holder, Pool{stored.Layer, stored.Device}, stored.Role, stored.Bytes, stored.Blocks, stored.Renewed, nil}
		for _, row := range stored.Shares {
			share := Share{Stack: d.storedStack(row.Stack), Bytes: row.Bytes, Blocks: row.Blocks}
			if row.First != 0 {
				share.First, share.Last = time.Unix(0, row.First), time.Unix(0, row.Last)
			}
			holding.Shares = append(holding.Shares, share)
		}
		s.Holdings = append(s.Holdings, holding)
	}
	if s.Hoards = nextJSON[[]Hoard](r); len(s.Hoards) == 0 {
		s.Hoards = nil
	}
	if h != nil {
		h.Searches = append(h.Searches, s)
	}
}
