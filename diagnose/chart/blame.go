package chart

import (
	"cmp"
	"math"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/record"
)

// A Blame is the bytes of one finding, by stack. Findings of events, such as a failure, have none.
type Blame struct {
	// Key is the finding's.
	Key string
	// Grew is set if the stacks have the growth column by column, and Leaks if that goes on. Otherwise they have only Before.
	Grew, Leaks bool
	// Stacks add up to the finding's bytes after the last column. Beside are its parts in other layers, which those leave out.
	Stacks, Beside []*StackUsage
}

// A line is what a finding and a usage have in common. A finding from a digest shares no stack with a recording.
type line struct {
	Birth
	site, caller string
}

func lineOf(birth Birth, site, caller record.Frame) line {
	return line{birth, diagnose.PlaceOf(site), diagnose.PlaceOf(caller)}
}

// A claim is one part of a finding, and the usages of its line.
type claim struct {
	diagnose.Part
	finding *diagnose.Finding
	usages  []*StackUsage
	// stack stands for the line where its usages do not.
	stack *record.Stack
}

func (b *stackTable) byLine(usages []*StackUsage) map[line][]*StackUsage {
	lines := make(map[line][]*StackUsage)
	for _, l := range usages {
		site, caller := b.Process.Observed.Timeline.Stacks.Site(l.Stack)
		key := lineOf(l.Birth, site, caller)
		lines[key] = append(lines[key], l)
	}
	return lines
}

// blame splits the bytes of each finding among stacks, and marks the usages whose growth that accounts for.
func (b *stackTable) blame() (blames []Blame) {
	lines := b.byLine(b.usages)
	for i := range b.Findings {
		f := &b.Findings[i]
		if f.Kind == diagnose.OutOfMemory || f.Kind == diagnose.CostlyRelease {
			continue
		}
		claims := claimsOf(f, lines)
		blame := Blame{Key: f.Key(), Leaks: f.Grows()}
		// Growth that has levelled off has no rate to be estimated from.
		blame.Grew = f.Grows() || f.Kind == diagnose.Bounded && !slices.ContainsFunc(claims, func(c claim) bool { return b.measure(c) == nil })
		for _, c := range claims {
			if c.Bytes <= 0 || !b.Filter.HasPool(c.Pool) || !b.Filter.HasPhase(c.Phase) {
				continue
			}
			var stacks []*StackUsage
			if blame.Grew {
				stacks = b.growth(c)
			} else {
				stacks = b.held(c)
			}
			if stacks = b.largest(c, stacks); f.Includes(c.Part) {
				blame.Stacks = append(blame.Stacks, stacks...)
			} else {
				blame.Beside = append(blame.Beside, stacks...)
			}
		}
		blames = append(blames, blame)
	}
	return blames
}

// claimsOf returns the parts of a finding, of which those that it includes add up to its bytes.
func claimsOf(f *diagnose.Finding, lines map[line][]*StackUsage) (claims []claim) {
	var weights []int64
	for i, part := range append([]diagnose.Part{f.OwnPart()}, f.Also...) {
		c := claim{part, f, lines[lineOf(Birth{part.Pool, part.Phase}, part.Site, part.Caller)], f.Stack}
		if i > 0 && c.usages != nil {
			c.stack = c.usages[0].Stack
		} else if i > 0 {
			c.stack = stackOfLine(part)
		}
		claims, weights = append(claims, c), append(weights, 0)
		if f.Includes(part) {
			weights[i] = max(0, part.Bytes)
		}
	}
	for i, bytes := range apportion(f.Bytes, weights) {
		if f.Includes(claims[i].Part) {
			claims[i].Bytes = bytes
		}
	}
	return claims
}

func stackOfLine(part diagnose.Part) *record.Stack {
	return &record.Stack{Frames: slices.DeleteFunc([]record.Frame{part.Site, part.Caller}, func(f record.Frame) bool { return f.Function == nil })}
}

// apportion splits a total in proportion to some weights, to the byte.
func apportion(total int64, weights []int64) []int64 {
	var all, sofar, given int64
	for _, w := range weights {
		all += w
	}
	shares := make([]int64, len(weights))
	for i, w := range weights {
		sofar += w
		shares[i] = scale(total, sofar, all) - given
		given += shares[i]
	}
	return shares
}

// scale returns bytes times a fraction, which is exact for the whole.
func scale(bytes, part, whole int64) int64 {
	if part == whole {
		return bytes
	}
	return int64(math.Round(float64(bytes) * float64(part) / float64(whole)))
}

func distance(a, b int64) int64 { return max(a-b, b-a) }

// firstStep is the step in which a claim's growth began. It is below 1 if the recording has given that up.
func (b *stackTable) firstStep(c claim) int {
	return min(c.finding.FirstStep-b.Skipped, b.lastStep(b.columns-1))
}

// growth follows a claim's usages. Where the finding rests on samples or on only some
// steps, they do not add up to it, and one that grows at its rate takes their place.
func (b *stackTable) growth(c claim) []*StackUsage {
	stacks := b.measure(c)
	if stacks == nil {
		b.usages = slices.DeleteFunc(b.usages, func(l *StackUsage) bool { return !l.Blamed && slices.Contains(c.usages, l) })
		stacks, b.usages = []*StackUsage{b.estimate(c)}, append(b.usages, b.estimate(c))
	}
	for _, l := range c.usages {
		l.Blamed = true
	}
	return stacks
}

