package recfile

import (
	"maps"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

type processRow struct {
	record.Process
	identity storedIdentity
	// order is the place in the order of appearance, and ended the place among the endings, or zero.
	order, ended int64
}

var processTable = &table[processRow]{
	name: "processes", nameWidth: len("identity"),
	columns: func(p *processRow) []column {
		return []column{
			integer("rowid", &p.order).declared("").unwritten(),
			integer("id", &p.ID).declared("INT NOT NULL UNIQUE"),
			integer("parent", &p.Parent).commented("or 0"),
			integer("pid", &p.PID),
			text("name", &p.Name),
			integer("rank", &p.Rank).commented("or -1"),
			text("python", &p.Python),
			boolean("late", &p.Late),
			timestamp("start_ns", &p.Start),
			timestamp("end_ns", &p.End),
			text("ending", &p.Ending),
			integer("status", &p.Status),
			jsonText("identity", &p.identity).commented("a JSON object"),
			optional("ended", &p.ended).commented("counts the endings in the order in which they were written"),
			timestamp("trimmed_ns", &p.TrimmedBefore).unwritten().commented("rows from before this time have been folded"),
		}
	},
	add: func(d *decoder, p *processRow) {
		h := &partialHistory{order: p.order, ended: p.ended}
		h.Process = p.Process
		h.Process.Identity = record.Identity(p.identity)
		d.histories[p.ID] = h
	},
}

// An ofProcess is a row that holds a value and names its process.
type ofProcess[T any] struct {
	process record.ProcessID
	value   T
}

// descriptionTables are read together with the rows of their processes.
var descriptionTables = []readable{coverageTable, noteTable, lossTable, sentTable, sentFindingTable, sourceTable, slowdownTable, blindspotTable}

type coverageRow struct {
	process record.ProcessID
	layer   record.Layer
	degree  record.Coverage
}

var coverageTable = &table[coverageRow]{
	name: "coverage",
	columns: func(r *coverageRow) []column {
		return []column{processRef(&r.process), text("layer", &r.layer), text("degree", &r.degree)}
	},
	add: func(d *decoder, r *coverageRow) {
		switch p := &d.history(r.process).Process; r.layer {
		case allocatorRow:
			p.AllocatorRead = true
		case storagesRow:
			p.StoragesListed = true
		default:
			put(&p.Coverage, r.layer, r.degree)
		}
	},
}

// These stand for [record.Process.AllocatorRead] and [record.Process.StoragesListed] among the layers of coverageTable.
const allocatorRow, storagesRow record.Layer = "cuda-allocator", "cpu-storages"

func storedCoverage(p *record.Process) map[record.Layer]record.Coverage {
	coverage := maps.Clone(p.Coverage)
	if p.AllocatorRead {
		put(&coverage, allocatorRow, record.Counters)
	}
	if p.StoragesListed {
		put(&coverage, storagesRow, record.Sampled)
	}
	return coverage
}

var noteTable = &table[ofProcess[string]]{
	name: "notes",
	columns: func(r *ofProcess[string]) []column {
		return []column{processRef(&r.process), text("note", &r.value)}
	},
	add: func(d *decoder, r *ofProcess[string]) { push(&d.history(r.process).Process.Notes, r.value) },
}

type lossRow struct {
	process record.ProcessID
	loss    record.Loss
	count   int64
}

var lossTable = &table[lossRow]{
	name: "losses",
	columns: func(r *lossRow) []column {
		return []column{processRef(&r.process), text("loss", &r.loss), integer("count", &r.count)}
	},
	add: func(d *decoder, r *lossRow) { put(&d.history(r.process).Process.Lost, r.loss, r.count) },
}

var sourceTable = &table[ofProcess[record.Source]]{
	name: "sources", since: 4, comment: "the lines of the job's own code that findings point to",
	columns: func(r *ofProcess[record.Source]) []column {
		return []column{processRef(&r.process), text("file", &r.value.File), integer("line", &r.value.Line), text("text", &r.value.Text)}
	},
	add: func(d *decoder, r *ofProcess[record.Source]) { push(&d.history(r.process).Process.Sources, r.value) },
}

var slowdownTable = &table[ofProcess[record.Slowdown]]{
	name: "slowdowns", since: 7, comment: "what the probes have cost, in at most one row for each process",
	columns: func(r *ofProcess[record.Slowdown]) []column {
		return []column{
			processRef(&r.process), integer("lost_ns", &r.value.Lost), boolean("measured", &r.value.Measured),
			integer("helpers", &r.value.Helpers), integer("helper_losses", &r.value.HelperLosses),
			integer("leader", &r.value.Leader).commented("the PID whose row takes this process in, or 0"),
		}
	},
	add: func(d *decoder, r *ofProcess[record.Slowdown]) { d.history(r.process).Process.Slowdown = r.value },
}

var blindspotTable = &table[ofProcess[record.Blindspot]]{
	name: "blindspots", since: 10, comment: "memory that a process uses, and that no layer shows",
	columns: func(r *ofProcess[record.Blindspot]) []column {
		return []column{processRef(&r.process), text("name", &r.value)}
	},
	add: func(d *decoder, r *ofProcess[record.Blindspot]) { push(&d.history(r.process).Process.Unseen, r.value) },
}

var unsettledTable = &table[ofProcess[record.Change]]{
	name: "unsettled", comment: "changes that no interval carries yet",
	columns: func(r *ofProcess[record.Change]) []column {
		return append([]column{processRef(&r.process)}, changeColumns(&r.value)...)
	},
	add: func(d *decoder, r *ofProcess[record.Change]) { pushChange(&d.history(r.process).unsettled, r.value) },
}

// idleLag is by how much the stored End of a process may lag, while nothing else
// of it changes. Thousands may be idle.
const idleLag = 30 * time.Second

// A description is what the file says of a running process, so that only what
// changes need be written.
type description struct {
	// values are those of its row in processes, but for the end.
	values    []any
	coverage  map[record.Layer]record.Coverage
	notes     []string
	unseen    []record.Blindspot
	sources   []record.Source
	lost      map[record.Loss]int64
	slowdown  record.Slowdown
	unsettled []record.Change
	// end is in the file, and latest may be yet to be written.
	end, latest time.Time
}

// writeProcess brings the description of a process up to date. It must come after the
// process's other rows, so that they are trimmed before its ending is. busy says if there were any.
func (w *Writer) writeProcess(tx *transaction, p *record.Process, unsettled []record.Change, busy bool) {
	d, known := w.described[p.ID]
	if !known {
		d = new(description)
		w.described[p.ID] = d
	}
	listsChanged := d.writeLists(tx, p, unsettled, !known)
	d.latest = p.End

	row := processRow{Process: *p, identity: storedIdentity(p.Identity)}
	row.End = time.Time{} // It changes with every update, and is written lazily.
	values := processTable.encoder(tx).encode(tx, row)
	if slices.Equal(values, d.values) {
		if busy || listsChanged || d.latest.Sub(d.end) >= idleLag {
			d.writeEnd(tx, p.ID)
		}
		return
	}
	d.values, d.end = slices.Clone(values), p.End
	row.End = p.End
	if p.Ending != "" {
		row.ended = w.logs.next(endingLog)
		delete(w.described, p.ID)
	}
	processTable.upsert(tx, row, "id")
	w.logs.offerCut(tx)
}

// writeLists replaces the process's rows in each table where they have changed, or else
// in all. It reports whether it replaced any.
func (d *description) writeLists(tx *transaction, p *record.Process, unsettled []record.Change, all bool) (changed bool) {
	deleteRows := func(table string) {
		tx.Exec("DELETE FROM "+table+" WHERE process = ?", p.ID)
		changed = true
	}
	if coverage := storedCoverage(p); all || !maps.Equal(d.coverage, coverage) {
		deleteRows(coverageTable.name)
		d.coverage = coverage
		for layer, degree := range coverage {
			coverageTable.insertNow(tx, coverageRow{p.ID, layer, degree})
		}
	}
	if all || !slices.Equal(d.notes, p.Notes) {
		deleteRows(noteTable.name)
		d.notes = slices.Clone(p.Notes)
		for _, note := range p.Notes {
			noteTable.insertNow(tx, ofProcess[string]{p.ID, note})
		}
	}
	if all || !slices.Equal(d.unseen, p.Unseen) {
		deleteRows(blindspotTable.name)
		d.unseen = slices.Clone(p.Unseen)
		for _, spot := range p.Unseen {
			blindspotTable.insertNow(tx, ofProcess[record.Blindspot]{p.ID, spot})
		}
	}
	if all || !slices.Equal(d.sources, p.Sources) {
		deleteRows(sourceTable.name)
		d.sources = slices.Clone(p.Sources)
		for _, source := range p.Sources {
			sourceTable.insertNow(tx, ofProcess[record.Source]{p.ID, source})
		}
	}
	if all || !maps.Equal(d.lost, p.Lost) {
		deleteRows(lossTable.name)
		d.lost = maps.Clone(p.Lost)
		for loss, count := range p.Lost {
			lossTable.insertNow(tx, lossRow{p.ID, loss, count})
		}
	}
	if all || d.slowdown != p.Slowdown {
		deleteRows(slowdownTable.name)
		if d.slowdown = p.Slowdown; d.slowdown != (record.Slowdown{}) {
			slowdownTable.insertNow(tx, ofProcess[record.Slowdown]{p.ID, d.slowdown})
		}
	}
	if all || !slices.Equal(d.unsettled, unsettled) {
		deleteRows(unsettledTable.name)
		d.unsettled = slices.Clone(unsettled)
		for _, change := range unsettled {
			unsettledTable.insert(tx, ofProcess[record.Change]{p.ID, change})
		}
	}
	return changed
}

func (d *description) writeEnd(tx *transaction, id record.ProcessID) {
	if !d.end.Equal(d.latest) {
		tx.Exec("UPDATE processes SET end_ns = ? WHERE id = ?", nanosOrNull(d.latest), id)
		d.end = d.latest
	}
}
