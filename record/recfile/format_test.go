package recfile

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/record"
)

// sample returns a copy of the kept recording of a format.
func sample(t *testing.T, version int) string {
	return copyAlone(t, fmt.Sprintf("../../test/e2e/testdata/version%d.db", version))
}

// query returns the first column of a result.
func query(t *testing.T, path, statement string, args ...any) (values []string) {
	t.Helper()
	db, err := openDB(path, "mode=ro&immutable=1")
	must(t, err)
	defer db.Close()
	rows, err := db.Query(statement, args...)
	must(t, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		must(t, rows.Scan(&value))
		values = append(values, value)
	}
	must(t, rows.Err())
	return values
}

// schemaOf leaves out the comments, which a table keeps from the release that made it.
func schemaOf(t *testing.T, path string) []string {
	statements := query(t, path, "SELECT sql FROM sqlite_schema WHERE sql NOT NULL ORDER BY rowid")
	for i, statement := range statements {
		statements[i] = regexp.MustCompile(` *--.*`).ReplaceAllString(statement, "")
	}
	return statements
}

// dump returns all rows of a file as SQL literals, a line each. It uses none of the tables' descriptions.
func dump(t *testing.T, path string) string {
	var lines []string
	for _, name := range query(t, path, "SELECT name FROM sqlite_schema WHERE type = 'table' ORDER BY name") {
		columns := query(t, path, `SELECT format('''%s='' || quote("%s")', name, name) FROM pragma_table_info(?)`, name)
		rows := query(t, path, fmt.Sprintf("SELECT '%s: ' || %s FROM %[1]s ORDER BY rowid", name, strings.Join(columns, " || ' ' || ")))
		if name == "coverage" || name == "losses" {
			slices.Sort(rows) // They come from maps.
		}
		lines = append(lines, rows...)
	}
	return strings.Join(lines, "\n") + "\n"
}

// rewrite writes a recording to a new file.
func rewrite(t *testing.T, rec *record.Recording) string {
	path := filepath.Join(t.TempDir(), "job.db")
	w, err := Create(path, rec.Job)
	must(t, err)
	var updates []record.Update
	for _, h := range rec.Processes {
		updates = append(updates, record.Update{
			Process: h.Process, Intervals: h.Intervals, Readings: h.Readings, SharedFiles: h.SharedFiles, Searches: h.Searches, Snapshots: h.Snapshots, Maps: h.Maps,
		})
	}
	must(t, w.Write(updates, rec.Sent))
	must(t, w.Close(rec.Job.End))
	return path
}

func TestSchemaExtendsThatOfFormat4(t *testing.T) {
	_, path := create(t, t.TempDir())
	since := func(statement string) bool {
		return slices.ContainsFunc([]string{"slowdowns", " maps", "blindspots", "assignments"}, func(table string) bool { return strings.Contains(statement, table) })
	}
	if diff := cmp.Diff(schemaOf(t, sample(t, 4)), slices.DeleteFunc(schemaOf(t, path), since)); diff != "" {
		t.Error(diff)
	}
}

// Each sum is of the rows that the last memphase of format 4 stored when it read a sample and
// wrote it again. Unlike a dump of the model, they do not change with the model's names or shape.
func TestSamplesReadAsBefore(t *testing.T) {
	for version, want := range map[int]string{
		1: "af4bcefd8c283ecdac488c56e7cfa338a4eb5ca2e1f2cc75a9c5ce23517d407e",
		2: "b2a1462e72b0d7c7c114e956e3b21834ef5dd3511ee9076e723456ab82fdb51f",
		3: "a8933431dbf1ad16d88c9b6c1db8ca7fd321449eafed585a76a9a5fb58badc30",
		4: "eecb86f2a38086a2a299c4545592c0223982f69ded210ccd7fa2ca822c084bf1",
	} {
		rows := dump(t, rewrite(t, mustRead(t, sample(t, version))))
		if got := fmt.Sprintf("%x", sha256.Sum256([]byte(rows))); got != want {
			t.Errorf("format %d: the sum is %s, want %s", version, got, want)
		}
	}
}

func TestOlderFormatsAreMigratedOnlyToBeContinued(t *testing.T) {
	_, fresh := create(t, t.TempDir())
	for version := 1; version < formatVersion; version++ {
		t.Run(fmt.Sprint(version), func(t *testing.T) {
			path := sample(t, version)
			wantVersion := func(want int) {
				t.Helper()
				if got := query(t, path, "PRAGMA user_version")[0]; got != fmt.Sprint(want) {
					t.Fatalf("the format is %s, want %d", got, want)
				}
			}
			before := mustRead(t, path)
			must(t, MarkSent(path, []record.Sent{{Process: before.Processes[0].Process.ID}}))
			wantVersion(version)

			w, _, err := Append(path)
			must(t, err)
			added := &record.History{Process: record.Process{ID: 999}, Searches: []record.Search{searchAt(epoch)}}
			must(t, w.Write([]record.Update{{Process: added.Process, Searches: added.Searches}}, nil))
			must(t, w.Close(epoch))
			wantVersion(formatVersion)
			if !reflect.DeepEqual(append(before.Processes, added), mustRead(t, path).Processes) {
				t.Error("the processes differ")
			}
			if diff := cmp.Diff(schemaOf(t, fresh), schemaOf(t, path)); diff != "" {
				t.Error(diff)
			}
			if digest, err := ReadDigest(path); err != nil || digest != nil {
				t.Errorf("%d bytes of the older format's digest are left (%v)", len(digest), err)
			}
		})
	}
}

