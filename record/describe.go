package record

import (
	"maps"
	"slices"
	"time"
)

// idleLag is by how much the stored End of a process may lag, while nothing else
// of it changes. Thousands may be idle.
const idleLag = 30 * time.Second

// A description is what the file says of a running process, so that only what
// changes need be written.
type description struct {
	row       processRow
	coverage  map[Layer]Coverage
	notes     []string
	sources   []Source
	lost      map[Loss]int64
	unsettled []Change
	// end is in the file, and latest may be yet to be written.
	end, latest time.Time
}

type processRow struct {
	parent                 ProcessID
	pid, rank, status      int
	name, python, identity string
	late                   bool
	start                  any
	ending                 Ending
}

// writeProcess brings the description of a process up to date. It must follow
// the process's rows, which go before its ending does. busy says if there were any.
func (w *Writer) writeProcess(tx *transaction, p *Process, unsettled []Change, busy bool) {
	id := int64(p.ID)
	d, known := w.described[p.ID]
	if !known {
		d = new(description)
		w.described[p.ID] = d
	}
	// replace reports whether a table's rows are to be written, and clears the way.
	replace := func(table string, same bool) bool {
		if known && same {
			return false
		}
		tx.exec("DELETE FROM "+table+" WHERE process = ?", id)
		busy = true
		return true
	}
	if replace("coverage", maps.Equal(d.coverage, p.Coverage)) {
		d.coverage = maps.Clone(p.Coverage)
		for layer, degree := range p.Coverage {
			tx.exec("INSERT INTO coverage VALUES (?, ?, ?)", id, layer, degree)
		}
	}
	if replace("notes", slices.Equal(d.notes, p.Notes)) {
		d.notes = slices.Clone(p.Notes)
		for _, note := range p.Notes {
			tx.exec("INSERT INTO notes VALUES (?, ?)", id, note)
		}
	}
	if replace("sources", slices.Equal(d.sources, p.Sources)) {
		d.sources = slices.Clone(p.Sources)
		for _, s := range p.Sources {
			tx.exec("INSERT INTO sources VALUES (?, ?, ?, ?)", id, s.File, s.Line, s.Text)
		}
	}
	if replace("losses", maps.Equal(d.lost, p.Lost)) {
		d.lost = maps.Clone(p.Lost)
		for loss, n := range p.Lost {
			tx.exec("INSERT INTO losses VALUES (?, ?, ?)", id, loss, n)
		}
	}
	if replace("unsettled", slices.Equal(d.unsettled, unsettled)) {
		d.unsettled = slices.Clone(unsettled)
		for _, c := range unsettled {
			tx.insert("unsettled", id, w.ids.pool(tx, c.Pool), w.ids.stack(tx, c.Stack), c.Bytes, c.Blocks)
		}
	}

	d.latest = p.End
	row := processRow{p.Parent, p.PID, p.Rank, p.Status, p.Name, p.Python, jsonText(p.Identity), p.Late, nanos(p.Start), p.Ending}
	if known && row == d.row {
		if busy || d.latest.Sub(d.end) >= idleLag {
			d.writeEnd(tx, p.ID)
		}
		return
	}
	d.row, d.end = row, p.End
	var ended any
	if p.Ending != "" {
		ended = w.next(endingLog)
		delete(w.described, p.ID)
	}
	// An update keeps the rowid, which gives the order of appearance.
	tx.exec(`INSERT OR FAIL INTO processes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, NULL)
		ON CONFLICT DO UPDATE SET (parent, pid, name, rank, python, late, start_ns, end_ns, ending, status, identity, ended)
			= (?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13)`,
		id, p.Parent, p.PID, p.Name, p.Rank, p.Python, p.Late, row.start, nanos(p.End), p.Ending, p.Status, row.identity, ended)
	w.offerCut(tx)
}

func (d *description) writeEnd(tx *transaction, id ProcessID) {
	if !d.end.Equal(d.latest) {
		tx.exec("UPDATE processes SET end_ns = ? WHERE id = ?", nanos(d.latest), id)
		d.end = d.latest
	}
}

// writeNewMarks leaves out the marks that the last call had too.
func (w *Writer) writeNewMarks(tx *transaction, sent []Sent) {
	if len(sent) == 0 {
		return
	}
	marks := make(map[markKey]Sent, len(sent))
	for _, s := range sent {
		key := markKey{s.Endpoint, s.Process}
		old, ok := w.marks[key]
		if _, twice := marks[key]; twice || !ok || !old.Through.Equal(s.Through) || !slices.Equal(old.Findings, s.Findings) {
			writeMark(tx, s)
		}
		s.Findings = slices.Clone(s.Findings)
		marks[key] = s
	}
	w.marks = marks
}

// writeMark ignores the mark of a process that the file lacks, as nothing would remove it.
func writeMark(tx *transaction, s Sent) {
	if tx.number("SELECT count(*) FROM processes WHERE id = ?", s.Process) == 0 {
		return
	}
	for _, table := range []string{"sent", "sent_findings"} {
		tx.exec("DELETE FROM "+table+" WHERE endpoint = ? AND process = ?", s.Endpoint, s.Process)
	}
	tx.exec("INSERT INTO sent VALUES (?, ?, ?)", s.Endpoint, s.Process, nanos(s.Through))
	for _, key := range s.Findings {
		tx.exec("INSERT INTO sent_findings VALUES (?, ?, ?)", s.Endpoint, s.Process, key)
	}
}
