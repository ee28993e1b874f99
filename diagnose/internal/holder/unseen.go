package holder

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

// A Gain is the blocks with no line that some holders have come to have since an earlier search.
type Gain struct {
	Answer
	Bytes, Blocks int64
	// Stack is the one that was inferred for the first holder, or nil.
	Stack *record.Stack
}

// OfUnseen answers for a GPU's blocks that were born in a pause and got no line, from the searches before some time.
// It names no holder unless one or two have most of those.
func OfUnseen(p *observed.Process, pool record.Pool, before time.Time) (gain Gain) {
	searches := slices.DeleteFunc(slices.Clone(p.Searches), func(s record.Search) bool { return !s.Time.Before(before) || !hasBreakdown(&s, pool) })
	if len(searches) < 2 {
		return gain
	}
	return unseenBetween(p, pool, &searches[0], &searches[len(searches)-1])
}

// unseenBetween answers for the blocks with no line that have come between two searches.
func unseenBetween(p *observed.Process, pool record.Pool, first, last *record.Search) (gain Gain) {
	earlier := heldIn(first)
	var grown []usage
	var all int64
	for _, u := range heldIn(last) {
		u.bytes = u.unseen
		if was := u.sameAs(earlier); was != nil {
			u.bytes -= was.unseen
		}
		if u.pool == pool && u.bytes > 0 && !u.foreign && u.Kind != record.ByUnknown {
			grown, all = append(grown, u), all+u.bytes
		}
	}
	slices.SortStableFunc(grown, func(a, b usage) int { return cmp.Compare(b.bytes, a.bytes) })
	for _, u := range leading(grown, all) {
		h, _ := u.describe(nil)
		gain.Holders, gain.Step = append(gain.Holders, h), completeStepAt(p, last.Time)
		gain.Bytes, gain.Blocks = gain.Bytes+u.bytes, gain.Blocks+u.blocks
	}
	if gain.Holders != nil {
		gain.Stack = inferredFor(last, pool, &gain.Holders[0].Holder)
	}
	return gain
}

// ofUnseenSpike answers for a spike whose blocks had no line yet in a search of its step, as when a pause had just ended.
// They are those that are new since the last search of an earlier step, or since the process began, if the sizes agree.
func ofUnseenSpike(p *observed.Process, f *diagnose.Finding, ofStep func(*record.Search) bool) Answer {
	var before *record.Search
	if !p.Late {
		before = new(record.Search)
	}
	for i := range p.Searches {
		switch s := &p.Searches[i]; {
		case s.Failure != "":
		case !ofStep(s):
			before = s
		case before != nil:
			if gain := unseenBetween(p, f.Pool, before, s); 2*gain.Bytes > f.Bytes && 4*gain.Bytes < 5*f.Bytes {
				return gain.Answer
			}
		}
	}
	return Answer{}
}

// OfNewHolder answers for the blocks that were, at a snapshot, in a variable that the first search had found nothing in. It takes only those
// with no line, or with the line that has set the variable.
func OfNewHolder(p *observed.Process, snapshot *record.Snapshot, pool record.Pool) (gain Gain) {
	s := p.SearchOf(snapshot)
	if s == nil {
		return gain
	}
	// The blocks of a search can lack lines that those of the snapshot have.
	unlined := snapshot.Unlined(pool)
	for _, k := range snapshot.ByOrigin {
		if k.Pool == pool && slices.ContainsFunc(s.Holdings, func(h record.Holding) bool { return k.Stack.InferredAt(h.Setter) && p.IsNewHolder(s, &h) }) {
			unlined += k.Bytes
		}
	}
	var fresh []usage
	for _, h := range s.Holdings {
		u := usage{Holder: h.Holder, role: h.Role, pool: pool}
		for _, share := range h.Shares {
			if h.Pool == pool && (lacksLine(snapshot, share.Stack) || share.Stack.InferredAt(h.Setter) && p.IsNewHolder(s, &h)) {
				u.bytes, u.blocks = u.bytes+share.Bytes, u.blocks+share.Blocks
			}
		}
		if u.bytes > 0 && p.IsNewHolder(s, &h) {
			fresh = append(fresh, u)
		} else {
			unlined -= u.bytes
		}
	}
	if fresh = foldSiblings(fresh, leastSiblings); len(fresh) == 0 {
		return gain
	}
	if u := wholeVariable(fresh[:1], fresh)[0]; 4*unlined >= 3*u.bytes {
		h, _ := u.describe(nil)
		gain = Gain{Answer: Answer{Holders: []diagnose.Holder{h}, Step: completeStepAt(p, s.Time)}, Bytes: u.bytes, Blocks: u.blocks}
		gain.Stack = cmp.Or(setterOf(s, pool, &u.Holder), inferredFor(s, pool, &u.Holder))
		// A job that is ending frees blocks under its search, so the snapshot can have well more on the line.
		if bytes, blocks := snapshot.InferredAt(pool, gain.Stack); 9*bytes > 10*gain.Bytes {
			gain.Bytes, gain.Blocks = bytes, blocks
		}
	}
	return gain
}

// setterOf returns the line that some blocks under a holder have from its setter, or nil.
func setterOf(s *record.Search, pool record.Pool, holder *record.Holder) *record.Stack {
	for _, h := range s.Holdings {
		under := h.Pool == pool && h.Scope == holder.Scope && strings.HasPrefix(h.Expression(), holder.Expression())
		if under && slices.ContainsFunc(h.Shares, func(share record.Share) bool { return share.Stack.InferredAt(h.Setter) }) {
			return h.Setter
		}
	}
	return nil
}

// lacksLine reports whether the blocks to which a search gives a stack have none in a snapshot. A search can infer one from the source.
func lacksLine(snapshot *record.Snapshot, stack *record.Stack) bool {
	return stack == nil || stack.Inferred() && !slices.ContainsFunc(snapshot.ByOrigin, func(k record.LiveMemory) bool { return k.Stack.PassesThrough(stack) })
}

// inferredFor returns the stack of most of a holder's bytes if that stack is inferred, and otherwise nil.
func inferredFor(s *record.Search, pool record.Pool, holder *record.Holder) *record.Stack {
	for _, h := range s.Holdings {
		for _, share := range h.Shares {
			if h.Pool == pool && share.Stack.Inferred() && 2*share.Bytes > h.Bytes && h.Key() == holder.Key() {
				return share.Stack
			}
		}
	}
	return nil
}
