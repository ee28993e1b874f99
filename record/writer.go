package record

import (
	"cmp"
	"fmt"
	"os"
	"time"
)

// A Writer adds to a recording. It is not safe for concurrent use.
type Writer struct {
	path      string
	store     *store
	ids       *interner
	intervals int64
}

// Create starts a recording that only its owner can read. If anything is at
// path, even a dangling link, the error wraps [io/fs.ErrExist].
func Create(path string, job Job) (*Writer, error) {
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, fileError("create", path, err)
	}
	s, err := openStore(file, path)
	if err == nil {
		if err = s.update(func(tx *transaction) { writeJob(tx, job) }); err != nil {
			_ = s.close()
		}
	}
	if err != nil {
		_ = os.Remove(path)
		return nil, fileError("create", path, err)
	}
	return &Writer{path: path, store: s, ids: newInterner()}, nil
}

// Write commits updates, in order, and marks that replace those with the same
// endpoint and process. It never waits for a reader.
//
// If it fails, nothing was stored, and the same arguments can be passed again.
// On a full disk the error wraps [syscall.ENOSPC].
func (w *Writer) Write(updates []Update, sent []Sent) error {
	if len(updates) == 0 && len(sent) == 0 {
		return nil
	}
	intervals, restore := w.intervals, w.ids.savepoint()
	err := w.store.update(func(tx *transaction) {
		latest := make(map[ProcessID]*Update)
		for i := range updates {
			latest[updates[i].Process.ID] = &updates[i]
		}
		for _, u := range updates {
			// A backlog describes a process many times over.
			if last, ok := latest[u.Process.ID]; ok {
				delete(latest, u.Process.ID)
				w.writeProcess(tx, &last.Process, last.Unsettled)
			}
			w.writeIntervals(tx, u.Process.ID, u.Intervals)
			writeReadings(tx, u.Process.ID, u.Readings)
			w.writeSharedFiles(tx, u.Process.ID, u.SharedFiles)
		}
		writeSent(tx, sent)
	})
	if err != nil {
		w.intervals = intervals
		restore()
	}
	return fileError("write", w.path, err)
}

// Close notes the end of the job and syncs the file, which is closed and valid
// even if that fails.
func (w *Writer) Close(end time.Time) error {
	err := w.store.update(func(tx *transaction) { tx.exec("UPDATE job SET end_ns = ?", nanos(end)) })
	return fileError("close", w.path, cmp.Or(err, w.store.close()))
}

// MarkSent stores marks as [Writer.Write] does, in a recording that is no
// longer being written.
func MarkSent(path string, sent []Sent) error {
	return fileError("update", path, markSent(path, sent))
}

func markSent(path string, sent []Sent) (err error) {
	file, err := openFile(path, os.O_RDWR)
	if err != nil {
		return err
	}
	s, err := openStore(file, path)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, s.close()) }()

	st, err := stampOf(file)
	if err != nil {
		return err
	}
	if journal := findUndo(file, st.size); journal != nil {
		if err := rollBack(s.path, journal); err != nil {
			return err
		}
		if st, err = stampOf(file); err != nil {
			return err
		}
	}
	if err := st.check(); err != nil {
		return err
	}
	return s.update(func(tx *transaction) { writeSent(tx, sent) })
}

func writeJob(tx *transaction, job Job) {
	tx.exec(fmt.Sprintf("PRAGMA application_id = %d", applicationID))
	tx.exec(schema)
	tx.insert("job", job.ID, job.Name, job.Host, job.Version, nanos(job.Start), nanos(job.End), job.StepRule)
	for _, rule := range job.PhaseRules {
		tx.insert("phase_rules", rule)
	}
	for _, file := range job.RuleFiles {
		tx.insert("rule_files", file.Name, file.Text)
	}
}

func (w *Writer) writeProcess(tx *transaction, p *Process, unsettled []Change) {
	id := int64(p.ID)
	// The rowid is kept, as it gives the order of appearance.
	tx.exec(`REPLACE INTO processes (rowid, id, parent, pid, name, rank, python, late, start_ns, end_ns, ending, status, identity)
		VALUES ((SELECT rowid FROM processes WHERE id = ?1), ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12)`,
		id, p.Parent, p.PID, p.Name, p.Rank, p.Python, p.Late, nanos(p.Start), nanos(p.End), p.Ending, p.Status, jsonText(p.Identity))
	for _, table := range []string{"coverage", "notes", "losses", "unsettled"} {
		tx.exec("DELETE FROM "+table+" WHERE process = ?", id)
	}
	for layer, degree := range p.Coverage {
		tx.insert("coverage", id, layer, degree)
	}
	for _, note := range p.Notes {
		tx.insert("notes", id, note)
	}
	for loss, n := range p.Lost {
		tx.insert("losses", id, loss, n)
	}
	w.writeChanges(tx, "unsettled", id, unsettled)
}

func (w *Writer) writeIntervals(tx *transaction, process ProcessID, intervals []Interval) {
	for _, iv := range intervals {
		w.intervals++
		tx.insert("intervals", w.intervals, int64(process), nanos(iv.Start), int64(iv.Thread), w.ids.stack(tx, iv.Stack), int64(iv.Cause), iv.StepNumber)
		for _, u := range iv.Usage {
			tx.insert("usage", w.intervals, w.ids.pool(tx, u.Pool), u.Allocated, u.Freed, u.Peak, u.Live)
		}
		w.writeChanges(tx, "changes", w.intervals, iv.Changes)
		for _, c := range iv.Calls {
			tx.insert("calls", w.intervals, c.Function, c.Count, c.Failed, int64(c.Time))
		}
	}
}

func writeReadings(tx *transaction, process ProcessID, readings []Reading) {
	for _, r := range readings {
		tx.insert("readings", process, nanos(r.Time), r.Scope, r.Subject, r.Device, r.Total, jsonText(r.Lines), jsonText(r.Figures), r.Note)
	}
}

func (w *Writer) writeSharedFiles(tx *transaction, process ProcessID, files []SharedFile) {
	for _, f := range files {
		tx.insert("shared_files", process, f.ID, nanos(f.Time), int64(f.Inode), f.Name, f.Size, f.Creator, w.ids.stack(tx, f.Stack),
			jsonText(f.Mappers), jsonText(f.Holders), f.Named, f.Gone, jsonText(f.Unlink), jsonText(f.FailedUnlink), f.FailedUnlinks)
	}
}

func (w *Writer) writeChanges(tx *transaction, table string, owner int64, changes []Change) {
	for _, c := range changes {
		tx.insert(table, owner, w.ids.pool(tx, c.Pool), w.ids.stack(tx, c.Stack), c.Bytes, c.Blocks)
	}
}

func writeSent(tx *transaction, sent []Sent) {
	for _, s := range sent {
		for _, table := range []string{"sent", "sent_findings"} {
			tx.exec("DELETE FROM "+table+" WHERE endpoint = ? AND process = ?", s.Endpoint, s.Process)
		}
		tx.insert("sent", s.Endpoint, s.Process, nanos(s.Through))
		for _, key := range s.Findings {
			tx.insert("sent_findings", s.Endpoint, s.Process, key)
		}
		tx.flush()
	}
}
