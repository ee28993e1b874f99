package detect

import (
	"testing"
	"time"

	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

func TestTensorsLeftAreOfTheFailure(t *testing.T) {
	gpu := record.CUDATensor.On(1)
	failure := &record.Snapshot{Time: time.Unix(100, 0), Pool: record.CUDACache.On(1), Levels: []record.Level{{Pool: gpu, Bytes: 1000}}}
	search := func(second int64, pool record.Pool, allocated, described int64) record.Search {
		return record.Search{
			Breakdowns: []record.Breakdown{{Allocated: record.Allocated{Pool: pool, Time: time.Unix(second, 0), Bytes: allocated}}},
			Tensors:    []record.TensorGroup{{Pool: pool, Bytes: described}, {Pool: record.CPUTensor.On(record.NoDevice), Bytes: gib}},
		}
	}
	// Before it, long after it, when the memory had gone, and of another GPU.
	p := new(observed.Process)
	p.Searches = []record.Search{search(99, gpu, 1000, 900), search(200, gpu, 1000, 900), search(101, gpu, 400, 400), search(101, record.CUDATensor.On(0), 1000, 900)}
	if got := tensorsLeft(p, failure); got != nil {
		t.Errorf("got %+v", got)
	}
	p.Searches = append(p.Searches, search(101, gpu, 900, 10), search(102, gpu, 900, 300), search(103, gpu, 900, 20))
	if got := tensorsLeft(p, failure); len(got) != 1 || got[0].Bytes != 300 {
		t.Errorf("got %+v", got)
	}
}
