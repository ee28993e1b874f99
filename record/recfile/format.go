// Package recfile stores a [record.Recording] in one SQLite file, and reads it back.
//
// Each table is described once, as a [table] with a list of columns. The schema, the
// writer and the reader all come from that list. To add a table, describe it, add
// a format that creates it to [migrations], and list it where the reader should load it.
//
// No stored name comes from the name of a Go field: columns and JSON members are spelt out here.
//
// # Tables
//
// The file has the application_id 0x4d454d50, and its format as user_version. Times are nanoseconds
// since 1970, and sizes are bytes. Names come from the job, and may hold any bytes.
//
//	job, budget, phase_rules, rule_files  the recording, and the flags that it was made with
//	processes, coverage, notes, losses    each program traced, its layers, remarks and lost data
//	slowdowns, sources                    what the probes have cost it; its lines that findings cite
//	functions, loops, assignments, frames code, and the tree of all stacks
//	pools                                 a layer on a device, or a [record.View], which must not be added to the layers
//	intervals                             stretches of a process's time in which no phase changed
//	usage, changes, calls                 by interval: each pool's traffic, each stack's net change, and CUDA's calls
//	unsettled                             changes that no interval carries yet
//	readings, shared_files                RSS scans, and what NVML and cgroups say; the lives of shared files
//	searches, snapshots, maps             the latest holders, memory by stack, and segments and blocks
//	sent, sent_findings                   what each OTLP endpoint has acknowledged
//	digest                                a stored report, which readers can do without
//	cuts, folded_*                        where the file can be trimmed, and the sums of trimmed rows
//
// This query gives the lines that hold the most memory:
//
//	SELECT layer, file, line, sum(bytes) AS live
//	FROM (SELECT pool, stack, bytes FROM changes
//	      UNION ALL SELECT pool, stack, bytes FROM folded_changes
//	      UNION ALL SELECT pool, stack, bytes FROM unsettled)
//	JOIN pools ON pools.id = pool
//	JOIN frames ON frames.id = stack
//	JOIN functions ON functions.id = function
//	WHERE layer IN ('cuda-tensor', 'cuda-driver', 'pinned', 'cpu-tensor', 'heap', 'python', 'mmap', 'shm')
//	GROUP BY layer, file, line ORDER BY live DESC LIMIT 10;
//
// A function of kind 4 tops a stack that was inferred. A snapshot's level "basis" is its [record.Basis].
//
// # Other readers
//
// No other program can write to a growing file. A copy or a query of one can overlap a commit, and
// must then be repeated. sqlite3 does not know the undo record of package durable, so it can find a
// file damaged whose writer was killed inside a commit. There are no checksums.
//
// The file is synced only when it is closed, so that memphase does not wait behind a job's checkpoints.
//
// # Trimming
//
// A file is trimmed in place, since a second copy would need room just when the disk is short of it.
// Functions, frames, running processes and the folded tables stay whatever the limit. So the file still
// grows if a job keeps making new code, or leaving shared files behind.
package recfile

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/memphase/memphase/record/recfile/internal/durable"
)

const (
	// applicationID is "MEMP".
	applicationID = 0x4d454d50
	// formatVersion rises with any change to what is stored.
	formatVersion = 14
)

var format = durable.Format{ApplicationID: applicationID, Version: formatVersion}

