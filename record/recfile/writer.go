package recfile

import (
	"cmp"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/record/recfile/internal/durable"
)

// A Writer adds to a recording. It is not safe for concurrent use.
type Writer struct {
	// path is as the user gave it, and realPath has no links and starts at the root.
	path, realPath string
	db             *durable.DB
	trimmer        trimmer

	// The rest mirrors the file.
	ids       *interner
	logs      logWriter
	described map[record.ProcessID]*description
	marks     map[sentKey]record.Sent
}

func newWriter(path string, db *durable.DB) *Writer {
	return &Writer{path: path, realPath: db.Path(), db: db, ids: newInterner(), described: make(map[record.ProcessID]*description)}
}

// Create starts a recording that only its owner can read. If anything is at
// path, even a dangling link, the error wraps [io/fs.ErrExist].
func Create(path string, job record.Job) (*Writer, error) {
	db, err := durable.Create(path, func(tx *durable.Tx) {
		// This lets the file shrink, and must come before all else.
		tx.Exec("PRAGMA auto_vacuum = INCREMENTAL")
		tx.Exec(fmt.Sprintf("PRAGMA application_id = %d", applicationID))
		migrate(tx)
		writeJob(newTransaction(tx, nil), job)
	})
	if err != nil {
		return nil, fileError("create", path, err)
	}
	return newWriter(path, db), nil
}

// Append goes on with a recording that was closed, or whose writer was killed,
// and returns what [ReadHead] then would: the job has no End, and the processes
// that had no Ending are Detached. New processes need IDs that the earlier ones lack.
// A file of an older format gets the present one.
//
// It fails if path is a symbolic link, or is still being written.
func Append(path string) (*Writer, *record.Recording, error) {
	db, err := durable.Reopen(path, syscall.O_NOFOLLOW, format)
	if err != nil {
		return nil, nil, fileError("continue", path, err)
	}
	w := newWriter(path, db)
	head, err := w.resume()
	if err != nil {
		_ = db.Close()
		return nil, nil, fileError("continue", path, err)
	}
	return w, head, nil
}

func (w *Writer) resume() (*record.Recording, error) {
	r := newReader(w.db)
	if err := r.readHead(withStacks); err != nil {
		return nil, err
	}
	w.logs.end = r.end
	if err := w.db.View(w.logs.lastCut.loadLatest); err != nil {
		return nil, err
	}
	if err := w.ids.learn(&r.interned); err != nil {
		return nil, err
	}

	head := r.recording()
	head.Job.End = time.Time{}
	return head, w.commit(func(tx *transaction) {
		migrate(tx.Tx)
		tx.Exec("UPDATE job SET end_ns = NULL")
		tx.Exec("DELETE FROM digest")
		for _, h := range head.Processes {
			if p := &h.Process; p.Ending == "" {
				p.Ending = record.Detached
				tx.Exec("UPDATE processes SET ending = ?, ended = ? WHERE id = ?", p.Ending, w.logs.next(endingLog), p.ID)
				w.logs.offerCut(tx)
			}
		}
	})
}

// Write commits updates, in order, and marks that replace those with the same
// endpoint and process. It never waits for a reader.
//
// If it fails, nothing was stored, and the same arguments can be passed again.
// On a full disk the error wraps [syscall.ENOSPC].
func (w *Writer) Write(updates []record.Update, sent []record.Sent) error {
	err := fileError("write", w.path, w.commit(func(tx *transaction) {
		before := w.logs.end.size()
		w.writeUpdates(tx, updates)
		w.marks = writeChangedMarks(tx, sent, w.marks)
		w.trimmer.trim(tx.Tx, trimSlice+w.logs.end.size()-before)
	}))
	if errors.Is(err, syscall.ENOSPC) {
		// There may be room for a trim alone, or for the smallest trim, which then makes more room.
		for _, budget := range []int64{trimSlice, 1} {
			if w.db.Update(func(tx *durable.Tx) { w.trimmer.trim(tx, budget) }) == nil {
				break
			}
		}
	}
	return err
}

// commit is [durable.DB.Update] that keeps the writer in step with the file.
func (w *Writer) commit(fill func(*transaction)) error {
	logsBefore, restoreIDs := w.logs, w.ids.savepoint()
	err := w.db.Update(func(tx *durable.Tx) { fill(newTransaction(tx, w.ids)) })
	if err != nil {
		w.logs = logsBefore
		restoreIDs()
		clear(w.described)
		clear(w.marks)
	}
	return err
}

// End notes the end of the job and syncs the file, which stays open for marks.
func (w *Writer) End(end time.Time) error {
	return fileError("close", w.path, cmp.Or(w.writeEnd(end), w.db.Sync()))
}

// Close is End, and closes the file, which is valid even if that fails.
func (w *Writer) Close(end time.Time) error {
	return fileError("close", w.path, cmp.Or(w.writeEnd(end), w.db.Close()))
}

func (w *Writer) writeEnd(end time.Time) error {
	return w.commit(func(tx *transaction) {
		tx.Exec("UPDATE job SET end_ns = ?", nanosOrNull(end))
		for id, d := range w.described {
			d.writeEnd(tx, id)
		}
	})
}

// Limit makes the recording keep to a size from now on, or to none if the size is
// zero. Its oldest detail is folded into sums: see [record.Process.TrimmedBefore].
//
// [Writer.Write] does the work, even when it is given nothing, and shrinks a file
// that is too large by a few hundred KiB a call. Stacks, sums and the latest
// rows are kept whatever the limit.
func (w *Writer) Limit(bytes int64) {
	w.trimmer.limit = bytes
}

// Size returns the size of the file, or zero once it is closed.
func (w *Writer) Size() int64 {
	return w.db.Size()
}

func (w *Writer) writeUpdates(tx *transaction, updates []record.Update) {
	// A backlog describes a process many times over.
	last, busy := make(map[record.ProcessID]int), make(map[record.ProcessID]bool)
	for i := range updates {
		last[updates[i].Process.ID] = i
	}
	for i, u := range updates {
		id, before := u.Process.ID, w.logs.end
		w.logs.writeIntervals(tx, id, u.Intervals)
		w.logs.writeReadings(tx, id, u.Readings)
		w.logs.writeSharedFiles(tx, id, u.SharedFiles)
		writeSearches(tx, id, u.Searches)
		writeSnapshots(tx, id, u.Snapshots)
		writeMaps(tx, id, u.Maps)
		busy[id] = busy[id] || w.logs.end != before
		// A new process takes its place in the order of appearance at once.
		if i == last[id] {
			w.writeProcess(tx, &u.Process, u.Unsettled, busy[id])
		} else if w.described[id] == nil {
			u.Process.Ending = ""
			w.writeProcess(tx, &u.Process, nil, false)
		}
	}
}
