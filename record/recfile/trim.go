package recfile

import (
	"fmt"

	"github.com/memphase/memphase/record/recfile/internal/durable"
)

const (
	// trimSlice is by about how much one commit may shrink the file.
	trimSlice = 8 * cutSpacing
	// keptAnomalies bounds the shared files that are remembered after they have gone, because
	// an untraced process removed them or an unlink failed.
	keptAnomalies = 256
	// recheckedProcesses is several times as many as can end between two cuts.
	recheckedProcesses = 128
)

// A trimmer keeps a file to a size, by folding its oldest rows into sums.
type trimmer struct {
	// limit is in bytes, or zero for none.
	limit int64
	// rechecked is the ending up to which recheckProcesses has come.
	rechecked int64
}

// trim drops the oldest rows until the file is within its limit, or about budget bytes have gone.
func (t *trimmer) trim(tx *durable.Tx, budget int64) {
	tx.Flush()
	limit := t.limit
	if limit <= 0 || tx.FileSize() <= limit {
		return
	}
	free := func() int64 { return tx.Number("PRAGMA freelist_count") }
	for budget > 0 && tx.FileSize()-free()*durable.PageSize > limit {
		// The rows after the last cut may be none, so the rows just before it stay too.
		from, to, spare := nthCut(tx, 0), nthCut(tx, 1), nthCut(tx, 2)
		if spare == nil {
			break
		}
		fold(tx, from, to)
		forgetSharedFiles(tx, from)
		forgetSearches(tx)
		t.recheckProcesses(tx, from)
		forgetProcesses(tx, from[endingLog], to[endingLog])
		budget -= to.size() - from.size()
	}
	// Free pages within the limit are left for the next commit to fill.
	if pages := min(free(), (tx.FileSize()-limit+durable.PageSize-1)/durable.PageSize); pages > 0 {
		tx.Exec(fmt.Sprintf("PRAGMA incremental_vacuum(%d)", pages))
	}
}

// nthCut counts from zero, and returns nil if there are too few cuts.
func nthCut(tx *durable.Tx, n int) *cut {
	c := new(cut)
	if !tx.Scan(c.destinations(), selectCuts+" LIMIT 1 OFFSET ?", n) {
		return nil
	}
	return c
}

// fold moves the start of the recording from one cut to the next.
func fold(tx *durable.Tx, from, to *cut) {
	tx.Exec(`UPDATE processes SET trimmed_ns = max(ifnull(trimmed_ns, 0), ifnull(latest, 0) + 1) FROM (
			SELECT process, max(time_ns) AS latest FROM (
				SELECT process, start_ns AS time_ns FROM intervals WHERE id <= ?
				UNION ALL SELECT process, time_ns FROM readings WHERE id <= ?
				UNION ALL SELECT process, time_ns FROM shared_files WHERE id <= ?)
			GROUP BY process)
		WHERE id = process`, to[intervalLog], to[readingLog], to[sharedFileLog])

	for l := range endingLog {
		if to[l] > from[l] && folds[l] != "" {
			tx.Exec(folds[l], to[l])
		}
	}
	for l := range endingLog {
		if to[l] > from[l] {
			tx.Exec("DELETE FROM "+logs[l].table.tableName()+" WHERE id <= ?", to[l])
		}
	}
	tx.Exec("DELETE FROM folded_changes WHERE bytes = 0 AND blocks = 0")
	tx.Exec("DELETE FROM cuts WHERE id = (SELECT min(id) FROM cuts)")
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

// forgetSharedFiles drops the files that had gone by a cut, but for the latest anomalies.
// A file that went after the cut stays for now, to outrank an older
// description that another process may have brought a moment later.
func forgetSharedFiles(tx *durable.Tx, by *cut) {
	tx.Exec(`DELETE FROM folded_shared_files WHERE gone AND id <= ? AND id NOT IN (
		SELECT id FROM folded_shared_files WHERE gone AND (failed_unlinks > 0 OR unlink ->> 'outside') ORDER BY id DESC LIMIT ?)`,
		by[sharedFileLog], keptAnomalies)
}

// forgetSearches drops the searches from before the start of the recording, but for each process's last two.
func forgetSearches(tx *durable.Tx) {
	tx.Exec(`DELETE FROM searches WHERE id IN (
		SELECT s.id FROM processes AS p CROSS JOIN searches AS s ON s.process = p.id
		WHERE trimmed_ns NOT NULL AND s.time_ns < trimmed_ns AND (SELECT count(*) FROM searches WHERE process = p.id AND id > s.id) >= 2)`)
}

// processTables have rows that go when their process does.
var processTables = []readable{
	coverageTable, noteTable, sourceTable, slowdownTable, blindspotTable, lossTable, unsettledTable, sentTable, sentFindingTable, searchTable, snapshotTable, mapTable,
	foldedUsageTable, foldedChangeTable, foldedCallTable, foldedReadingTable,
}

// forgetProcesses drops the processes whose endings come after one and up to another,
// unless they describe a shared file that is still kept, or left one behind.
func forgetProcesses(tx *durable.Tx, after, upTo int64) {
	if after == upTo {
		return
	}
	const needless = `FROM processes AS p WHERE ended > ? AND ended <= ?
		AND NOT EXISTS (SELECT 1 FROM folded_shared_files WHERE process = p.id)
		AND NOT EXISTS (SELECT 1 FROM folded_shared_files WHERE creator = p.pid AND named)`
	if tx.Number("SELECT EXISTS (SELECT 1 "+needless+")", after, upTo) != 0 {
		for _, t := range processTables {
			tx.Exec("DELETE FROM "+t.tableName()+" WHERE process IN (SELECT id "+needless+")", after, upTo)
		}
		tx.Exec("DELETE "+needless, after, upTo)
	}
	// Readers take an ended process that is not marked for one that has gone.
	tx.Exec("UPDATE processes SET trimmed_ns = ifnull(end_ns, 1) WHERE ended > ? AND ended <= ? AND trimmed_ns IS NULL", after, upTo)
}

// recheckProcesses goes round the ended processes that were kept for their files, a few at a time.
func (t *trimmer) recheckProcesses(tx *durable.Tx, start *cut) {
	last := start[endingLog]
	after := min(t.rechecked, last)
	t.rechecked = tx.Number(selectBatchEnd("processes", "ended"), after, recheckedProcesses, last)
	forgetProcesses(tx, after, t.rechecked)
	if t.rechecked == last {
		t.rechecked = 0
	}
}
