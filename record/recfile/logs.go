package recfile

import "github.com/memphase/memphase/record"

// The rows of the tables here never change, and their ids skip none. So a reader fixes
// its state of the file by noting the last ids. When rows are trimmed, they are summed
// into the folded tables, each of which follows its log here.

type intervalRow struct {
	id      int64
	process record.ProcessID
	record.Interval
}

var intervalTable = &table[intervalRow]{
	name: "intervals",
	columns: func(r *intervalRow) []column {
		return []column{
			primaryKey(&r.id),
			processRef(&r.process),
			timestamp("start_ns", &r.Start),
			integer("thread", &r.Thread),
			stackRef(&r.Stack),
			integer("cause", &r.Cause).commented("0: a call; 1: the timer; 2: the end of a time.sleep; 3, 4: the start of a step; 5: a call of a compiled function"),
			integer("number", &r.StepNumber).commented("of that step, if the cause is 4"),
		}
	},
	add: func(d *decoder, r *intervalRow) { d.addInterval(r.id, r.process, r.Interval) },
}

// An ofInterval is a row that holds a value and names its interval.
type ofInterval[T any] struct {
	id, interval int64
	value        T
}

// intervalParts describes a table of the values in one list of an interval.
func intervalParts[T any](name string, columns func(*T) []column, add func(*record.Interval, T)) *table[ofInterval[T]] {
	return &table[ofInterval[T]]{
		name: name,
		columns: func(r *ofInterval[T]) []column {
			keys := []column{primaryKey(&r.id).unread(), integer("interval", &r.interval).references("intervals")}
			return append(keys, columns(&r.value)...)
		},
		add: func(d *decoder, r *ofInterval[T]) { add(d.interval(r.interval), r.value) },
	}
}

// foldedParts describes a table of the sums of such values, by process.
func foldedParts[T any](name string, columns func(*T) []column, add func(*record.Interval, T), comment, constraint string) *table[ofProcess[T]] {
	return &table[ofProcess[T]]{
		name: name, comment: comment, constraint: constraint,
		columns: func(r *ofProcess[T]) []column {
			return append([]column{processRef(&r.process)}, columns(&r.value)...)
		},
		add: func(d *decoder, r *ofProcess[T]) { add(&d.history(r.process).folded, r.value) },
	}
}

var (
	usageTable       = intervalParts("usage", usageColumns, addUsage)
	foldedUsageTable = foldedParts("folded_usage", usageColumns, addUsage, "the folded tables stand for the rows that were trimmed", "UNIQUE (process, pool)")

	changeTable       = intervalParts("changes", changeColumns, addChange)
	foldedChangeTable = foldedParts("folded_changes", changeColumns, addChange, "", "")

	callTable       = intervalParts("calls", callColumns, addCall)
	foldedCallTable = foldedParts("folded_calls", callColumns, addCall, "", "UNIQUE (process, function)")
)

func addChange(iv *record.Interval, c record.Change) { pushChange(&iv.Changes, c) }
func addCall(iv *record.Interval, c record.Call)     { push(&iv.Calls, c) }

func usageColumns(u *record.Usage) []column {
	return []column{poolRef(&u.Pool), integer("allocated", &u.Allocated), integer("freed", &u.Freed), integer("peak", &u.Peak), integer("live", &u.Live)}
}

func changeColumns(c *record.Change) []column {
	return []column{poolRef(&c.Pool), stackRef(&c.Stack), integer("bytes", &c.Bytes), integer("blocks", &c.Blocks)}
}

func callColumns(c *record.Call) []column {
	return []column{text("function", &c.Function), integer("count", &c.Count), integer("failed", &c.Failed), integer("time_ns", &c.Time)}
}

