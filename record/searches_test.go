package record

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func searchAt(at time.Time) Search {
	holder := Holder{Kind: ByGraph, Path: []Link{{"rows", "deque", 3, 8, "", false}, {Text: `["é\"]`}}, Scope: "a local of main"}
	return Search{
		Time: at, Took: time.Second, Thorough: true, Objects: 7, Note: "partial",
		Holdings: []Holding{
			{holder, gpu, Gradient, 1 << 40, 3, true, []Share{{beatStacks[1], 5, 1, epoch, at}, {nil, 6, 2, time.Time{}, time.Time{}}, {Stack: &Stack{}}}},
			{Holder: Holder{Kind: ByUnknown}, Pool: host},
		},
		Hoards: []Hoard{{Holder{Kind: ByCycle, Cycle: []string{"A", "dict"}}, 9, 900, []string{"A"}}},
	}
}

func TestLatestSearchesAreKept(t *testing.T) {
	w, path := create(t, t.TempDir())
	other := []Search{{Time: epoch, Failure: EndedFirst}}
	must(t, w.Write([]Update{{Process: Process{ID: 2}, Searches: other}}, nil))
	var all []Search
	for n := range 3 * KeptSearches {
		all = append(all, searchAt(beatTime(n, 0)))
		must(t, w.Write([]Update{{Process: Process{ID: 1}, Searches: all[n:]}}, nil))
	}
	processes := mustRead(t, path).Processes
	if diff := cmp.Diff(all[len(all)-KeptSearches:], processes[1].Searches) + cmp.Diff(other, processes[0].Searches); diff != "" {
		t.Error(diff)
	}
}

func TestTrimLeavesTwoSearches(t *testing.T) {
	w, path := create(t, t.TempDir())
	w.Limit(smallLimit)
	for n := range 100 {
		updates := beat(n)
		for i := range updates {
			if n < 5 {
				updates[i].Searches = []Search{searchAt(beatTime(n, 0))}
			}
		}
		must(t, w.Write(updates, nil))
	}
	if diff := cmp.Diff([]Search{searchAt(beatTime(3, 0)), searchAt(beatTime(4, 0))}, mustRead(t, path).Processes[0].Searches); diff != "" {
		t.Error(diff)
	}
	var rows int
	must(t, w.store.db.QueryRow("SELECT count(*) FROM searches").Scan(&rows))
	if rows != 2*beatRanks {
		t.Errorf("%d are left, though the workers have been forgotten", rows)
	}
}

func TestVersion1IsMigratedOnlyToBeContinued(t *testing.T) {
	data, err := os.ReadFile("../test/e2e/testdata/version1.db")
	must(t, err)
	path := filepath.Join(t.TempDir(), "old.db")
	must(t, os.WriteFile(path, data, 0o600))
	wantVersion := func(want uint32) {
		t.Helper()
		data, err := os.ReadFile(path)
		must(t, err)
		if got := binary.BigEndian.Uint32(data[60:]); got != want {
			t.Fatalf("the format is %d, want %d", got, want)
		}
	}
	before := mustRead(t, path)
	must(t, MarkSent(path, []Sent{{Process: before.Processes[0].Process.ID}}))
	wantVersion(1)

	w, _, err := Append(path)
	must(t, err)
	added := &History{Process: Process{ID: 999}, Searches: []Search{searchAt(epoch)}}
	must(t, w.Write([]Update{{Process: added.Process, Searches: added.Searches}}, nil))
	must(t, w.Close(epoch))
	wantVersion(formatVersion)
	if diff := cmp.Diff(append(before.Processes, added), mustRead(t, path).Processes); diff != "" {
		t.Error(diff)
	}
}
