package record

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
)

func snapshotAt(at time.Time, occasion Occasion, pool Pool) Snapshot {
	s := Snapshot{
		Time: at, Occasion: occasion, Pool: pool, Stack: beatStacks[0], Levels: []Level{{gpu, 1 << 40}, {host, 3}},
		Stocks: []Stock{{Change{Origin{gpu, beatStacks[1]}, 1 << 40, 7}, epoch, 9, at, beatStacks[0]}, {Change: Change{Origin: Origin{Pool: host}, Bytes: 3}}},
	}
	if occasion == AtFailure {
		s.Shortage = &Shortage{OOMKilled, CgroupScope, "/job", 9, 10, Amounts{`pid 7 ("é")`: 8}, 7, "python", 2, 1 << 33, 8, "raylet"}
	}
	return s
}

// A live diagnosis must have the very snapshots that a later one reads.
func TestLatestSnapshotsOfEachKindAreKept(t *testing.T) {
	w, path := create(t, t.TempDir())
	live := []Snapshot{snapshotAt(epoch, AtPeak, host)}
	must(t, w.Write([]Update{{Process: Process{ID: 1}, Snapshots: live}}, nil))
	for n := range 20 {
		later := []Snapshot{snapshotAt(beatTime(n, 0), []Occasion{Routinely, AtPeak, WhenCrowded, AtFailure}[n%4], gpu)}
		live = AddSnapshots(live, later...)
		must(t, w.Write([]Update{{Process: Process{ID: 1}, Snapshots: later}}, nil))
	}
	if diff := cmp.Diff(live, mustRead(t, path).Processes[0].Snapshots); diff != "" || len(live) != 1+4+2+2+4 {
		t.Errorf("%d are kept: %s", len(live), diff)
	}
}
