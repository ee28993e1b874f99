package record

import (
	"encoding/json"
	"time"
)

const (
	// applicationID is "MEMP".
	applicationID = 0x4d454d50
	formatVersion = 4
	pageSize      = 4096
)

// schema is that of format 1; see migrate.go. It is stored in the file, comments and all, for whoever queries it.
//
// The rows of the tables from functions to shared_files never change, and their
// rowids have no gaps. That lets a reader take a snapshot of them by noting how
// long they are.
const schema = `
CREATE TABLE job (
	id        TEXT NOT NULL,
	name      TEXT NOT NULL,
	host      TEXT NOT NULL,
	version   TEXT NOT NULL,
	start_ns  INT, -- all times count from 1970, in UTC
	end_ns    INT, -- NULL until the recording is closed
	step_rule TEXT NOT NULL
);
CREATE TABLE phase_rules (rule TEXT NOT NULL);
CREATE TABLE rule_files (name TEXT NOT NULL, text TEXT NOT NULL);

CREATE TABLE processes (
	id       INT NOT NULL UNIQUE,
	parent   INT NOT NULL, -- or 0
	pid      INT NOT NULL,
	name     TEXT NOT NULL,
	rank     INT NOT NULL, -- or -1
	python   TEXT NOT NULL,
	late     INT NOT NULL,
	start_ns INT,
	end_ns   INT,
	ending   TEXT NOT NULL,
	status   INT NOT NULL,
	identity TEXT NOT NULL, -- a JSON object
	ended    INT, -- counts the endings in the order in which they were written
	trimmed_ns INT -- rows from before this time have been folded
);
CREATE INDEX processes_by_ending ON processes (ended);
CREATE INDEX processes_trimmed ON processes (id) WHERE trimmed_ns NOT NULL;
CREATE TABLE coverage (
	process INT NOT NULL REFERENCES processes (id),
	layer   TEXT NOT NULL,
	degree  TEXT NOT NULL
);
CREATE TABLE notes (
	process INT NOT NULL REFERENCES processes (id),
	note    TEXT NOT NULL
);
CREATE TABLE losses (
	process INT NOT NULL REFERENCES processes (id),
	loss    TEXT NOT NULL,
	count   INT NOT NULL
);
CREATE TABLE unsettled ( -- changes that no interval carries yet
	process INT NOT NULL REFERENCES processes (id),
	pool    INT NOT NULL REFERENCES pools,
	stack   INT,
	bytes   INT NOT NULL,
	blocks  INT NOT NULL
);
CREATE INDEX coverage_by_process ON coverage (process);
CREATE INDEX notes_by_process ON notes (process);
CREATE INDEX losses_by_process ON losses (process);
CREATE INDEX unsettled_by_process ON unsettled (process);

CREATE TABLE digest (data BLOB NOT NULL); -- at most one row

CREATE TABLE sent (
	endpoint   TEXT NOT NULL,
	process    INT NOT NULL,
	through_ns INT
);
CREATE TABLE sent_findings (
	endpoint TEXT NOT NULL,
	process  INT NOT NULL,
	finding  TEXT NOT NULL
);
CREATE INDEX sent_by_process ON sent (process);
CREATE INDEX sent_findings_by_process ON sent_findings (process);

CREATE TABLE functions (
	id          INTEGER PRIMARY KEY,
	kind        INT NOT NULL, -- 0: Python; 1: native; 2: a range of NVTX or record_function; 3: a mark
	file        TEXT NOT NULL,
	name        TEXT NOT NULL,
	module      TEXT NOT NULL,
	unqualified INT NOT NULL,
	wrapper     INT NOT NULL,
	resumable   INT NOT NULL
);
CREATE TABLE loops (
	function INT NOT NULL REFERENCES functions,
	first    INT NOT NULL,
	last     INT NOT NULL,
	line     INT NOT NULL
);
CREATE TABLE frames ( -- a stack is the id of its innermost frame, 0 if it has none, NULL if unknown
	id       INTEGER PRIMARY KEY,
	caller   INT NOT NULL, -- an earlier frame, or 0
	function INT NOT NULL REFERENCES functions,
	line     INT NOT NULL,
	position INT NOT NULL
);
CREATE TABLE pools (
	id     INTEGER PRIMARY KEY,
	layer  TEXT NOT NULL,
	device INT NOT NULL -- or -1
);
CREATE TABLE intervals (
	id       INTEGER PRIMARY KEY,
	process  INT NOT NULL REFERENCES processes (id),
	start_ns INT,
	thread   INT NOT NULL,
	stack    INT,
	cause    INT NOT NULL, -- 0: a call; 1: the timer; 2: the end of a time.sleep; 3, 4: the start of a step
	number   INT NOT NULL -- of that step, if the cause is 4
);
CREATE TABLE usage (
	id        INTEGER PRIMARY KEY,
	interval  INT NOT NULL REFERENCES intervals,
	pool      INT NOT NULL REFERENCES pools,
	allocated INT NOT NULL,
	freed     INT NOT NULL,
	peak      INT NOT NULL,
	live      INT NOT NULL
);
CREATE TABLE changes (
	id       INTEGER PRIMARY KEY,
	interval INT NOT NULL REFERENCES intervals,
	pool     INT NOT NULL REFERENCES pools,
	stack    INT,
	bytes    INT NOT NULL,
	blocks   INT NOT NULL
);
CREATE TABLE calls (
	id       INTEGER PRIMARY KEY,
	interval INT NOT NULL REFERENCES intervals,
	function TEXT NOT NULL,
	count    INT NOT NULL,
	failed   INT NOT NULL,
	time_ns  INT NOT NULL
);
CREATE TABLE readings ` + readingSchema + `;
CREATE TABLE shared_files ` + sharedFileSchema + `;

CREATE TABLE cuts ( -- the last ids at points where the file can be trimmed; the first row is where it has been
	id           INTEGER PRIMARY KEY,
	intervals    INT NOT NULL,
	usage        INT NOT NULL,
	changes      INT NOT NULL,
	calls        INT NOT NULL,
	readings     INT NOT NULL,
	shared_files INT NOT NULL,
	ended        INT NOT NULL
);
INSERT INTO cuts VALUES (1, 0, 0, 0, 0, 0, 0, 0);

CREATE TABLE folded_usage ( -- the folded tables stand for the rows that were trimmed
	process   INT NOT NULL REFERENCES processes (id),
	pool      INT NOT NULL REFERENCES pools,
	allocated INT NOT NULL,
	freed     INT NOT NULL,
	peak      INT NOT NULL,
	live      INT NOT NULL,
	UNIQUE (process, pool)
);
CREATE TABLE folded_changes (
	process INT NOT NULL REFERENCES processes (id),
	pool    INT NOT NULL REFERENCES pools,
	stack   INT,
	bytes   INT NOT NULL,
	blocks  INT NOT NULL
);
CREATE UNIQUE INDEX folded_changes_by_origin ON folded_changes (process, pool, ifnull(stack, -1));
CREATE INDEX folded_changes_cancelled ON folded_changes (process) WHERE bytes = 0 AND blocks = 0;
CREATE TABLE folded_calls (
	process  INT NOT NULL REFERENCES processes (id),
	function TEXT NOT NULL,
	count    INT NOT NULL,
	failed   INT NOT NULL,
	time_ns  INT NOT NULL,
	UNIQUE (process, function)
);
CREATE TABLE folded_readings ` + readingSchema + `;
CREATE UNIQUE INDEX folded_readings_by_subject ON folded_readings (process, scope, subject, device);
CREATE TABLE folded_shared_files ` + sharedFileSchema + `;
CREATE UNIQUE INDEX folded_shared_files_by_file ON folded_shared_files (file, inode);
CREATE INDEX folded_shared_files_by_process ON folded_shared_files (process);
CREATE INDEX folded_shared_files_named ON folded_shared_files (creator) WHERE named;
CREATE INDEX folded_shared_files_gone ON folded_shared_files (id) WHERE gone;
`

