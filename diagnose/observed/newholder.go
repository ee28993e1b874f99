package observed

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// FirstSearch returns the oldest search that has a result, or nil.
func (p *Process) FirstSearch() *record.Search {
	if i := slices.IndexFunc(p.Searches, func(s record.Search) bool { return s.Failure == "" }); i >= 0 {
		return &p.Searches[i]
	}
	return nil
}

// IsNewHolder reports whether a holding is in a lasting variable that the first search found nothing in. Gradients and
// the optimizer's state do not count, and nor do the locals of a call that was not running then.
func (p *Process) IsNewHolder(h *record.Holding) bool {
	first := p.FirstSearch()
	if first == nil || h.Kind != record.ByReference || h.Role != record.Parameter && h.Role != record.OtherRole {
		return false
	}
	lasting, path := h.Scope == "", h.Expression()
	for _, old := range first.Holdings {
		if old.Scope != h.Scope || old.Path == nil {
			continue
		}
		if rest, ok := strings.CutPrefix(path, old.Expression()); ok && (rest == "" || rest[0] == '.' || rest[0] == '[') {
			return false
		}
		lasting = true
	}
	return lasting
}

// ArrivalOf returns the step since the first search in which so many bytes of GPU tensors came to stay, up to a snapshot.
// ok is unset if they have piled up from step to step, or the first search may only have missed them.
func (p *Process) ArrivalOf(bytes int64, snapshot *record.Snapshot) (step int, ok bool) {
	// A copy may be made in parts.
	const mostSteps = 3
	t, first := p.Timeline, p.FirstSearch()
	searched, step := t.StepAt(first.Time), t.StepAt(snapshot.Time)
	if searched >= step {
		return 0, false
	}
	before := t.Ends.Of(searched).Tensors
	unnamed := before
	for _, h := range first.Holdings {
		if h.Pool.Layer == record.CUDATensor && h.Kind != record.ByUnknown {
			unnamed -= h.Bytes
		}
	}
	for step > searched+1 && t.Ends.Of(step-1).Tensors-before >= bytes*3/4 {
		step--
	}
	return step, 2*unnamed < bytes && 4*(t.Ends.Of(max(step-mostSteps, searched)).Tensors-before) < bytes
}

// applySetters gives the blocks of new holders that have no line, in the snapshots at failures and
// in their searches, the line that has set the holder. They must have come all at once.
func (p *Process) applySetters(snapshots []record.Snapshot, searchOf func(*record.Snapshot) *record.Search) {
	applied := make(map[*record.Search][]record.Change)
	for i := range snapshots {
		snapshot := &snapshots[i]
		s := searchOf(snapshot)
		if s == nil || snapshot.Trigger != record.AtFailure {
			continue
		}
		for _, c := range p.unlinedBySetter(s) {
			if step, ok := p.ArrivalOf(c.Bytes, snapshot); ok && moveUnlined(snapshot, c, p.Timeline.EndOf(step-1).Add(1)) {
				applied[s] = append(applied[s], c)
			}
		}
	}
	for s, changes := range applied {
		s.Holdings = slices.Clone(s.Holdings)
		for i := range s.Holdings {
			h := &s.Holdings[i]
			if !p.IsNewHolder(h) || !slices.ContainsFunc(changes, func(c record.Change) bool { return c.Origin == record.Origin{Pool: h.Pool, Stack: h.Setter} }) {
				continue
			}
			h.Shares = slices.Clone(h.Shares)
			for j := range h.Shares {
				h.Shares[j].Stack = cmp.Or(h.Shares[j].Stack, h.Setter)
			}
		}
	}
}

// unlinedBySetter sums the blocks of a search that have no line and a new holder, by the holder's setter. A line of the set-up has not run since.
func (p *Process) unlinedBySetter(s *record.Search) (sums []record.Change) {
	for _, h := range s.Holdings {
		if h.Setter == nil || !p.IsNewHolder(&h) || phase.Within(p.Timeline.Stacks.PhaseOf(h.Setter), "setup") {
			continue
		}
		origin := record.Origin{Pool: h.Pool, Stack: h.Setter}
		for _, share := range h.Shares {
			if share.Stack != nil {
				continue
			}
			i := slices.IndexFunc(sums, func(c record.Change) bool { return c.Origin == origin })
			if i < 0 {
				i, sums = len(sums), append(sums, record.Change{Origin: origin})
			}
			sums[i].Bytes, sums[i].Blocks = sums[i].Bytes+share.Bytes, sums[i].Blocks+share.Blocks
		}
	}
	return sums
}

// moveUnlined gives a stack to some blocks of a snapshot that have none, and were born at some time. It gives the snapshot origins
// of its own. It reports false, and does nothing, if the snapshot has too few such blocks.
func moveUnlined(snapshot *record.Snapshot, blocks record.Change, born time.Time) bool {
	unlined := snapshot.Level(blocks.Pool)
	var origins []record.LiveMemory
	for _, k := range snapshot.ByOrigin {
		switch {
		case k.Pool != blocks.Pool:
		case k.Stack != nil:
			unlined -= k.Bytes
		case k.Bytes <= blocks.Bytes:
			continue
		default:
			k.Bytes, k.Blocks = k.Bytes-blocks.Bytes, max(0, k.Blocks-blocks.Blocks)
		}
		origins = append(origins, k)
	}
	if unlined < blocks.Bytes {
		return false
	}
	snapshot.ByOrigin = append(origins, record.LiveMemory{Change: blocks, Since: born, Born: blocks.Blocks, Latest: born})
	return true
}