// measure returns the growth of a claim's usages, made to end at its bytes, or nil if they do not bear it out.
func (b *stackTable) measure(c claim) (stacks []*StackUsage) {
	usages := slices.DeleteFunc(slices.Clone(c.usages), func(l *StackUsage) bool { return l.Blamed })
	first, sum := b.firstStep(c), make([]int64, b.columns+1)
	for _, l := range usages {
		l.addTo(sum, 1)
	}
	// A job may free its leak within its last step.
	from, to := b.columnOf(max(first, 1)), b.columns
	if top := from + slices.Index(sum[from:], slices.Max(sum[from:])); distance(sum[top]-sum[from], c.Bytes) < distance(sum[to]-sum[from], c.Bytes) {
		to = top
	}
	grown, earlier := sum[to]-sum[from], int64(0)
	if first < 1 {
		earlier = max(0, min(sum[0], c.Bytes-grown))
	}
	tooLittle := 2*(earlier+grown) < c.Bytes && c.Pool.Layer != record.Python
	if grown <= 0 || tooLittle || c.finding.Estimated && c.Pool.Layer.IsTensors() {
		return nil
	}

	all, weights := make([][]int64, len(usages)), make([]int64, len(usages))
	for i, l := range usages {
		all[i] = make([]int64, b.columns+1)
		l.addTo(all[i], 1)
		weights[i] = max(0, all[i][to]-all[i][from])
	}
	before, since := apportion(earlier, weights), apportion(c.Bytes-earlier, weights)
	for i, l := range usages {
		if weights[i] == 0 {
			continue
		}
		levels := make([]int64, b.columns+1)
		for j := from; j < len(levels); j++ {
			levels[j] = before[i] + scale(since[i], all[i][min(j, to)]-all[i][from], weights[i])
		}
		stack := &StackUsage{Birth: l.Birth, Stack: l.Stack, Estimated: distance(earlier+grown, c.Bytes) > c.Bytes/50}
		stack.setLevels(levels)
		stacks = append(stacks, stack)
	}
	return stacks
}

// estimate spreads a claim's bytes evenly over the steps from its first on.
func (b *stackTable) estimate(c claim) *StackUsage {
	first, levels := b.firstStep(c), make([]int64, b.columns+1)
	for i := range levels {
		step := 0
		if i > 0 {
			step = b.lastStep(i - 1)
		}
		levels[i] = scale(c.Bytes, int64(max(0, step-first+1)), int64(b.lastStep(b.columns-1)-first+1))
	}
	l := &StackUsage{Birth: Birth{c.Pool, c.Phase}, Stack: c.stack, MadeBytes: c.Bytes, Blamed: true, Estimated: true}
	l.setLevels(levels)
	return l
}

// held splits a claim that does not grow as the line's stacks were at some moment: in a snapshot
// of its step or after the last step, whichever is nearest to its bytes. Free cache, say, is in neither.
func (b *stackTable) held(c claim) (stacks []*StackUsage) {
	moments := [][]*StackUsage{c.usages}
	for i, s := range b.Process.Observed.Snapshots {
		if b.Process.Observed.Timeline.StepAt(s.Time) == c.finding.FirstStep-b.Skipped {
			lines := b.byLine(b.stacksIn(&b.Process.Observed.Snapshots[i], c.Pool))
			moments = append(moments, lines[lineOf(Birth{c.Pool, c.Phase}, c.Site, c.Caller)])
		}
	}
	nearest := slices.MinFunc(moments, func(x, y []*StackUsage) int { return cmp.Compare(distance(Sum(x), c.Bytes), distance(Sum(y), c.Bytes)) })
	if 2*Sum(nearest) < c.Bytes {
		return []*StackUsage{{Birth: Birth{c.Pool, c.Phase}, Stack: c.stack, Before: c.Bytes, Estimated: true}}
	}
	weights := make([]int64, len(nearest))
	for i, l := range nearest {
		weights[i] = max(0, l.Live())
	}
	for i, bytes := range apportion(c.Bytes, weights) {
		if bytes > 0 {
			stacks = append(stacks, &StackUsage{Birth: nearest[i].Birth, Stack: nearest[i].Stack, Before: bytes})
		}
	}
	return stacks
}

// largest sums up all but the largest stacks of a claim under its line.
func (b *stackTable) largest(c claim, stacks []*StackUsage) []*StackUsage {
	const most = 64
	if len(stacks) <= most {
		return stacks
	}
	slices.SortStableFunc(stacks, func(x, y *StackUsage) int { return cmp.Compare(y.Live(), x.Live()) })
	rest, levels := &StackUsage{Birth: Birth{c.Pool, c.Phase}, Stack: stackOfLine(c.Part)}, make([]int64, b.columns+1)
	for _, l := range stacks[most:] {
		l.addTo(levels, 1)
	}
	rest.setLevels(levels)
	return append(stacks[:most], rest)
}
