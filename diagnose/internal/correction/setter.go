package correction

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/memphase/memphase/phase"
	"github.com/memphase/memphase/record"
)

// applySetters gives the line that has set a new holder to the blocks that were born unseen, in the snapshots at
// failures and in the searches. The blocks must have come all at once.
func (p *corrector) applySetters() {
	// lines has, for each setter that is applied, the stack that its blocks get.
	lines := make(map[*record.Stack]*record.Stack)
	for i := range p.Snapshots {
		snapshot := &p.Snapshots[i]
		s := p.SearchOf(snapshot)
		if s == nil || snapshot.Trigger != record.AtFailure {
			continue
		}
		for setter, parts := range p.unseenBySetter(s, record.CUDATensor.On(snapshot.Pool.Device)) {
			if line := cmp.Or(lines[setter], asSeen(snapshot, setter)); p.moveToSetter(snapshot, line, parts) {
				lines[setter] = line
			}
		}
	}
	if len(lines) == 0 {
		return
	}
	for i := range p.Searches {
		s := &p.Searches[i]
		s.Holdings = slices.Clone(s.Holdings)
		for j := range s.Holdings {
			h := &s.Holdings[j]
			if lines[h.Setter] == nil || !p.IsNewHolder(s, h) {
				continue
			}
			h.Shares = slices.Clone(h.Shares)
			for k, share := range h.Shares {
				if yieldsToSetter(h, share.Stack) {
					h.Shares[k].Stack = lines[h.Setter]
				}
			}
		}
	}
}

// asSeen returns a setter, or if a pause has ended while its line ran, the line's largest stack in a snapshot, marked as
// inferred. Only a whole stack has the right phase, so that the blocks from before and after the pause's end count together.
func asSeen(snapshot *record.Snapshot, setter *record.Stack) *record.Stack {
	var largest record.LiveMemory
	for _, k := range snapshot.ByOrigin {
		if k.Pool.Layer == record.CUDATensor && k.Bytes > largest.Bytes && !k.Stack.Inferred() && k.Stack.PassesThrough(setter) {
			largest = k
		}
	}
	if largest.Stack == nil {
		return setter
	}
	return largest.Stack.AsInferred()
}

// yieldsToSetter reports whether the stack of a holding's share is unknown, or is inferred to be another line than its setter's.
func yieldsToSetter(h *record.Holding, stack *record.Stack) bool {
	return stack == nil || stack.Inferred() && !stack.InferredAt(h.Setter)
}

// unseenBySetter yields the setters of a search's new holders, each with the shares that yield to it. A line of the set-up has not run since.
func (p *corrector) unseenBySetter(s *record.Search, pool record.Pool) iter.Seq2[*record.Stack, []record.Change] {
	var setters []*record.Stack
	parts := make(map[*record.Stack][]record.Change)
	for _, h := range s.Holdings {
		if h.Setter == nil || h.Pool != pool || !p.IsNewHolder(s, &h) || phase.Within(p.Timeline.Stacks.PhaseOf(h.Setter), "setup") {
			continue
		}
		for _, share := range h.Shares {
			if !yieldsToSetter(&h, share.Stack) {
				continue
			}
			if parts[h.Setter] == nil {
				setters = append(setters, h.Setter)
			}
			parts[h.Setter] = append(parts[h.Setter], record.Change{Origin: record.Origin{Pool: pool, Stack: share.Stack}, Bytes: share.Bytes, Blocks: share.Blocks})
		}
	}
	return func(yield func(*record.Stack, []record.Change) bool) {
		for _, setter := range setters {
			if !yield(setter, parts[setter]) {
				return
			}
		}
	}
}

// moveToSetter moves some blocks of a snapshot from their stacks to a setter's, and gives the snapshot origins of its
// own. It reports false, and does nothing, if the blocks did not come at once or the snapshot has too few such.
func (p *corrector) moveToSetter(snapshot *record.Snapshot, setter *record.Stack, parts []record.Change) bool {
	moved, unlined := record.Change{Origin: record.Origin{Pool: parts[0].Pool, Stack: setter}}, *snapshot
	for _, c := range parts {
		moved.Bytes, moved.Blocks = moved.Bytes+c.Bytes, moved.Blocks+c.Blocks
		if c.Stack != nil {
			p.unline(&unlined, c)
		}
	}
	onLine, _ := snapshot.InferredAt(moved.Pool, setter)
	step, atOnce := p.ArrivalOf(moved.Bytes+onLine, snapshot)
	if !atOnce || unlined.Unlined(moved.Pool) < moved.Bytes {
		return false
	}
	born := p.Timeline.EndOf(step - 1).Add(time.Nanosecond)
	snapshot.ByOrigin = nil
	for _, k := range unlined.ByOrigin {
		if k.Origin == (record.Origin{Pool: moved.Pool}) {
			k.Bytes, k.Blocks = k.Bytes-moved.Bytes, max(0, k.Blocks-moved.Blocks)
		}
		if k.Bytes > 0 || k.Pool != moved.Pool {
			snapshot.ByOrigin = append(snapshot.ByOrigin, k)
		}
	}
	snapshot.ByOrigin = append(snapshot.ByOrigin, record.LiveMemory{Change: moved, Since: born, Born: moved.Blocks, Latest: born})
	return true
}
