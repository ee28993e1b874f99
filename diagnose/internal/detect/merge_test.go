package detect

import (
	"testing"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

func TestGarbageGivesItsLineToGrowthWithNone(t *testing.T) {
	pool := record.CUDATensor.On(0)
	rise := diagnose.Finding{Kind: diagnose.WaitingForGC, Severity: diagnose.Problem, Pool: pool, Bytes: 800, BytesPerStep: 80}
	rise.AddEvidence(diagnose.TotalRise{Of: diagnose.GPUTensors, Bytes: rise.Bytes})
	site := record.Frame{Function: &record.Function{Name: "score"}, Line: 45}

	for piled, wanted := range map[int64]int{1000: 1, 100: 2} {
		var all explained
		all.add(rise)
		mergeGarbage(&all, diagnose.Finding{Kind: diagnose.WaitingForGC, Severity: diagnose.Note, Pool: pool, Bytes: piled, Site: site})
		if len(all.findings) != wanted {
			t.Fatalf("a pile of %d bytes leaves %d findings, want %d", piled, len(all.findings), wanted)
		}
		if f := all.findings[0]; f.Severity != diagnose.Problem || f.BytesPerStep != rise.BytesPerStep || (f.Site == site) != (wanted == 1) {
			t.Errorf("with a pile of %d bytes, the growth is %+v", piled, f)
		}
	}
}
