package torch

import (
	"testing"

	"github.com/memphase/memphase/record"
	"github.com/memphase/memphase/tracer/internal/caching"
)

func TestTornListMakesNoMap(t *testing.T) {
	used := caching.Block{Address: 4096, Size: 1024, State: caching.Allocated, First: true}
	for free, want := range map[caching.Block]bool{
		{Address: 5120, Size: 512}: true, {Address: 4608, Size: 1024}: false, {Address: 5120}: false, {Address: 5120, Size: 1 << 60}: false,
	} {
		if _, ok := segmentsOf([]caching.Block{used, free}, func(int) *record.Stack { return nil }); ok != want {
			t.Errorf("with %+v: got %t", free, ok)
		}
	}
}
