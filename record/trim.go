package record

import (
	"database/sql"
	"errors"
	"fmt"
)

const (
	// cutSpacing is about how many bytes lie between two cuts.
	cutSpacing = 32 << 10
	// trimSlice is by about how much one commit may shrink the file.
	trimSlice = 8 * cutSpacing
	// keptMishaps bounds the shared files that are remembered after they have gone.
	keptMishaps = 256
	// recheckedProcesses is several times as many as can end between two cuts.
	recheckedProcesses = 128
)

// Limit makes the recording keep to a size from now on, or to none if that is
// zero. Its oldest detail is folded into sums: see [Process.TrimmedBefore].
//
// [Writer.Write] does the work, even when it is given nothing, and shrinks a file
// that is too large by a few hundred KiB a call. Stacks, sums and the latest
// rows are kept whatever the limit.
func (w *Writer) Limit(bytes int64) {
	w.limit = bytes
}

// Size returns the size of the file, or zero once it is closed.
func (w *Writer) Size() int64 {
	info, err := w.store.file.Stat()
	if err != nil {
		return 0
	}
	return info.Size()
}

// offerCut notes that the file can be trimmed up to here, unless the last such point is near.
func (w *Writer) offerCut(tx *transaction) {
	if w.end.size()-w.lastCut.size() < cutSpacing {
		return
	}
	row := []any{nil}
	for _, id := range w.end {
		row = append(row, id)
	}
	tx.insert("cuts", row...)
	w.lastCut = w.end
}

// trim drops the oldest rows until the file is within its limit, or about budget bytes have gone.
func (w *Writer) trim(tx *transaction, budget int64) {
	tx.flush()
	limit := w.limit
	if limit <= 0 || tx.fileSize() <= limit {
		return
	}
	free := func() int64 { return tx.number("PRAGMA freelist_count") }
	for budget > 0 && tx.fileSize()-free()*pageSize > limit {
		// The rows after the last cut may be none, so those before it stay too.
		from, to, spare := nthCut(tx, 0), nthCut(tx, 1), nthCut(tx, 2)
		if spare == nil {
			break
		}
		fold(tx, from, to)
		forgetSharedFiles(tx, from)
		forgetSearches(tx)
		w.recheckProcesses(tx, from)
		forgetProcesses(tx, from[endingLog], to[endingLog])
		budget -= to.size() - from.size()
	}
	// Free pages within the limit are left for the next commit to fill.
	if pages := min(free(), (tx.fileSize()-limit+pageSize-1)/pageSize); pages > 0 {
		tx.exec(fmt.Sprintf("PRAGMA incremental_vacuum(%d)", pages))
	}
}

// nthCut returns nil if there are not so many.
func nthCut(tx *transaction, n int) *cut {
	s := tx.prepare(selectCuts + " LIMIT 1 OFFSET ?")
	if tx.err != nil {
		return nil
	}
	c := new(cut)
	err := c.scan(s.QueryRow(n))
	if err == nil {
		return c
	}
	if !errors.Is(err, sql.ErrNoRows) {
		tx.err = err
	}
	return nil
}

// fold moves the start of the recording from one cut to the next.
func fold(tx *transaction, from, to *cut) {
	tx.exec(`UPDATE processes SET trimmed_ns = max(ifnull(trimmed_ns, 0), ifnull(latest, 0) + 1) FROM (
			SELECT process, max(time_ns) AS latest FROM (
				SELECT process, start_ns AS time_ns FROM intervals WHERE id <= ?
				UNION ALL SELECT process, time_ns FROM readings WHERE id <= ?
				UNION ALL SELECT process, time_ns FROM shared_files WHERE id <= ?)
			GROUP BY process)
		WHERE id = process`, to[intervalLog], to[readingLog], to[sharedFileLog])

	for l := range endingLog {
		if to[l] > from[l] && folds[l] != "" {
			tx.exec(folds[l], to[l])
		}
	}
	for l := range endingLog {
		if to[l] > from[l] {
			tx.exec("DELETE FROM "+logs[l].table+" WHERE id <= ?", to[l])
		}
	}
	tx.exec("DELETE FROM folded_changes WHERE bytes = 0 AND blocks = 0")
	tx.exec("DELETE FROM cuts WHERE id = (SELECT min(id) FROM cuts)")
}

