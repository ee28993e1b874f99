package detect

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// suspense is how long after an error it is still open whether the job will catch it.
const suspense = 2 * time.Second

// warmUpSteps is what a job takes to settle. The optimizer's state is there from step 2, and the cache has its size by step 3.
const warmUpSteps = 3

// failures proposes the process's latest failure in each pool.
func failures(in *Input) []candidate {
	p, seen := in.Process, make(map[record.Pool]bool)
	var findings []diagnose.Finding
	for i, s := range slices.Backward(p.Snapshots) {
		if p.IsOwnFailure(&s) && !seen[s.Pool] {
			seen[s.Pool] = true
			findings = append(findings, failure(p, &p.Snapshots[i]))
		}
	}
	return propose(failurePriority, findings...)
}

// failure leaves the advice to [diagnose.Report.Reconcile], which knows the causes.
func failure(p *observed.Process, s *record.Snapshot) diagnose.Finding {
	event := s.Pressure
	f := newNote(p, diagnose.OutOfMemory, s.Pool, s.Stack)
	if f.Pool.IsView() || f.Pool.Layer == record.Mmap {
		f.Pool = largestOnHost(s).On(f.Pool.Device)
	}
	f.Bytes, f.FirstStep, f.Failure, f.Confidence = event.Wanted, p.Timeline.StepAt(s.Time), s.Time, diagnose.High
	f.Postmortem = &diagnose.Postmortem{
		FailureKind: event.FailureKind, Scope: event.Scope, Subject: event.Subject, Used: event.Used, Limit: event.Limit, Wanted: event.Wanted,
		Count: event.Count, Sender: event.Sender, Program: event.Program, Users: usersOf(event),
		Missing: missing(event), InPause: lacksOrigins(p, s, tensorsOf(s)), Recovered: event.FailureKind == record.Refused && wentOn(p, s),
	}
	if !f.Postmortem.Recovered {
		f.Postmortem.Tensors = tensorsLeft(p, s)
	}
	f.Postmortem.StepsFitted = stepsFitted(p, s)
	f.Evidence = failureEvidence(p, s)

	outcome := diagnose.Outcome{Recovered: f.Postmortem.Recovered, Ending: p.Ending, Status: p.Status}
	switch {
	case event.FailureKind == record.Signalled && wasSmallVictim(p, event):
		f.Confidence = diagnose.Low
		f.AddEvidence(diagnose.SmallVictim{})
	case event.FailureKind != record.Refused:
		f.Severity = diagnose.Problem
	case outcome.Recovered || p.Ending == record.Exited && p.Status == 0:
		f.AddEvidence(outcome)
	default:
		f.Severity = diagnose.Problem
		f.AddEvidence(outcome)
		if !p.Failed() && (p.End.Sub(s.Time) < suspense || inPause(s)) {
			f.Confidence = diagnose.Low
		}
	}
	f.Otherwise = f.Severity
	return f
}

// tensorsOf returns the pool of tensors that the limit of a snapshot is over.
func tensorsOf(s *record.Snapshot) record.Pool {
	if s.Pressure.Scope == record.DeviceScope {
		return record.CUDATensor.On(s.Pool.Device)
	}
	return record.CPUTensor.OnHost()
}

// wasSmallVictim reports whether a process that was killed had under a tenth of the limit, while a twentieth was still free.
func wasSmallVictim(p *observed.Process, event *record.PressureEvent) bool {
	return 10*shareOf(p, event) < event.Limit && 20*(event.Used-event.Users[record.Files]) < 19*event.Limit
}

// wentOn reports whether the process carried on with its work after a failure.
func wentOn(p *observed.Process, s *record.Snapshot) bool {
	t := p.Timeline
	step := t.StepAt(s.Time)
	if !t.NoLoop && t.Count > step {
		return true
	}
	if !p.Running() {
		return false
	}
	// An error that ends the job also ends its step, by leaving the loop. So the end of the step proves nothing at first.
	finishedStep := !t.NoLoop && t.Count == step && !t.LeftLoop() && p.End.Sub(s.Time) >= suspense
	// A process that has got over such an error before is not thought dead while it runs.
	recoveredBefore := !t.NoLoop && slices.ContainsFunc(p.Snapshots, func(earlier record.Snapshot) bool {
		return p.IsOwnFailure(&earlier) && t.StepAt(earlier.Time) < step
	})
	return finishedStep || recoveredBefore || madeTensorsAfter(p, s.Time.Add(suspense))
}

