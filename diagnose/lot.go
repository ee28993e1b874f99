package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// A lot is what a snapshot has of one site.
type lot struct {
	// Finding identifies the site, and has its bytes and the step.
	Finding
	blocks, born int64
	// before and after are its bytes as that step began and ended.
	before, after int64
	since, latest time.Time
	freedAt       *record.Stack
}

// lots sums up the stocks that are wanted, and puts the largest first.
func (p *Process) lots(s *record.Snapshot, wanted func(*record.Stock) bool) (lots []*lot) {
	step := p.Timeline.StepAt(s.Time)
	bySite := make(map[string]*lot)
	// The largest of a site gives it its stack.
	for _, k := range slices.SortedStableFunc(slices.Values(s.Stocks), func(a, b record.Stock) int { return cmp.Compare(b.Bytes, a.Bytes) }) {
		if !wanted(&k) {
			continue
		}
		f := p.noteAt("", k.Pool, k.Stack)
		l := bySite[f.Key()]
		if l == nil {
			l = &lot{Finding: f, since: k.Since}
			bySite[f.Key()], lots, l.FirstStep = l, append(lots, l), step
		}
		l.Bytes, l.blocks, l.born, l.freedAt = l.Bytes+k.Bytes, l.blocks+k.Blocks, l.born+k.Born, cmp.Or(l.freedAt, k.FreedAt)
		l.before += p.Timeline.LiveAfter(k.Origin, step-1)
		l.after += p.Timeline.LiveAfter(k.Origin, step)
		if k.Since.Before(l.since) {
			l.since = k.Since
		}
		if k.Latest.After(l.latest) {
			l.latest = k.Latest
		}
	}
	slices.SortStableFunc(lots, func(a, b *lot) int { return cmp.Compare(b.Bytes, a.Bytes) })
	return lots
}

func inPool(pool record.Pool) func(*record.Stock) bool {
	return func(k *record.Stock) bool { return k.Pool == pool }
}

// joined returns a finding about some lots of one pool, at the site of the first.
func joined(kind Kind, lots []*lot) (f Finding, blocks int64) {
	f, blocks = lots[0].Finding, lots[0].blocks
	f.Kind = kind
	for _, l := range lots[1:] {
		f.Bytes, blocks, f.Also = f.Bytes+l.Bytes, blocks+l.blocks, append(f.Also, l.part())
	}
	return f, blocks
}

// lastSnapshot returns the latest routine one from before the job cleared up, or nil.
func (p *Process) lastSnapshot() *record.Snapshot {
	for i, s := range slices.Backward(p.Snapshots) {
		if s.Occasion == record.Routinely && (p.Timeline.StepAt(s.Time) <= p.lastWorkingStep() || p.running()) {
			return &p.Snapshots[i]
		}
	}
	return nil
}

// peaks returns the highest of each pool.
func (p *Process) peaks() (peaks []*record.Snapshot) {
	for i, s := range slices.Backward(p.Snapshots) {
		if s.Occasion == record.AtPeak && !slices.ContainsFunc(peaks, func(later *record.Snapshot) bool { return later.Pool == s.Pool }) {
			peaks = append(peaks, &p.Snapshots[i])
		}
	}
	return peaks
}
