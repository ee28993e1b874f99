package detect

import (
	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
)

// setPaces gives the findings that grow their rates in real time. On the host, those are shares of the measured total's.
func (in *Input) setPaces(findings []diagnose.Finding) {
	t, host := in.Process.Timeline, &in.Growth.Totals[0]
	var claimed float64
	for _, part := range growingParts(host, findings) {
		claimed += float64(part.BytesPerStep)
	}
	for i := range findings {
		// The first step, which is slow, is left out.
		f, from := &findings[i], max(findings[i].FirstStep-1, 1)
		elapsed := t.EndOf(t.Count).Sub(t.EndOf(from)).Seconds()
		if !f.Grows() || elapsed <= 0 {
			continue
		}
		f.BytesPerSecond = float64(f.BytesPerStep) * float64(t.Count-from) / elapsed
		if growingParts(host, findings[i:i+1]) == nil {
			continue
		}
		_, merged := diagnose.FactIn[diagnose.StepsMerged](f.Evidence)
		// A small leak can hide in pages that were resident already. A total that is too slow for a large one must be sure to show it.
		measured := host.Shape == growth.Steady && (host.PerStep > claimed/2 || f.Bytes >= noteworthy && host.WouldShow(f))
		switch {
		case measured && merged:
			f.BytesPerSecond = host.PerSecond * float64(f.BytesPerStep) / claimed
		case measured:
			f.BytesPerSecond = host.PerSecond * float64(f.BytesPerStep) / max(claimed, host.PerStep)
			if share := host.PerStep / claimed; share < 0.5 {
				f.AddEvidence(diagnose.MostlyUntouched{Share: share})
			}
		case merged:
			f.BytesPerSecond = float64(f.Bytes) / elapsed
		}
	}
}
