package chart

import (
	"slices"
	"time"

	"github.com/memphase/memphase/record"
)

// A Height is the most that a pool held in some time, and the phase in which it got there.
type Height struct {
	Bytes int64
	Phase string
}

// raise keeps the earlier of two heights that are equal.
func (h *Height) raise(other Height) {
	if other.Bytes > h.Bytes {
		*h = other
	}
}

// A Peak is what a pool held at its highest, or at a failure.
type Peak struct {
	Time   time.Time
	Pool   record.Pool
	Failed bool
	// Stacks have only a level, in Before.
	Stacks []*StackUsage
}

func (s *Subject) peaks() (peaks []Peak) {
	for _, snapshot := range s.Process.Observed.Snapshots {
		if snapshot.Trigger == record.OnSchedule {
			continue
		}
		for _, level := range snapshot.Levels {
			if !hasStacks(level.Pool) || !s.Filter.HasPool(level.Pool) || level.Pool.Layer == record.Heap {
				continue
			}
			stacks := s.stacksIn(&snapshot, level.Pool)
			stacks = append(stacks, &StackUsage{Birth: Birth{Pool: level.Pool}, Before: level.Bytes - Sum(stacks)})
			stacks = slices.DeleteFunc(stacks, func(l *StackUsage) bool { return l.Before <= 0 || !s.Filter.HasPhase(l.Phase) })
			peaks = append(peaks, Peak{snapshot.Time, level.Pool, snapshot.Trigger == record.AtFailure, stacks})
		}
	}
	return peaks
}

func (s *Subject) stacksIn(snapshot *record.Snapshot, pool record.Pool) (stacks []*StackUsage) {
	for _, k := range snapshot.ByOrigin {
		if k.Pool == pool && k.Stack != nil {
			stacks = append(stacks, &StackUsage{Birth: Birth{pool, s.Process.Observed.Timeline.Stacks.PhaseOf(k.Stack)}, Stack: k.Stack, Before: k.Bytes, Blocks: k.Blocks})
		}
	}
	return stacks
}
