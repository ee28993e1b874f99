package detect

import (
	"slices"
	"strings"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// setUpCopies proposes the tensors that set-up loaded or copied onto a GPU beside the model's own, and
// that were still there when their room was needed.
func setUpCopies(in *Input) (candidates []candidate) {
	p := in.Process
	for _, x := range in.pressures {
		if x.Pressure.Scope != record.DeviceScope {
			continue
		}
		for _, f := range x.blameInvolved(copiesIn(p, x.Snapshot, record.CUDATensor.On(x.Pool.Device))) {
			candidates = append(candidates, propose(setUpCopyPriority, f)...)
		}
	}
	return candidates
}

// modelShare divides a copy, to give the least that the model itself has. A checkpoint can have
// two moments of the optimizer's beside each weight, all in twice the precision.
const modelShare = 6

func copiesIn(p *observed.Process, s *record.Snapshot, pool record.Pool) (findings []diagnose.Finding) {
	if lacksOrigins(p, s, pool) {
		return nil
	}
	fromSetUp := func(k *record.LiveMemory) bool {
		return k.Pool == pool && k.Stack != nil && (p.Timeline.NoLoop || p.Timeline.Stacks.Place(k.Stack).BeforeLoop())
	}
	var model int64
	for _, k := range s.ByOrigin {
		if fromSetUp(&k) && copierOf(k.Stack) == notCopied && !phase.IsPass(p.Timeline.Stacks.PhaseOf(k.Stack)) {
			model += k.Bytes
		}
	}
	for _, u := range sitesIn(p, s, func(k *record.LiveMemory) bool { return fromSetUp(k) && copierOf(k.Stack) != notCopied }) {
		// A load that is still under way has had no chance to be let go of.
		if s.Trigger == record.AtFailure && copierOf(s.Stack) != notCopied || model < u.Bytes/modelShare {
			continue
		}
		f := u.Finding
		f.Kind, f.Advice.Remedy = diagnose.HeldAcrossPhase, diagnose.DropLoadedCopy
		holder.OfSteady(p, &f).Apply(&f)
		inUse := slices.ContainsFunc(f.Holders, func(h diagnose.Holder) bool { return h.Role != record.OtherRole })
		// A deep copy is as often a model that is in use, such as a reference or an average, which only a search can tell.
		deep := copierOf(u.Stack) == deepCopied
		if inUse || deep && (f.Holders == nil || slices.ContainsFunc(f.Holders, isAttribute)) {
			continue
		}
		f.Confidence = confidence(p, f.Holders == nil || deep)
		f.AddEvidence(diagnose.CopyFromSetUp{Tensors: u.blocks, Loaded: !deep, Beside: model, Step: p.StepNumberAt(s.Time)})
		findings = append(findings, f)
	}
	return findings
}

// isAttribute reports whether a path ends in attributes, as a model's does, and not in the entries of a dict or a list.
func isAttribute(h diagnose.Holder) bool {
	return len(h.Path) == 0 || !strings.HasPrefix(h.Path[len(h.Path)-1].Text, "[")
}

type copier int

const (
	notCopied copier = iota
	loaded
	deepCopied
)

// copiers has the files whose functions make a whole set of tensors anew, by the end of their paths.
var copiers = map[string]copier{"/torch/serialization.py": loaded, "/safetensors/torch.py": loaded, "/copy.py": deepCopied}

// copierOf says what the user's own code has called. A library that loads tensors makes them its model's.
func copierOf(stack *record.Stack) copier {
	calls := pythonCalls(stack)
	own := slices.IndexFunc(calls, func(f record.Frame) bool { return phase.IsOwn(f.Function) })
	for suffix, c := range copiers {
		if own > 0 && strings.HasSuffix(calls[own-1].Function.File, suffix) {
			return c
		}
	}
	return notCopied
}
