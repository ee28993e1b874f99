package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// findHeld finds tensors of a forward or backward pass that were still there after
// the update, when their room was needed.
func (q *inquiry) findHeld() {
	for _, x := range q.pressures {
		for _, s := range append([]*record.Snapshot{x.Snapshot}, q.peaksBehind(&x)...) {
			for _, f := range q.heldIn(s) {
				if x.covers(f.Pool) && x.matters(f.Bytes) {
					x.blame(&f)
					q.add(f)
				}
			}
		}
	}
	for _, s := range q.peaks() {
		for _, f := range q.heldIn(s) {
			if peak := s.Level(s.Pool.Layer, s.Pool.Device); peak > 0 && f.Bytes >= peak/10 {
				f.Evidence += fmt.Sprintf("; that is %d%% of the peak", 100*f.Bytes/peak)
				q.remark(f)
			}
		}
	}
}

// peaksBehind returns those that brought a limit so near. Its own snapshot comes a moment late.
func (q *inquiry) peaksBehind(x *pressure) []*record.Snapshot {
	return slices.DeleteFunc(q.peaks(), func(s *record.Snapshot) bool {
		alone := x.Shortage.Scope == record.DeviceScope && !x.shared
		return x.failed() || !x.covers(s.Pool) || !alone && x.Time.Sub(s.Time).Abs() > stale
	})
}

// heldIn returns one finding for each pool and phase of birth.
func (q *inquiry) heldIn(s *record.Snapshot) (findings []Finding) {
	t, now := q.Timeline, "a phase that is not known"
	if s.Stack != nil {
		now = t.PhaseOf(s.Stack)
	}
	step := t.StepAt(s.Time)
	lots := q.lots(s, func(k *record.Stock) bool {
		if !k.Pool.Layer.IsTensors() || k.Stack == nil || inPause(s) {
			return false
		}
		born := t.StepAt(k.Latest)
		outlived := t.UpdatedBetween(k.Latest, s.Time) || !t.Windows && born < step
		if phase.Ends(t.PhaseOf(k.Stack), "backward") {
			return outlived && !phase.Ends(now, "backward", "optimizer")
		}
		// What a forward pass made long ago is a cache or a workspace.
		return outlived && phase.Ends(t.PhaseOf(k.Stack), "forward") && !t.Windows && born >= step-1
	})
	lots = slices.DeleteFunc(lots, func(l *lot) bool { return q.isTaken(&l.Finding) })

	for len(lots) > 0 {
		var same []*lot
		first := lots[0]
		lots = slices.DeleteFunc(lots, func(l *lot) bool {
			alike := l.Pool == first.Pool && l.Phase == first.Phase
			if alike {
				same = append(same, l)
			}
			return alike
		})
		f, blocks := joined(HeldAcrossPhase, same)
		past := "the end of its step"
		if t.UpdatedBetween(first.latest, s.Time) {
			past = "the optimizer's update"
		}
		f.Evidence = fmt.Sprintf("%s, born in %s, outlived %s and were still there in %s, in %s; constant, not growing",
			english.Plural(int(blocks), "tensor", ""), q.stepName(first.latest), past, now, q.stepName(s.Time))
		if phase.Ends(f.Phase, "backward") {
			f.Advice = "call optimizer.zero_grad(set_to_none=True) straight after optimizer.step(), and before any offload; " +
				"it costs nothing, as the next backward pass makes the gradients anew"
		} else {
			f.Confidence = q.certainty(true)
			f.Advice = "del the variable that keeps this output once it has been used, or move the work into a function that returns only what is needed"
		}
		q.nameSteadyHolder(&f)
		findings = append(findings, f)
	}
	return findings
}

// findStrays finds tensors on a GPU that the process does not work on.
func (q *inquiry) findStrays() {
	for _, x := range q.pressures {
		// Each rank has only a share.
		if f, ok := q.straysIn(x.Snapshot, x.Pool.Device); ok && x.covers(f.Pool) && x.matters(4*f.Bytes) {
			x.blame(&f)
			q.add(f)
		}
	}
	if s := q.lastSnapshot(); s != nil {
		for _, l := range s.Levels {
			if f, ok := q.straysIn(s, l.Pool.Device); ok && l.Pool.Layer == record.CUDATensor {
				q.remark(f)
			}
		}
	}
}

func (q *inquiry) straysIn(s *record.Snapshot, device int) (Finding, bool) {
	pool, t := record.Pool{Layer: record.CUDATensor, Device: device}, q.Timeline
	var homes []int
	for _, ph := range t.Phases() {
		for _, u := range ph.Usage {
			if u.Pool.Layer == record.CUDATensor && u.Allocated > 0 && phase.Ends(ph.Path, "forward", "backward", "optimizer") {
				homes = append(homes, u.Pool.Device)
			}
		}
	}
	// A rank may be waiting for the one that failed, and have only its model to show.
	guessed := homes == nil && s.Occasion == record.AtFailure && s.Shortage.PID != q.PID
	for _, l := range s.Levels {
		if guessed && l.Pool.Layer == record.CUDATensor && l.Pool != pool {
			homes = append(homes, l.Pool.Device)
		}
	}
	busy := !t.Windows && usageIn(t.Boundary().Usage, pool).Allocated > usageIn(t.Settled().Usage, pool).Allocated
	// Those that have lived into a pause may be long gone.
	lots := q.lots(s, func(k *record.Stock) bool {
		return k.Pool == pool && !inPause(s) && (k.Stack != nil || t.Watch.FirstGap == 0)
	})
	if homes == nil || slices.Contains(homes, device) || busy || len(lots) == 0 {
		return Finding{}, false
	}

	f, blocks := joined(HeldAcrossPhase, lots)
	f.Confidence = q.certainty(guessed)
	f.Evidence = fmt.Sprintf("%s on GPU %d, a device that this process does not train on: it works on GPU %d; they were still there in %s",
		english.Plural(int(blocks), "tensor", ""), device, homes[0], q.stepName(s.Time))
	f.Advice = `load with map_location="cpu" or the rank's own device, call torch.cuda.set_device first, and del the loaded copy afterwards; ` +
		"a saved tensor goes back to the GPU that it was saved from"
	q.nameSteadyHolder(&f)
	return f, true
}

// nameSteadyHolder is [Process.nameHolder] for memory that does not grow.
func (p *Process) nameSteadyHolder(f *Finding) {
	for i, s := range slices.Backward(p.Searches) {
		keepers, _, _ := p.keepersOf(f, &p.Searches[i], false)
		own := f.Bytes
		for _, part := range f.Also {
			own -= part.Bytes
		}
		var texts []string
		named := leading(keepers, own)
		for _, k := range named {
			texts = append(texts, k.describe(nil, nil))
		}
		if named != nil {
			f.Hold, f.Holder, f.HolderStep = named[0].Kind, strings.Join(texts, ", and by "), p.stepOf(s.Time)
			return
		}
	}
}

func usageIn(usage []phase.Usage, pool record.Pool) (u phase.Usage) {
	if i := slices.IndexFunc(usage, func(u phase.Usage) bool { return u.Pool == pool }); i >= 0 {
		return usage[i]
	}
	return u
}
