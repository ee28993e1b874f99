package alloctable

import (
	"testing"

	"github.com/memphase/memphase/record"
)

// In each case PyTorch has reserved ten granules before the attach: an engine's six, a graph's one, and three in the default pool.
func TestEngineFromBeforeTheAttach(t *testing.T) {
	const context = 2
	weights, kv, graph, other := granules(10, 2), granules(12, 4), granules(20, 1), granules(30, 3)
	type step struct {
		call func(*Table)
		// held is in granules.
		held int64
	}
	sleep := func(r Range) func(*Table) {
		return func(a *Table) {
			a.Driver.Withdraw(r, false)
			a.Driver.ReleaseHandle(r.Start)
		}
	}
	wake := func(r Range) func(*Table) { return func(a *Table) { mapPages(a, r, r.Start, stackA) } }
	report := func(reserved int64) func(*Table) {
		return func(a *Table) { a.Cache.Reserved(gpu, reserved*granule, Range{}) }
	}
	nvml := func(held int64) func(*Table) {
		return func(a *Table) {
			traced, _ := a.OnDevice()
			a.Cache.Bound(gpu, traced[gpu]-(held+context)*granule)
		}
	}
	survey := func(a *Table) { a.Cache.AddPrivate(gpu, []Range{weights, kv, graph}, 1) }
	// The release is drained before PyTorch reports it.
	free := func(r Range) func(*Table) {
		return func(a *Table) {
			a.Driver.Free(r.Start, DeviceMemory, false)
			a.Take(0)
		}
	}

	for name, steps := range map[string][]step{
		"awake":               {{nvml(10), 10}, {sleep(weights), 8}, {sleep(kv), 4}, {report(10), 4}, {nvml(4), 4}, {survey, 4}, {wake(kv), 8}, {wake(weights), 10}},
		"asleep":              {{nvml(4), 3}, {survey, 3}, {nvml(4), 3}, {wake(weights), 5}, {wake(kv), 9}, {nvml(10), 10}, {sleep(kv), 6}, {nvml(6), 6}},
		"asleep without NVML": {{wake(weights), 10}, {wake(kv), 10}, {report(10), 10}, {sleep(weights), 8}, {sleep(kv), 4}},
		"half asleep":         {{nvml(6), 3}, {sleep(weights), 3}, {wake(kv), 7}, {nvml(8), 8}},
		"wakes in halves":     {{sleep(kv), 6}, {wake(granules(14, 2)), 8}, {wake(granules(12, 2)), 10}, {report(10), 10}},
		"keeps its handles":   {{func(a *Table) { a.Driver.MapHandle(kv, 1) }, 10}, {sleep(kv), 6}, {wake(kv), 10}},
		"empty_cache":         {{sleep(weights), 8}, {free(other), 8}, {report(7), 5}, {wake(weights), 7}},
		"a release is no nap": {{free(other), 10}, {nvml(7), 10}, {report(7), 7}, {nvml(7), 7}},
		"given up":            {{sleep(kv), 6}, {report(6), 6}, {wake(kv), 10}, {report(6), 10}},
		"the graph goes":      {{free(graph), 10}, {report(9), 9}, {wake(graph), 10}, {report(9), 10}},
	} {
		t.Run(name, func(t *testing.T) {
			a := New(0)
			survey(a)
			report(10)(a)
			for i, s := range steps {
				s.call(a)
				if held, _ := a.OnDevice(); held[gpu] != s.held*granule {
					t.Fatalf("after step %d the GPU holds %d granules, want %d", i, held[gpu]/granule, s.held)
				}
			}
		})
	}
}

func TestPoolThatIsMadeInAPause(t *testing.T) {
	a, b := New(0), balance{}
	at, later := granules(10, 1), granules(20, 1)
	mapPages(a, at, handle, stackA)
	a.Cache.Reserved(gpu, granule, Range{})
	a.At(Moment{Time: 2})
	a.Driver.Acquire(DeviceMemory, later, gpu, stackB)
	a.At(Moment{})
	// The list is older than the second block, which has the address of a segment that has gone.
	a.Cache.AddPrivate(gpu, []Range{at, later}, 1)
	for _, e := range a.Take(2) {
		b.add(e.Origin, e.Bytes, e.Blocks)
	}
	b.expect(t, balance{cache: {granule, 0}, segmentA: {granule, 1}, onGPU(record.CUDADriver, stackB): {granule, 1}})
}

func TestSecondSleepNeedsNoReport(t *testing.T) {
	a, at := New(0), granules(10, 1)
	mapPages(a, at, handle, stackA)
	a.Cache.Reserved(gpu, granule, at)
	for _, busy := range []bool{true, false} {
		a.Driver.Withdraw(at, busy)
		if a.Level(unmapped.Pool) != granule || !a.Cache.Unmapped(at.Start+512) || a.Cache.Unmapped(at.end()) {
			t.Errorf("with busy %t, %d bytes are unmapped", busy, a.Level(unmapped.Pool))
		}
		mapPages(a, at, handle, stackA)
	}
}

func TestFreedSegmentIsNotTakenForAnEngines(t *testing.T) {
	a, freed, engine := New(0), granules(10, 1), granules(20, 2)
	a.Driver.Acquire(DeviceMemory, freed, gpu, stackA)
	mapPages(a, engine, handle, stackA)
	a.Cache.Reserved(gpu, 4*granule, granules(10, 12))
	// One empty_cache frees a segment of the table's and an older one.
	a.Driver.Free(freed.Start, DeviceMemory, false)
	a.Driver.Free(30*granule, DeviceMemory, false)
	a.Cache.Reserved(gpu, 2*granule, Range{})
	a.Driver.Acquire(DeviceMemory, freed, gpu, stackA)
	a.Cache.Reserved(gpu, 3*granule, freed)
	// No report comes between a sleep and the next empty_cache.
	a.Driver.Withdraw(engine, false)
	a.Driver.Free(freed.Start, DeviceMemory, false)
	a.Cache.Reserved(gpu, 2*granule, Range{})
	expectOnGPU(t, a, 0)
}
