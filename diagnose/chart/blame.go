package chart

import (
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// A line is what a finding and a usage have in common. A finding from a digest shares no stack with a recording.
type line struct {
	Birth
	site, caller string
}

func lineOf(birth Birth, site, caller record.Frame) line {
	return line{birth, diagnose.PlaceOf(site), diagnose.PlaceOf(caller)}
}

// blame marks the usages that leak. Where a finding rests on samples or on only some
// steps, its usages do not add up to it, and one that grows at its rate takes their place.
func (b *stackTable) blame() {
	byLine := make(map[line][]*StackUsage)
	for _, l := range b.usages {
		site, caller := b.Process.Observed.Timeline.Stacks.Site(l.Stack)
		key := lineOf(l.Birth, site, caller)
		byLine[key] = append(byLine[key], l)
	}
	for _, f := range b.Findings {
		if !f.Grows() {
			continue
		}
		for i, part := range append([]diagnose.Part{f.OwnPart()}, f.Also...) {
			usages := byLine[lineOf(Birth{part.Pool, part.Phase}, part.Site, part.Caller)]
			var held int64
			for _, l := range usages {
				l.Leaks, held = true, held+l.highest()
			}
			if (!f.Estimated || !part.Pool.Layer.IsTensors()) && 2*held >= part.Bytes || part.Pool.Layer == record.Python && usages != nil {
				continue
			}
			stack := f.Stack
			if i > 0 && usages != nil {
				stack = usages[0].Stack
			} else if i > 0 {
				stack = &record.Stack{Frames: slices.DeleteFunc([]record.Frame{part.Site, part.Caller}, func(f record.Frame) bool { return f.Function == nil })}
			}
			b.usages = slices.DeleteFunc(b.usages, func(l *StackUsage) bool { return slices.Contains(usages, l) })
			b.usages = append(b.usages, b.estimate(part, stack, f.FirstStep-b.Skipped))
		}
	}
}

// estimate spreads a part's bytes evenly over the steps from some first on.
func (b *stackTable) estimate(part diagnose.Part, stack *record.Stack, first int) *StackUsage {
	steps := max(1, b.lastStep(b.columns-1)-first+1)
	levels := make([]int64, b.columns+1)
	for i := range levels {
		step := 0
		if i > 0 {
			step = b.lastStep(i - 1)
		}
		levels[i] = int64(float64(part.Bytes) * float64(max(0, step-first+1)) / float64(steps))
	}
	l := &StackUsage{Birth: Birth{part.Pool, part.Phase}, Stack: stack, MadeBytes: part.Bytes, Leaks: true, Estimated: true}
	l.setLevels(levels)
	return l
}