// folds add the rows of a log, up to some id, to its folded table. Of readings,
// the latest stays, since some are only recorded when they change.
var folds = [logCount]string{
	usageLog: `INSERT OR FAIL INTO folded_usage
		SELECT process, pool, allocated, freed, peak, live FROM usage CROSS JOIN intervals ON intervals.id = interval
		WHERE usage.id <= ? ORDER BY usage.id
		ON CONFLICT DO UPDATE SET allocated = allocated + excluded.allocated, freed = freed + excluded.freed,
			peak = max(peak, excluded.peak), live = excluded.live`,
	changeLog: `INSERT OR FAIL INTO folded_changes
		SELECT process, pool, changes.stack, bytes, blocks FROM changes CROSS JOIN intervals ON intervals.id = interval
		WHERE changes.id <= ?
		ON CONFLICT DO UPDATE SET bytes = bytes + excluded.bytes, blocks = blocks + excluded.blocks`,
	callLog: `INSERT OR FAIL INTO folded_calls
		SELECT process, function, count, failed, time_ns FROM calls CROSS JOIN intervals ON intervals.id = interval
		WHERE calls.id <= ?
		ON CONFLICT DO UPDATE SET count = count + excluded.count, failed = failed + excluded.failed, time_ns = time_ns + excluded.time_ns`,
	readingLog: `REPLACE INTO folded_readings SELECT * FROM readings WHERE id <= ? ORDER BY id`,
	sharedFileLog: `REPLACE INTO folded_shared_files SELECT * FROM shared_files AS f
		WHERE id <= ? AND NOT EXISTS (SELECT 1 FROM folded_shared_files WHERE file = f.file AND inode = f.inode AND time_ns > f.time_ns)
		ORDER BY time_ns, id`,
}

// forgetSharedFiles drops those that had gone by a cut, but for the latest that
// had a mishap. Those that went since stay for now, to outrank an older
// description that another process may have brought a moment later.
func forgetSharedFiles(tx *transaction, by *cut) {
	tx.exec(`DELETE FROM folded_shared_files WHERE gone AND id <= ? AND id NOT IN (
		SELECT id FROM folded_shared_files WHERE gone AND (failed_unlinks > 0 OR unlink ->> 'outside') ORDER BY id DESC LIMIT ?)`,
		by[sharedFileLog], keptMishaps)
}

// forgetProcesses drops those whose endings come after one and up to another,
// unless they describe a shared file that is still kept, or left one behind.
func forgetProcesses(tx *transaction, after, upTo int64) {
	if after == upTo {
		return
	}
	const needless = `FROM processes AS p WHERE ended > ? AND ended <= ?
		AND NOT EXISTS (SELECT 1 FROM folded_shared_files WHERE process = p.id)
		AND NOT EXISTS (SELECT 1 FROM folded_shared_files WHERE creator = p.pid AND named)`
	if tx.number("SELECT EXISTS (SELECT 1 "+needless+")", after, upTo) != 0 {
		for _, table := range []string{
			"coverage", "notes", "sources", "losses", "unsettled", "sent", "sent_findings", "searches", "snapshots",
			"folded_usage", "folded_changes", "folded_calls", "folded_readings",
		} {
			tx.exec("DELETE FROM "+table+" WHERE process IN (SELECT id "+needless+")", after, upTo)
		}
		tx.exec("DELETE "+needless, after, upTo)
	}
	// Readers take an ended process that is not marked for one that has gone.
	tx.exec("UPDATE processes SET trimmed_ns = ifnull(end_ns, 1) WHERE ended > ? AND ended <= ? AND trimmed_ns IS NULL", after, upTo)
}

// recheckProcesses goes round those that were kept for their files, a few at a time.
func (w *Writer) recheckProcesses(tx *transaction, start *cut) {
	last := start[endingLog]
	after := min(w.rechecked, last)
	w.rechecked = tx.number(selectLotEnd("processes", "ended"), after, recheckedProcesses, last)
	forgetProcesses(tx, after, w.rechecked)
	if w.rechecked == last {
		w.rechecked = 0
	}
}