const readingSchema = `(
	id      INTEGER PRIMARY KEY,
	process INT NOT NULL REFERENCES processes (id),
	time_ns INT,
	scope   TEXT NOT NULL,
	subject TEXT NOT NULL,
	device  INT NOT NULL, -- or -1
	total   INT NOT NULL, -- or -1
	lines   TEXT NOT NULL, -- a JSON object of numbers, as is figures
	figures TEXT NOT NULL,
	note    TEXT NOT NULL
)`

const sharedFileSchema = `( -- of the rows of one file, the latest time wins
	id             INTEGER PRIMARY KEY,
	process        INT NOT NULL REFERENCES processes (id),
	file           INT NOT NULL,
	time_ns        INT,
	inode          INT NOT NULL,
	name           TEXT NOT NULL,
	size           INT NOT NULL,
	creator        INT NOT NULL, -- a PID, or 0
	stack          INT,
	mappers        TEXT NOT NULL, -- a JSON list of PIDs, as is holders
	holders        TEXT NOT NULL,
	named          INT NOT NULL,
	gone           INT NOT NULL,
	unlink         TEXT NOT NULL, -- a JSON object or null, as is failed_unlink
	failed_unlink  TEXT NOT NULL,
	failed_unlinks INT NOT NULL
)`

// nanos is the stored form of a time.
func nanos(t time.Time) any {
	if t.IsZero() {
		return nil
	}
	return t.UnixNano()
}

// jsonText is the stored form of a small value that has parts.
func jsonText(value any) string {
	text, _ := json.Marshal(value) // Numbers, strings and times from the clock always can be.
	return string(text)
}
