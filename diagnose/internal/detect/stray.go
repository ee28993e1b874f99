package detect

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// strayingRanks stands for the number of ranks that leave tensors on the same GPU, as each process sees only its own share.
const strayingRanks = 4

// strayTensors proposes the tensors on a GPU that the process does not work on.
func strayTensors(in *Input) []candidate {
	p := in.Process
	var findings []diagnose.Finding
	for _, x := range in.pressures {
		if f, ok := straysIn(p, x.Snapshot, x.Pool.Device); ok && x.covers(f.Pool) && x.matters(strayingRanks*f.Bytes) {
			findings = append(findings, x.blame(f))
		}
	}
	if s := lastRoutineSnapshot(p); s != nil {
		for _, l := range s.Levels {
			if l.Pool.Layer != record.CUDATensor {
				continue
			}
			if f, ok := straysIn(p, s, l.Pool.Device); ok {
				findings = append(findings, ifNoteworthy(f)...)
			}
		}
	}
	return propose(strayPriority, findings...)
}

func straysIn(p *observed.Process, s *record.Snapshot, device int) (diagnose.Finding, bool) {
	pool, t := record.Pool{Layer: record.CUDATensor, Device: device}, p.Timeline
	homes := trainingGPUs(t)
	// A rank may be waiting for the one that failed, and have only its model to show.
	guessed := homes == nil && s.Trigger == record.AtFailure && s.Pressure.PID != p.PID
	for _, l := range s.Levels {
		if guessed && l.Pool.Layer == record.CUDATensor && l.Pool != pool {
			homes = append(homes, l.Pool.Device)
		}
	}
	busy := !t.NoLoop && usageIn(t.Totals.Boundary().Usage, pool).Allocated > usageIn(t.Totals.Settled().Usage, pool).Allocated
	if homes == nil || slices.Contains(homes, device) || busy || lacksOrigins(p, s, pool) {
		return diagnose.Finding{}, false
	}
	// Without the allocator's counters, tensors that have lived into a pause may be long gone.
	sites := sitesIn(p, s, func(k *record.LiveMemory) bool {
		return k.Pool == pool && (k.Stack != nil || t.Gaps.First == 0 || p.Lists(pool.Layer))
	})
	if len(sites) == 0 {
		return diagnose.Finding{}, false
	}

	f, blocks := joined(diagnose.HeldAcrossPhase, sites)
	f.Confidence, f.Advice.Remedy = confidence(p, guessed), diagnose.LoadOnOwnDevice
	f.AddEvidence(diagnose.OnOtherGPU{Tensors: blocks, Device: device, Home: homes[0], Step: p.StepNumberAt(s.Time)})
	holder.OfSteady(p, &f).Apply(&f)
	return f, true
}

// trainingGPUs returns the GPUs on which a pass or an update has allocated.
func trainingGPUs(t *series.Timeline) (devices []int) {
	for _, ph := range t.Phases() {
		for _, u := range ph.Usage {
			if u.Pool.Layer == record.CUDATensor && u.Allocated > 0 && phase.Ends(ph.Path, "forward", "backward", "optimizer") {
				devices = append(devices, u.Pool.Device)
			}
		}
	}
	return devices
}
