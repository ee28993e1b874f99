package torch

import (
	"reflect"
	"testing"

	"github.com/memphase/memphase/tracer/internal/attribution"
	"github.com/memphase/memphase/tracer/internal/caching"
)

func TestDivideCache(t *testing.T) {
	const mib = 1 << 20
	var blocks []caching.Block
	var births []attribution.Birth
	var end uint64
	add := func(size int64, b caching.Block, birth attribution.Birth) {
		b.Address, b.Size = end, size*mib
		blocks, births, end = append(blocks, b), append(births, birth), b.End()
	}
	none, older, newer := attribution.Birth{}, attribution.Birth{Stack: 10, Interval: 1}, attribution.Birth{Stack: 11, Interval: 2}
	add(100, caching.Block{First: true}, none)
	add(1, caching.Block{First: true, State: caching.Allocated}, newer)
	add(30, caching.Block{}, none)
	add(1, caching.Block{State: caching.Allocated}, older)
	add(8, caching.Block{}, none)
	add(5, caching.Block{First: true, State: caching.Waiting}, none)
	add(15, caching.Block{}, none)
	add(2, caching.Block{First: true, State: caching.Allocated, Private: true}, newer)
	add(18, caching.Block{Private: true}, none)

	// A segment of 40 MiB is not in the list.
	got := divideCache(blocks, births, int64(end)+40*mib, 20*mib)
	want := cacheDivision{idle: 100 * mib, fragments: 53 * mib, private: 58 * mib, waiting: 5 * mib, fitting: 130 * mib, pins: []pin{{older, 38 * mib}}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