func madeTensorsAfter(p *observed.Process, at time.Time) bool {
	return slices.ContainsFunc(p.Snapshots, func(s record.Snapshot) bool {
		return slices.ContainsFunc(s.ByOrigin, func(k record.LiveMemory) bool { return k.Pool.Layer.IsTensors() && k.Latest.After(at) })
	})
}

// largestOnHost returns the layer that had most, of the layers whose every byte is resident.
func largestOnHost(s *record.Snapshot) record.Layer {
	return slices.MaxFunc([]record.Layer{record.Heap, record.CPUTensor, record.Pinned, record.Python, record.Shm}, func(a, b record.Layer) int {
		return cmp.Compare(s.Level(a.OnHost()), s.Level(b.OnHost()))
	})
}

// usersOf lists the users of a limit in a fixed order.
func usersOf(event *record.PressureEvent) (users []diagnose.Line) {
	processes, rest := observed.SplitLines(event.Users)
	for _, p := range processes {
		users = append(users, diagnose.Line{User: diagnose.ProcessUser(p.PID, p.Name), Bytes: p.Bytes})
	}
	for name, bytes := range rest {
		users = append(users, diagnose.Line{User: diagnose.User{Name: name}, Bytes: bytes})
	}
	slices.SortFunc(users, func(a, b diagnose.Line) int { return cmp.Compare(a.Label(), b.Label()) })
	return users
}

func failureEvidence(p *observed.Process, s *record.Snapshot) []diagnose.Fact {
	event := s.Pressure
	facts := []diagnose.Fact{diagnose.Failure{
		FailureKind: event.FailureKind, Step: p.StepNumberAt(s.Time), Count: event.Count, Sender: diagnose.ProcessName{PID: event.Sender, Name: event.Program},
	}}
	if event.Limit > 0 {
		facts = append(facts, diagnose.LimitUsage{
			Scope: event.Scope, Subject: event.Subject, Device: s.Pool.Device, Used: event.Used, FileCache: event.Users[record.Files], Limit: event.Limit,
		})
	}
	// A step's peak counts a sleeping engine's tensors, and a snapshot does not.
	if peak := peakInStepBefore(p, s); peak > 0 && event.Scope == record.DeviceScope && s.Level(record.Unmapped.On(s.Pool.Device)) == 0 {
		facts = append(facts, diagnose.PeakBefore{Layer: s.Pool.Layer, Bytes: s.Level(s.Pool), Before: peak})
	}
	if lacksOrigins(p, s, tensorsOf(s)) {
		facts = append(facts, diagnose.FailedInPause{})
	}
	if event.Scope == record.DeviceScope && s.Basis != record.FromProbes {
		facts = append(facts, diagnose.AllocatorTotals{Allocated: s.Level(tensorsOf(s)), Cache: s.Level(record.CUDACache.On(s.Pool.Device))})
	}
	if hasNewOptimizerState(p, s) {
		facts = append(facts, newOptimizerState(p, s))
	}
	return facts
}

// newOptimizerState returns the state that an optimizer had only just made at a failure, so that no step has yet run beside
// it. That is all it has kept from step 1 if the failure is in step 2, or what it has added for more parameters.
func newOptimizerState(p *observed.Process, s *record.Snapshot) (state diagnose.LateOptimizerState) {
	t := p.Timeline
	step := t.StepAt(s.Time)
	if t.NoLoop || step < 2 {
		return state
	}
	isState := func(k *record.LiveMemory) bool {
		return k.Pool == s.Pool && (step == 2 || phase.MakesOptimizerState(k.Stack) && t.StepAt(k.Since) >= step-1)
	}
	// The largest site comes last, and gives the place.
	for _, u := range slices.Backward(sitesIn(p, s, isState)) {
		if (step > 2 || t.StepAt(u.latest) == 1) && phase.Ends(u.Phase, "optimizer") {
			state.Bytes, state.Place = state.Bytes+u.Bytes, diagnose.PlaceOf(u.Site)
		}
	}
	return state
}

// hasNewOptimizerState reports whether the state that was new at a failure is a large part of the limit.
func hasNewOptimizerState(p *observed.Process, s *record.Snapshot) bool {
	return s.Pressure != nil && newOptimizerState(p, s).Bytes > max(s.Pressure.Limit, s.Level(s.Pool))/significantPart
}