func (l *logWriter) writeIntervals(tx *transaction, process record.ProcessID, intervals []record.Interval) {
	for _, iv := range intervals {
		id := l.next(intervalLog)
		intervalTable.insert(tx, intervalRow{id, process, iv})
		for _, u := range iv.Usage {
			usageTable.insert(tx, ofInterval[record.Usage]{l.next(usageLog), id, u})
		}
		for _, u := range probingRows(iv.Probing) {
			usageTable.insert(tx, ofInterval[record.Usage]{l.next(usageLog), id, u})
		}
		for _, c := range iv.Changes {
			changeTable.insert(tx, ofInterval[record.Change]{l.next(changeLog), id, c})
		}
		for _, c := range iv.Calls {
			callTable.insert(tx, ofInterval[record.Call]{l.next(callLog), id, c})
		}
		l.offerCut(tx)
	}
}

type readingRow struct {
	id      int64
	process record.ProcessID
	record.Reading
	allFigures record.Amounts
}

var readingTable = &table[readingRow]{
	name: "readings",
	columns: func(r *readingRow) []column {
		return []column{
			primaryKey(&r.id),
			processRef(&r.process),
			timestamp("time_ns", &r.Time),
			text("scope", &r.Scope),
			text("subject", &r.Subject),
			integer("device", &r.Device).commented("or -1"),
			integer("total", &r.Total).commented("or -1"),
			jsonText("lines", &r.Lines).commented("a JSON object of numbers, as is figures"),
			jsonText("figures", &r.allFigures),
			text("note", &r.Note),
		}
	},
	add: func(d *decoder, r *readingRow) {
		r.SetAllFigures(r.allFigures)
		h := d.history(r.process)
		push(&h.readingIDs, r.id)
		push(&h.Readings, r.Reading)
	},
}

var foldedReadingTable = readingTable.renamed("folded_readings")

func (l *logWriter) writeReadings(tx *transaction, process record.ProcessID, readings []record.Reading) {
	for _, r := range readings {
		readingTable.insert(tx, readingRow{l.next(readingLog), process, r, r.AllFigures()})
		l.offerCut(tx)
	}
}

type sharedFileRow struct {
	id      int64
	process record.ProcessID
	record.SharedFile
	unlink, failedUnlink *storedUnlink
}

var sharedFileTable = &table[sharedFileRow]{
	name: "shared_files", comment: "of the rows of one file, the latest time wins",
	columns: func(r *sharedFileRow) []column {
		return []column{
			primaryKey(&r.id),
			processRef(&r.process),
			integer("file", &r.ID),
			timestamp("time_ns", &r.Time),
			integer("inode", &r.Inode),
			text("name", &r.Name),
			integer("size", &r.Size),
			integer("creator", &r.Creator).commented("a PID, or 0"),
			stackRef(&r.Stack),
			jsonText("mappers", &r.Mappers).commented("a JSON list of PIDs, as is holders"),
			jsonText("holders", &r.Holders),
			boolean("named", &r.Named),
			boolean("gone", &r.Gone),
			jsonText("unlink", &r.unlink).commented("a JSON object or null, as is failed_unlink"),
			jsonText("failed_unlink", &r.failedUnlink),
			integer("failed_unlinks", &r.FailedUnlinks),
		}
	},
	add: func(d *decoder, r *sharedFileRow) {
		r.Unlink, r.FailedUnlink = (*record.Unlink)(r.unlink), (*record.Unlink)(r.failedUnlink)
		h := d.history(r.process)
		push(&h.fileIDs, r.id)
		push(&h.SharedFiles, r.SharedFile)
	},
}

var foldedSharedFileTable = sharedFileTable.renamed("folded_shared_files")

func (l *logWriter) writeSharedFiles(tx *transaction, process record.ProcessID, files []record.SharedFile) {
	for _, f := range files {
		sharedFileTable.insert(tx, sharedFileRow{l.next(sharedFileLog), process, f, (*storedUnlink)(f.Unlink), (*storedUnlink)(f.FailedUnlink)})
		l.offerCut(tx)
	}
}
