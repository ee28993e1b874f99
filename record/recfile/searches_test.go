package recfile

import (
	"database/sql"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/internal/testenv"
	"github.com/memphase/memphase/record"
)

func searchAt(at time.Time) record.Search {
	holder := record.Holder{
		Kind: record.ByGraph, Path: []record.Link{{Text: "rows", Container: "deque", Length: 3, Limit: 8}, {Text: `["é\"]`}},
		Scope: "a local of main",
	}
	return record.Search{
		Time: at, Took: time.Second, Thorough: true, Objects: 7, Note: "partial",
		Holdings: []record.Holding{
			{
				Holder: holder, Pool: gpu, Role: record.Gradient, Bytes: 1 << 40, Blocks: 3, Renewed: true,
				Shares: []record.Share{
					{Stack: beatStacks[1], Bytes: 5, Blocks: 1, First: epoch, Last: at},
					{Stack: nil, Bytes: 6, Blocks: 2},
					{Stack: &record.Stack{}},
				},
			},
			{Holder: record.Holder{Kind: record.ByUnknown}, Pool: host},
		},
		Tensors: []record.TensorGroup{{
			Tensor: record.Tensor{
				Holder: record.Holder{Kind: record.ByGraph, Path: []record.Link{{Text: "loss"}}}, Role: record.OtherRole,
				Shape: record.Shape{Sizes: []int64{8, 4096}, DType: "float32"}, SavedBy: "GeluBackward0", Module: "model.mlp",
			},
			Pool: gpu, Bytes: 1 << 18, Blocks: 2,
		}},
		Containers: []record.ContainerSize{{Holder: record.Holder{Kind: record.ByCycle, Cycle: []string{"A", "dict"}}, Entries: 9, Bytes: 900, Types: []string{"A"}}},
	}
}

func TestLatestSearchesAreKept(t *testing.T) {
	w, path := create(t, t.TempDir())
	other := []record.Search{{Time: epoch, Failure: record.EndedFirst}}
	must(t, w.Write([]record.Update{{Process: record.Process{ID: 2}, Searches: other}}, nil))
	var all []record.Search
	for n := range 3 * record.KeptSearches {
		all = append(all, searchAt(beatTime(n, 0)))
		must(t, w.Write([]record.Update{{Process: record.Process{ID: 1}, Searches: all[n:]}}, nil))
	}
	processes := mustRead(t, path).Processes
	if diff := cmp.Diff(all[len(all)-record.KeptSearches:], processes[1].Searches) + cmp.Diff(other, processes[0].Searches); diff != "" {
		t.Error(diff)
	}
}

func TestTrimLeavesTwoSearches(t *testing.T) {
	w, path := create(t, t.TempDir())
	w.Limit(smallLimit)
	for n := range testenv.Size(100, 50) {
		updates := beat(n)
		for i := range updates {
			if n < 5 {
				updates[i].Searches = []record.Search{searchAt(beatTime(n, 0))}
			}
		}
		must(t, w.Write(updates, nil))
	}
	if diff := cmp.Diff([]record.Search{searchAt(beatTime(3, 0)), searchAt(beatTime(4, 0))}, mustRead(t, path).Processes[0].Searches); diff != "" {
		t.Error(diff)
	}
	var rows int
	must(t, w.db.View(func(db *sql.DB) error { return db.QueryRow("SELECT count(*) FROM searches").Scan(&rows) }))
	if rows != 2*beatRanks {
		t.Errorf("%d are left, though the workers have been forgotten", rows)
	}
}
