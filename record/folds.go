package record

import (
	"database/sql"
	"errors"
	"maps"
	"slices"
)

// readFolds comes last. Whatever was trimmed while the logs were read is in the
// folds by now, and takes the place of those of its rows that were read in time.
func (r *reader) readFolds() error {
	var trimmed rows
	start, err := r.viewStart(func(db *sql.DB) error {
		return trimmed.load(db, 1, "SELECT id FROM processes WHERE trimmed_ns NOT NULL")
	})
	if err != nil || start == (cut{}) {
		return err
	}
	if err := r.readStates(&start); err != nil {
		return err
	}

	kept := make(map[int64]bool)
	for len(trimmed.values) > 0 {
		id := trimmed.int64()
		if h := r.histories[id]; h != nil {
			if kept[id], err = r.readSums(h); err != nil {
				return err
			}
			if !kept[id] {
				delete(r.histories, id)
			}
		}
	}
	maps.DeleteFunc(r.histories, func(id int64, h *draft) bool { return h.ended != 0 && h.ended <= start[endingLog] && !kept[id] })
	r.rec.Sent = slices.DeleteFunc(r.rec.Sent, func(s Sent) bool { return r.histories[int64(s.Process)] == nil })
	return nil
}

// viewStart is view that also returns where the recording began in it.
func (r *reader) viewStart(look func(*sql.DB) error) (start cut, err error) {
	err = r.view(func(db *sql.DB) error {
		if err := start.loadStart(db); err != nil {
			return err
		}
		if start.passes(&r.end) {
			return errOvertaken
		}
		return look(db)
	})
	return start, err
}

// readStates puts folded readings and shared files in the place of those up to a
// cut. One that is replaced meanwhile is so by a later row, which has been read.
func (r *reader) readStates(start *cut) error {
	later := make(map[*draft]History)
	for _, h := range r.histories {
		later[h] = History{
			Readings:    after(start[readingLog], h.readingIDs, h.Readings),
			SharedFiles: after(start[sharedFileLog], h.fileIDs, h.SharedFiles),
		}
		h.Readings, h.SharedFiles = nil, nil
	}
	for l, t := range foldedStateTables {
		err := r.readSparse(t.name, "id", start[l], viewEntries, func(db *sql.DB, where string, args ...any) ([]extract, error) {
			return loadAll(db, []table{t}, where, args...)
		})
		if err != nil {
			return err
		}
	}
	for h, rest := range later {
		h.Readings, h.SharedFiles = append(h.Readings, rest.Readings...), append(h.SharedFiles, rest.SharedFiles...)
	}
	return nil
}

// readSums puts one interval in the place of those that a process has had
// trimmed, and reports whether the process is still there. Each has a view of its
// own, as the sums of all could take longer to read than the writer leaves.
func (r *reader) readSums(h *draft) (kept bool, err error) {
	var sums []extract
	var before rows
	start, err := r.viewStart(func(db *sql.DB) (err error) {
		if sums, err = loadAll(db, foldedSumTables, "process = ?", h.Process.ID); err != nil {
			return err
		}
		return before.load(db, 1, "SELECT trimmed_ns FROM processes WHERE id = ?", h.Process.ID)
	})
	if err != nil || len(before.values) == 0 {
		return false, err
	}
	if err := r.decodeAll(sums); err != nil {
		return false, err
	}
	h.Process.TrimmedBefore = before.time()
	h.folded.Start = h.Process.TrimmedBefore
	later := after(start[intervalLog], h.intervalIDs, h.Intervals)
	if len(later) > 0 {
		h.folded.Start = later[0].Start
	}
	h.Intervals = slices.Insert(later, 0, h.folded)
	return true, nil
}

// after returns the values whose ids are above some id.
func after[T any](id int64, ids []int64, values []T) []T {
	i, found := slices.BinarySearch(ids, id)
	if found {
		i++
	}
	return values[i:]
}

var errOvertaken = errors.New("the file is trimmed faster than it can be read; try again when the job has ended")
