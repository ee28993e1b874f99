package heapsampler

import (
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

func TestGrowthThatNoProbeHasSeenAsksForAWindow(t *testing.T) {
	remainder := diagnose.Finding{Severity: diagnose.Problem, Pool: record.Heap.OnHost(), BytesPerStep: 4 << 20, Evidence: []diagnose.Fact{diagnose.TotalRise{}}}
	sampled, mapped := remainder, remainder
	sampled.Evidence, mapped.Pool = nil, record.Mmap.OnHost()

	p := &observed.Process{Timeline: new(series.Timeline)}
	if got := growthSince(p, []diagnose.Finding{remainder, sampled, mapped}, 1); got != remainder.BytesPerStep {
		t.Errorf("the heap grows by %d a step, want %d", got, remainder.BytesPerStep)
	}
}
