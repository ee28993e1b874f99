package detect

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/diagnose/series"
	"github.com/memphase/memphase/record"
)

// A siteUsage is what a snapshot has of one site.
type siteUsage struct {
	// Finding identifies the site, and has its bytes and the snapshot's step.
	diagnose.Finding
	blocks, born int64
	// inferred is the part of the bytes whose stacks were not seen.
	inferred int64
	// before and after are the site's bytes as the step began and ended.
	before, after int64
	// since is from when the site has had live blocks, and latest when it last made one.
	since, latest time.Time
	freedAt       *record.Stack
}

// sitesIn sums up the wanted stacks of a snapshot by site, and puts the largest first.
func sitesIn(p *observed.Process, s *record.Snapshot, wanted func(*record.LiveMemory) bool) (sites []*siteUsage) {
	step := p.Timeline.StepAt(s.Time)
	bySite := make(map[string]*siteUsage)
	// A site has the stack with the most bytes.
	for _, k := range slices.SortedStableFunc(slices.Values(s.ByOrigin), func(a, b record.LiveMemory) int { return cmp.Compare(b.Bytes, a.Bytes) }) {
		if !wanted(&k) {
			continue
		}
		f := newNote(p, "", k.Pool, k.Stack)
		f.FirstStep = step
		key := f.Part().Key()
		u := bySite[key]
		if u == nil {
			u = &siteUsage{Finding: f, since: k.Since}
			bySite[key], sites = u, append(sites, u)
		}
		u.Bytes, u.blocks, u.born, u.freedAt = u.Bytes+k.Bytes, u.blocks+k.Blocks, u.born+k.Born, cmp.Or(u.freedAt, k.FreedAt)
		if k.Stack.Inferred() {
			u.inferred += k.Bytes
		}
		u.before += p.Timeline.Origins.LiveAfter(k.Origin, step-1)
		u.after += p.Timeline.Origins.LiveAfter(k.Origin, step)
		if k.Since.Before(u.since) {
			u.since = k.Since
		}
		if k.Latest.After(u.latest) {
			u.latest = k.Latest
		}
	}
	slices.SortStableFunc(sites, largestFirst)
	return sites
}

func largestFirst(a, b *siteUsage) int { return cmp.Compare(b.Bytes, a.Bytes) }

func inPool(pool record.Pool) func(*record.LiveMemory) bool {
	return func(k *record.LiveMemory) bool { return k.Pool == pool }
}

// joined returns a finding about some sites of one pool, at the first of them.
func joined(kind diagnose.Kind, sites []*siteUsage) (f diagnose.Finding, blocks int64) {
	f, blocks = sites[0].Finding, sites[0].blocks
	f.Kind = kind
	for _, u := range sites[1:] {
		f.Bytes, blocks, f.Also = f.Bytes+u.Bytes, blocks+u.blocks, append(f.Also, u.Part())
	}
	return f, blocks
}

// lastRoutineSnapshot returns the latest from before the job cleared up, or nil.
func lastRoutineSnapshot(p *observed.Process) *record.Snapshot {
	for i, s := range slices.Backward(p.Snapshots) {
		if s.Trigger == record.OnSchedule && (p.Timeline.StepAt(s.Time) <= p.LastWorkingStep() || p.Running()) {
			return &p.Snapshots[i]
		}
	}
	return nil
}

// peakSnapshots returns the snapshot of each pool's highest peak.
func peakSnapshots(p *observed.Process) (peaks []*record.Snapshot) {
	for i, s := range slices.Backward(p.Snapshots) {
		if s.Trigger == record.AtPeak && !slices.ContainsFunc(peaks, func(later *record.Snapshot) bool { return later.Pool == s.Pool }) {
			peaks = append(peaks, &p.Snapshots[i])
		}
	}
	return peaks
}

// inPause reports whether tensors had no probes at the time of a snapshot.
func inPause(s *record.Snapshot) bool {
	return s.Detail == record.Paused
}

// lacksOrigins reports whether a snapshot cannot say where the memory of a pool was born.
func lacksOrigins(p *observed.Process, s *record.Snapshot, pool record.Pool) bool {
	listed := s.Basis == record.FromBlocks && pool == record.CUDATensor.On(s.Pool.Device) || pool.Layer == record.CPUTensor && p.StoragesListed
	return pool.Layer.IsTensors() && inPause(s) && !listed
}

// lacksCache reports whether a snapshot cannot tell the tensors of its GPU from the cache.
func lacksCache(s *record.Snapshot) bool {
	return inPause(s) && s.Basis == record.FromProbes
}

func usageIn(usage []series.Usage, pool record.Pool) (u series.Usage) {
	if i := slices.IndexFunc(usage, func(u series.Usage) bool { return u.Pool == pool }); i >= 0 {
		return usage[i]
	}
	return u
}
