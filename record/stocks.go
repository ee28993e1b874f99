package record

import (
	"database/sql"
	"time"
)

// stockSchema came with format 3. As with searches, its ids are never used again.
const stockSchema = `
CREATE TABLE snapshots ( -- of what a process held; only the latest of each kind stay
	id       INTEGER PRIMARY KEY AUTOINCREMENT,
	process  INT NOT NULL REFERENCES processes (id),
	time_ns  INT,
	occasion TEXT NOT NULL,
	layer    TEXT NOT NULL,
	device   INT NOT NULL, -- or -1
	stack    INT,
	levels   TEXT NOT NULL, -- a JSON list, as is stocks
	stocks   TEXT NOT NULL,
	shortage TEXT NOT NULL -- a JSON object or null
);
CREATE INDEX snapshots_by_process ON snapshots (process);
`

var snapshotTable = table{"snapshots", "process, time_ns, occasion, layer, device, stack, levels, stocks, shortage", (*decoder).snapshot}

type storedLevel struct {
	Layer  Layer `json:"layer"`
	Device int   `json:"device"`
	Bytes  int64 `json:"bytes"`
}

type storedStock struct {
	storedLevel
	Stack   *int64 `json:"stack"`
	Blocks  int64  `json:"blocks"`
	Since   int64  `json:"since_ns,omitempty"`
	Born    int64  `json:"born"`
	Latest  int64  `json:"latest_ns,omitempty"`
	FreedAt *int64 `json:"freed_at,omitempty"`
}

// storedStack returns the id of a stack for JSON, or nil.
func (w *Writer) storedStack(tx *transaction, stack *Stack) *int64 {
	if id, ok := w.ids.stack(tx, stack).(int64); ok {
		return &id
	}
	return nil
}

func (d *decoder) storedStack(id *int64) *Stack {
	if id == nil {
		return nil
	}
	return d.stack(*id)
}

func storedTime(nanos int64) time.Time {
	if nanos == 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}

func (w *Writer) writeSnapshots(tx *transaction, process ProcessID, snapshots []Snapshot) {
	for _, s := range snapshots {
		levels, stocks := []storedLevel{}, []storedStock{}
		for _, l := range s.Levels {
			levels = append(levels, storedLevel{l.Pool.Layer, l.Pool.Device, l.Bytes})
		}
		for _, k := range s.Stocks {
			since, _ := nanos(k.Since).(int64)
			latest, _ := nanos(k.Latest).(int64)
			stocks = append(stocks, storedStock{
				storedLevel{k.Pool.Layer, k.Pool.Device, k.Bytes}, w.storedStack(tx, k.Stack), k.Blocks, since, k.Born, latest, w.storedStack(tx, k.FreedAt),
			})
		}
		tx.exec("INSERT INTO snapshots VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", process, nanos(s.Time), s.Occasion, s.Pool.Layer, s.Pool.Device,
			w.ids.stack(tx, s.Stack), jsonText(levels), jsonText(stocks), jsonText(s.Shortage))
		tx.exec(`DELETE FROM snapshots WHERE id IN (
			SELECT id FROM snapshots WHERE process = ? AND occasion = ? AND layer = ? AND device = ? ORDER BY id DESC LIMIT -1 OFFSET ?)`,
			process, s.Occasion, s.Pool.Layer, s.Pool.Device, s.kept())
	}
}

func (r *reader) readSnapshots() error {
	const lot = 8
	return r.readSparse(snapshotTable.name, "id", r.lastSnapshot, lot, func(db *sql.DB, where string, args ...any) ([]extract, error) {
		return loadAll(db, []table{snapshotTable}, where, args...)
	})
}

func (d *decoder) snapshot(r *rows) {
	// The process may have been trimmed away since its description was to be read.
	h := d.histories[r.int64()]
	s := Snapshot{Time: r.time(), Occasion: Occasion(r.text()), Pool: Pool{Layer(r.text()), r.int()}, Stack: d.stackOf(r)}
	for _, l := range nextJSON[[]storedLevel](r) {
		s.Levels = append(s.Levels, Level{Pool{l.Layer, l.Device}, l.Bytes})
	}
	for _, k := range nextJSON[[]storedStock](r) {
		origin := Origin{Pool{k.Layer, k.Device}, d.storedStack(k.Stack)}
		s.Stocks = append(s.Stocks, Stock{Change{origin, k.Bytes, k.Blocks}, storedTime(k.Since), k.Born, storedTime(k.Latest), d.storedStack(k.FreedAt)})
	}
	if s.Shortage = nextJSON[*Shortage](r); h != nil {
		h.Snapshots = append(h.Snapshots, s)
	}
}