// everyField returns a recording that sets every stored field.
func everyField() *record.Recording {
	at := func(second int) time.Time { return epoch.Add(time.Duration(second) * time.Second) }
	function := &record.Function{
		Kind: record.Range, File: "job.py", Name: "Trainer.step", Module: "/bin/job",
		Unqualified: true, Wrapper: true, Resumable: true, Loops: []record.Loop{{First: 2, Last: 90, Line: 3}},
		Assignments: []record.Assignment{{First: 4, Last: 8, Variable: "loss"}},
	}
	stack := &record.Stack{Frames: []record.Frame{{Function: function, Line: 4, Position: 12}}}
	change := record.Change{Origin: record.Origin{Pool: gpu, Stack: stack}, Bytes: 13, Blocks: 14}

	search := searchAt(at(5))
	search.Failure, search.Holdings[0].Setter = "failed", stack
	search.Holdings[0].Path[1].Type, search.Holdings[0].Path[1].Own = "Trainer", true
	search.Breakdowns = []record.Breakdown{{
		Allocated: record.Allocated{Pool: gpu, Time: at(7), Bytes: 31, Blocks: 32},
		Parts: []record.Part{{
			Holder: record.Holder{Kind: record.ByReference, Path: []record.Link{{Text: "model"}}},
			Role:   record.Parameter, Bytes: 26, Blocks: 27, Unseen: 25, Foreign: true,
		}},
	}}
	job := testJob
	job.End, job.MaxOverhead = at(9), 0.05
	return &record.Recording{
		Job:  job,
		Sent: []record.Sent{{Endpoint: "http://a", Process: 2, Through: at(1), Findings: []string{"leak"}}},
		Processes: []*record.History{{
			Process: record.Process{
				ID: 2, Parent: 1, PID: 4007, Name: "train.py", Rank: 3, Python: "3.12", Late: true,
				Start: at(0), End: at(8), Ending: record.Killed, Status: 9,
				Identity: record.Identity{
					Job: "a", JobName: "b", Launcher: "c", Allocation: "d", Role: "e", RankFrom: "f", WorldSize: 8, Worker: true,
					UID: 1000, InnerPID: 7, ContainerID: "g", PodUID: "h", PodName: "i", PodNamespace: "j", TraceParent: "k",
				},
				Coverage:       map[record.Layer]record.Coverage{record.Heap: record.Windows},
				StoragesListed: true, Slowdown: record.Slowdown{Lost: time.Second, Measured: true, Helpers: 2, HelperLosses: 3, Leader: 4},
				Notes:   []string{"note"},
				Unseen:  []record.Blindspot{record.BeneathROCm},
				Lost:    map[record.Loss]int64{record.LostStack: 3},
				Sources: []record.Source{{File: "job.py", Line: 4, Text: "x = 1"}},
			},
			Intervals: []record.Interval{{
				Start: at(2), Thread: 4008, Stack: stack, Cause: record.ByNumberedStep, StepNumber: 5,
				Usage:   []record.Usage{{Pool: gpu, Allocated: 6, Freed: 7, Peak: 8, Live: 9}},
				Changes: []record.Change{change},
				Calls:   []record.Call{{Function: "cuMemAlloc_v2", Count: 10, Failed: 11, Time: 12}},
			}},
			Readings: []record.Reading{{
				Time: at(3), Scope: record.GPUScope, Subject: "GPU-0", Device: 1, Total: 15,
				Lines: record.Amounts{record.Traced: 16}, Figures: record.Amounts{record.Limit: 17}, Note: "partial",
			}},
			SharedFiles: []record.SharedFile{{
				ID: 18, Time: at(4), Inode: 19, Name: "/dev/shm/a", Size: 20, Creator: 4007, Stack: stack,
				Mappers: []int{21}, Holders: []int{22}, Named: true, Gone: true, FailedUnlinks: 23,
				Unlink:       &record.Unlink{Time: at(4).UTC(), PID: 24, Program: "rm", Outside: true},
				FailedUnlink: &record.Unlink{Time: at(5).UTC(), PID: 25, Program: "python", Errno: 2},
			}},
			Searches:  []record.Search{search},
			Snapshots: []record.Snapshot{snapshotAt(at(6), record.AtFailure, gpu)},
			Maps:      []record.RecordedMap{mapAt(at(6), record.AtFailure, stack)},
		}},
	}
}

// testdata/rows.txt is part of the format: it changes only with formatVersion, whatever is renamed in Go.
func TestStoredNamesAndValues(t *testing.T) {
	want, err := os.ReadFile("testdata/rows.txt")
	must(t, err)
	path := rewrite(t, everyField())
	if diff := cmp.Diff(string(want), dump(t, path)); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff(everyField(), mustRead(t, path)); diff != "" {
		t.Error(diff)
	}
}

// Without a tag, encoding/json would store the name of the Go field.
func TestJSONMembersAreNamedByTags(t *testing.T) {
	var check func(reflect.Type)
	check = func(typ reflect.Type) {
		switch {
		case typ.Kind() == reflect.Pointer || typ.Kind() == reflect.Slice || typ.Kind() == reflect.Map:
			check(typ.Elem())
		case typ.Kind() == reflect.Struct && typ != reflect.TypeFor[time.Time]():
			for field := range typ.Fields() {
				if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name == "" && !field.Anonymous {
					t.Errorf("%s.%s has no stored name", typ, field.Name)
				}
				check(field.Type)
			}
		}
	}
	for _, stored := range []any{storedIdentity{}, storedUnlink{}, storedHolding{}, storedContainerSize{}, storedLevel{}, storedLiveMemory{}, storedPressureEvent{}} {
		check(reflect.TypeOf(stored))
	}
}