// stepsFitted returns how many steps the process had done before PyTorch failed, if those were more than its warming up, and were like the last.
func stepsFitted(p *observed.Process, s *record.Snapshot) int {
	before := p.Timeline.StepAt(s.Time) - 1
	if s.Basis == record.FromProbes || p.Timeline.NoLoop || before < warmUpSteps || hasNewOptimizerState(p, s) {
		return 0
	}
	return before
}

// peakInStepBefore returns the peak of a snapshot's pool in the step before the snapshot's, or zero.
func peakInStepBefore(p *observed.Process, s *record.Snapshot) int64 {
	before := p.Timeline.StepAt(s.Time) - 1
	for _, step := range slices.Backward(p.WatchedSteps()) {
		if step.Number == before && !p.Timeline.NoLoop {
			return usageIn(step.Usage, s.Pool).Peak
		}
	}
	return 0
}

// UsageAtFailures lists what a process held at each of the latest failures, its own or another's.
func UsageAtFailures(p *observed.Process) (held []diagnose.FailureUsage) {
	for i := range p.Snapshots {
		if s := &p.Snapshots[i]; s.Trigger == record.AtFailure && s.Pressure != nil {
			held = append(held, usageAt(p, s)...)
		}
	}
	return held
}

// postmortemSites is how many sites of one process a post-mortem lists. Where its rows add up to PyTorch's
// total, it goes on down to the smallSitePart of that, so that the rest is mostly what has no line.
const postmortemSites, smallSitePart = 8, 100

func usageAt(p *observed.Process, s *record.Snapshot) (held []diagnose.FailureUsage) {
	rest := cmp.Or(shareOf(p, s.Pressure), s.Level(record.ResidentAnon.OnHost()))
	add := func(u diagnose.FailureUsage) {
		if u.Bytes <= 0 {
			return
		}
		u.Failure, u.User = s.Time, diagnose.ProcessUser(p.PID, p.Name)
		held = append(held, u)
		// Pinned memory is shared memory to the kernel, and no part of the process's own.
		if u.Layer != record.Pinned {
			rest -= u.Bytes
		}
	}
	x := pressure{Snapshot: s}
	sites := sitesIn(p, s, func(k *record.LiveMemory) bool {
		switch layer := k.Pool.Layer; {
		// A mapping may be untouched, and a cgroup has one line for all shared memory.
		case layer == record.Mmap, layer == record.Shm && s.Pressure.Scope != record.ShmScope:
			return false
		case lacksOrigins(p, s, k.Pool), k.Pool.Layer == record.CUDATensor && k.Stack == nil && s.Basis != record.FromProbes:
			return false
		}
		return x.covers(k.Pool)
	})
	for i, u := range sites {
		if i >= postmortemSites && (s.Basis == record.FromProbes || u.Bytes < s.Level(u.Pool)/smallSitePart) {
			break
		}
		// The blocks of a pause may have had another line, or none, as the step before ended.
		fromPause := u.Pool.Layer.IsTensors() && !p.Timeline.Watched(u.FirstStep-1) || u.before < u.Bytes && 2*u.inferred > u.Bytes-u.before
		if u.FirstStep == 1 || p.Timeline.NoLoop || fromPause {
			u.before = record.Unknown
		}
		add(diagnose.FailureUsage{Layer: u.Pool.Layer, Phase: u.Phase, Site: u.Site, Bytes: u.Bytes, Before: u.before, Inferred: u.inferred})
	}
	if s.Pressure.Scope == record.DeviceScope && !lacksCache(s) {
		// The tensors of the smaller sites, or all if they have no origins, make the rows add up to PyTorch's total.
		if s.Basis != record.FromProbes {
			others := s.Level(tensorsOf(s))
			for _, u := range held {
				if u.Layer == record.CUDATensor {
					others -= u.Bytes
				}
			}
			add(diagnose.FailureUsage{Layer: record.CUDATensor, Bytes: others, Before: record.Unknown})
		}
		add(diagnose.FailureUsage{Layer: record.CUDACache, Bytes: s.Level(record.CUDACache.On(s.Pool.Device)), Before: record.Unknown})
	}
	add(diagnose.FailureUsage{Bytes: rest, Before: record.Unknown})
	return held
}