// migrations returns, at the index of each format, the statements that bring a file from
// that format to the next. An empty file has format 0. Readers need no migration: they
// leave out the tables that a format lacks.
//
// SQLite keeps these statements in the file, with their comments, for whoever queries it.
func migrations() [formatVersion][]string {
	return [formatVersion][]string{
		0: {
			jobTable.create(), phaseRuleTable.create(), ruleFileTable.create(),

			processTable.create(),
			"CREATE INDEX processes_by_ending ON processes (ended)",
			"CREATE INDEX processes_trimmed ON processes (id) WHERE trimmed_ns NOT NULL",
			coverageTable.create(), noteTable.create(), lossTable.create(), unsettledTable.create(),
			coverageTable.indexByProcess(), noteTable.indexByProcess(), lossTable.indexByProcess(), unsettledTable.indexByProcess(),

			digestTable.create(),

			sentTable.create(), sentFindingTable.create(),
			sentTable.indexByProcess(), sentFindingTable.indexByProcess(),

			functionTable.create(), loopTable.create(), frameTable.create(), poolTable.create(),
			intervalTable.create(), usageTable.create(), changeTable.create(), callTable.create(),
			readingTable.create(), sharedFileTable.create(),

			cutTable.create(),
			"INSERT INTO cuts VALUES (1, 0, 0, 0, 0, 0, 0, 0)",

			foldedUsageTable.create(),
			foldedChangeTable.create(),
			"CREATE UNIQUE INDEX folded_changes_by_origin ON folded_changes (process, pool, ifnull(stack, -1))",
			"CREATE INDEX folded_changes_cancelled ON folded_changes (process) WHERE bytes = 0 AND blocks = 0",
			foldedCallTable.create(),
			foldedReadingTable.create(),
			"CREATE UNIQUE INDEX folded_readings_by_subject ON folded_readings (process, scope, subject, device)",
			foldedSharedFileTable.create(),
			"CREATE UNIQUE INDEX folded_shared_files_by_file ON folded_shared_files (file, inode)",
			foldedSharedFileTable.indexByProcess(),
			"CREATE INDEX folded_shared_files_named ON folded_shared_files (creator) WHERE named",
			"CREATE INDEX folded_shared_files_gone ON folded_shared_files (id) WHERE gone",
		},
		1:  {searchTable.create(), searchTable.indexByProcess()},
		2:  {snapshotTable.create(), snapshotTable.indexByProcess()},
		3:  {sourceTable.create(), sourceTable.indexByProcess(), budgetTable.create()},
		4:  nil,                                                        // Format 5 has the same tables, a new encoding of the digest, and no changes of detailPool.
		5:  nil,                                                        // Format 6 has inferred stacks, and more levels in snapshots.
		6:  {slowdownTable.create(), slowdownTable.indexByProcess()},   // And CPU tensors can keep their stacks in a pause.
		7:  nil,                                                        // Format 8 has a sample of page faults, the untouched parts of blocks, and more facts in the digest.
		8:  {mapTable.create(), mapTable.indexByProcess()},             // And a search has its largest tensors among its holdings.
		9:  {blindspotTable.create(), blindspotTable.indexByProcess()}, // And readings know of managed and unified memory.
		10: {assignmentTable.create()},                                 // And a call of a compiled function can open an interval.
		11: nil,                                                        // Format 12 has one more fact and remedy in the digest, and inferred stacks from holders.
		12: nil,                                                        // In format 13 a holding can have the line that set its variable.
		13: nil,                                                        // Format 14 has the peak from before an attach.
	}
}

// migrate brings a file to the present format.
func migrate(tx *durable.Tx) {
	steps := migrations()
	for version := tx.Number("PRAGMA user_version"); version < formatVersion && tx.Err() == nil; version++ {
		for _, statement := range steps[version] {
			tx.Exec(statement)
		}
		tx.Exec(fmt.Sprintf("PRAGMA user_version = %d", version+1))
	}
}

// fileError names the operation and the recording once, whoever reported err.
func fileError(op, path string, err error) error {
	if err == nil {
		return nil
	}
	if e, ok := err.(*fs.PathError); ok && (e.Path == path || e.Op == "write") { //nolint:errorlint // A wrapper's words would be lost.
		err = e.Err
	}
	if e, ok := errors.AsType[*sqlite.Error](err); ok && e.Code() == sqlite3.SQLITE_FULL {
		err = syscall.ENOSPC
	}
	return fmt.Errorf("%s recording %q: %w", op, path, err)
}
