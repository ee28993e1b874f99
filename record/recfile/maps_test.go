package recfile

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/memphase/memphase/record"
)

func mapAt(at time.Time, trigger record.Trigger, stack *record.Stack) record.RecordedMap {
	first := record.Segment{Address: 0x7f0000000000, Stream: 0x1010, Small: true}
	first.Append(record.Block{Size: 512, Requested: 4, State: record.BlockAllocated, Stack: stack})
	first.Append(record.Block{Size: 1024, State: record.BlockWaiting})
	first.Append(record.Block{Size: 512, Requested: 512, State: record.BlockAllocated})
	second := record.Segment{Address: 0x7f4000000000, Expandable: true, Pool: record.SomePrivatePool}
	second.Append(record.Block{Size: 1 << 36, State: record.BlockFree})
	return record.RecordedMap{
		GPUMap:  record.GPUMap{Device: 1, Time: at, Exact: true, Segments: []record.Segment{first, second}},
		Trigger: trigger, Wanted: 1 << 33, Missing: 2 << 20,
	}
}

func TestLatestMapOfEachKindIsKept(t *testing.T) {
	w, path := create(t, t.TempDir())
	var live []record.RecordedMap
	for n := range 12 {
		m := mapAt(beatTime(n, 0), []record.Trigger{record.AtPeak, record.AtFailure}[n%2], beatStacks[0])
		m.Device = n % 3
		live = record.AddMaps(live, m)
		must(t, w.Write([]record.Update{{Process: record.Process{ID: 1}, Maps: []record.RecordedMap{m}}}, nil))
	}
	if diff := cmp.Diff(live, mustRead(t, path).Processes[0].Maps); diff != "" || len(live) != 6 || !live[0].Time.Equal(beatTime(6, 0)) {
		t.Errorf("%d are kept: %s", len(live), diff)
	}
}

func TestDamagedMapIsRefused(t *testing.T) {
	for name, data := range map[string][]byte{
		"nothing": {}, "cut short": {1, 9, 0, 0, 2, 8, 0}, "no block": {1, 9, 0, 0, 0}, "an empty block": {1, 9, 0, 0, 1, 0, 0},
		"no such state": {1, 9, 0, 0, 1, 8, 3}, "a negative request": {1, 9, 0, 0, 1, 8, 2, 9, 0}, "left over": {0, 0},
		"too many": {0xff, 0xff, 0xff, 0xff, 0x0f},
	} {
		d := newDecoder()
		if decodeSegments(d, data); d.err("maps") == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
