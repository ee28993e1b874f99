package detect

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/internal/holder"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

const (
	// The findings of a total must explain all but this share of its growth.
	tolerance = 0.15
	// From leastRemainder it is worth looking into, and from doubtfulRemainder no clean verdict is given.
	leastRemainder, doubtfulRemainder = 8 << 20, 16 << 20
	// leastRemainderTime is longer than a few fast steps take to warm up.
	leastRemainderTime = 3 * time.Second
	// For so long, windows on tensors or on malloc may yet find the line.
	searchTime = 30 * time.Second
)

// A remainder is the steady growth of a total, less what findings explain.
type remainder struct {
	*growth.Total
	// perStep is what is left. kept is the part of the total's rate that is free pages of glibc's.
	perStep, kept float64
	// line is the line of the host's ledger that has most of it, if that is known.
	line string
	// filling is set if the pages are of blocks that were allocated earlier.
	filling bool
	// opaque is set if the heap is not glibc's, so that its line takes in the allocator's free pages.
	opaque bool
}

// remainderOf returns false unless a total is growing, and some findings leave too much of that unexplained.
func (in *Input) remainderOf(total *growth.Total, findings []diagnose.Finding) (r remainder, ok bool) {
	if total.Shape != growth.Steady || in.startingUp(total) || in.bytesAddUp(total, findings) {
		return r, false
	}
	r = remainder{Total: total, perStep: total.PerStep}
	lines := maps.Clone(total.LineRates)
	if scans := in.Process.WorkingScans(); len(scans) > 0 && total.Covers(record.Heap.OnHost()) {
		r.opaque = scans.Last().Lines[record.HeapKept] == 0
	}
	for _, part := range growingParts(total, findings) {
		r.perStep -= float64(part.BytesPerStep)
		if lines != nil {
			lines[string(part.Pool.Layer)] -= float64(part.BytesPerStep)
		}
	}
	if left := r.bytes(r.perStep); left < max(total.Noise, 3*in.stoppedGrowth(total, findings)) {
		return r, false
	}
	r.kept = keptPart(max(r.perStep, 0), lines)
	r.perStep -= r.kept
	r.filling = lines[record.Unfilled] < -r.perStep/2
	delete(lines, record.HeapKept)
	delete(lines, record.Unfilled)
	for _, name := range slices.Sorted(maps.Keys(lines)) {
		if lines[name] > max(lines[r.line], r.perStep/4) {
			r.line = name
		}
	}
	return r, r.perStep+r.kept > tolerance*total.PerStep
}

// bytesAddUp reports whether the blocks of some findings, which were all counted, are what a total has grown by.
// Their rates may still fall short of the total's, which is that of the latest steps if the pace has changed.
func (in *Input) bytesAddUp(total *growth.Total, findings []diagnose.Finding) bool {
	leaking := growingParts(total, findings)
	if len(leaking) == 0 {
		return false
	}
	var counted int64
	for _, s := range in.Growth.Sites.Exact() {
		// A mapping's pages need not be resident.
		if s.Pool.Layer != record.Mmap && hasSite(leaking, s) {
			counted += s.Growth(total.After, growth.JudgedSteps(in.Process)).Bytes
		}
	}
	return counted > 0 && float64(counted) >= (1-tolerance/2)*float64(total.Bytes)
}

func hasSite(parts []diagnose.Part, s *growth.Site) bool {
	key := s.Part().Key()
	return slices.ContainsFunc(parts, func(part diagnose.Part) bool { return part.Key() == key })
}

// keptPart returns how much of an unexplained rate is free pages of glibc's, given the unexplained rates of the ledger's lines.
// The lines' rates rest on a few scans, so they can add up to less than the total's. If free pages are most of their sum,
// the free pages get the same share of the whole rate.
func keptPart(perStep float64, lines map[string]float64) float64 {
	var sum float64
	for name, rate := range lines {
		if name != record.Unfilled {
			sum += max(rate, 0)
		}
	}
	kept := max(lines[record.HeapKept], 0)
	if sum < perStep && 2*kept > sum && 4*kept > perStep {
		kept *= perStep / sum
	}
	return min(kept, perStep)
}

// stoppedGrowth returns how much of a total's growth is from large sites whose every block was seen, and that are known not to leak.
// A few of those, one after another, can pass for steady growth.
func (in *Input) stoppedGrowth(total *growth.Total, findings []diagnose.Finding) (bytes int64) {
	p, leaking := in.Process, growingParts(total, findings)
	for _, s := range in.Growth.Sites.Exact() {
		if !total.Covers(s.Pool) || s.Stack == nil || s.Pool.Layer == record.Mmap || s.Pool.Layer.IsTensors() && p.Timeline.Gaps.First > 0 {
			continue
		}
		grown := s.HighestAfter(total.After)
		if 8*grown < total.Bytes || hasSite(leaking, s) {
			continue
		}
		if _, full := growth.LevelledOff(p, s); full || s.CourseOf(p).Shape != growth.Steady {
			bytes += grown
		}
	}
	return bytes
}

// growingParts returns the parts of some findings that make a total grow, each with a rate that includes no other's.
func growingParts(total *growth.Total, findings []diagnose.Finding) (parts []diagnose.Part) {
	for _, f := range findings {
		// A fork's copies replace pages that it had already.
		if _, copies := diagnose.FactIn[diagnose.CopyOnWrite](f.Evidence); copies || !f.Grows() {
			continue
		}
		parts = append(append(parts, f.OwnPart()), f.Also...)
	}
	return slices.DeleteFunc(parts, func(part diagnose.Part) bool { return !total.Covers(part.Pool) })
}

// startingUp reports whether the growth of a total may be no more than a program's start, or a helper's whole short life.
func (in *Input) startingUp(total *growth.Total) bool {
	p, t := in.Process, in.Process.Timeline
	// Each cell of a notebook does other work, and keeps what it makes.
	if t.Cells {
		return true
	}
	if !t.NoLoop {
		return !growth.Judged(p)
	}
	if isTool := p.Python == "" && p.Parent != 0 && !p.Running() && !p.Failed(); isTool || t.Count-total.After <= growth.MinWindowRises {
		return true
	}
	var imported int64
	for origin, changes := range t.Origins.Growth {
		if origin.Pool.Layer == record.Python && origin.Stack != nil && t.Stacks.Imports(origin.Stack) {
			imported += (&growth.Site{Changes: changes}).Growth(total.After, t.Count).Bytes
		}
	}
	return imported > total.Bytes/16
}

// bytes returns what a rate has come to while the total grew.
func (r *remainder) bytes(perStep float64) int64 {
	return int64(float64(r.Bytes) * perStep / r.PerStep)
}

// isProblem reports whether the remainder, without the free pages, is too much for a healthy job. That creeps too, but not for long.
func (r *remainder) isProblem() bool {
	exceeds := func(bytes int64, lasting time.Duration) bool {
		return r.bytes(r.perStep) >= bytes && r.Duration >= lasting
	}
	return exceeds(4*doubtfulRemainder, leastRemainderTime) || exceeds(2*doubtfulRemainder, 10*time.Second) || exceeds(doubtfulRemainder, time.Minute)
}

// remainders proposes what the other findings leave of each total's growth.
func remainders(in *Input) (candidates []candidate) {
	for i := range in.Growth.Totals {
		candidates = append(candidates, candidate{remainderPriority, func(known *explained) []diagnose.Finding {
			r, ok := in.remainderOf(&in.Growth.Totals[i], known.findings)
			if !ok || r.perStep <= tolerance*r.PerStep || r.bytes(r.perStep) < leastRemainder {
				return nil
			}
			// Beside a leak, a smaller remainder makes the sum come out. Alone it is only a doubt.
			if !r.isProblem() && growingParts(r.Total, known.findings) == nil {
				return nil
			}
			return []diagnose.Finding{r.finding(in, known.findings)}
		}})
	}
	return candidates
}

// poolsOfLines has the layers of the lines of a ledger that are not named after one.
var poolsOfLines = map[string]record.Layer{
	record.Stacks: record.Mmap, record.ProgramData: record.Mmap, record.BeforeAttach: record.Mmap, record.CopiedSinceFork: record.Mmap,
}

func (r *remainder) finding(in *Input, known []diagnose.Finding) diagnose.Finding {
	p, pool := in.Process, r.Pool
	if r.line != "" {
		pool = cmp.Or(poolsOfLines[r.line], record.Layer(r.line)).OnHost()
	}
	if i := slices.IndexFunc(known, func(f diagnose.Finding) bool { return r.isRestOf(&f, pool) }); i >= 0 {
		f := known[i]
		f.Bytes, f.BytesPerStep, f.Also = r.bytes(r.perStep), int64(r.perStep), nil
		return f
	}
	// An allocator takes more than it hands out, and any line may be the first to touch that.
	explained := r.PerStep - r.perStep - r.kept
	isSlack := pool.Layer == record.Heap && !r.filling && (explained > 2*r.perStep || r.opaque && pinFactor*explained > r.perStep)
	var stack *record.Stack
	var touches diagnose.FirstTouches
	if !pool.Layer.IsOnDevice() && !isSlack {
		stack, touches = r.lineByTouches(in, known, pool)
	}
	f := newNote(p, diagnose.UnexplainedGrowth, pool, stack)
	f.FirstStep, f.Bytes, f.BytesPerStep = r.After+1, r.bytes(r.perStep), int64(math.Ceil(r.perStep))
	f.Blockless = r.Of == diagnose.GPUUntraced || r.filling
	f.AddEvidence(r.evidence(p, r.perStep))
	if r.line != "" {
		f.AddEvidence(diagnose.InLedgerLine{Line: r.line})
	}
	// Only for a mapping are page faults the best that there is to go by.
	betterToCome := p.Ending == "" && r.Duration < searchTime && (pool.Layer != record.Mmap || stack == nil)
	f.Confidence = growth.Confidence(p, true, betterToCome)
	f.Advice.Remedy = cmp.Or(unexplainedRemedies[r.Of], diagnose.CompareSmaps)
	if stack != nil {
		f.Kind, f.Advice = diagnose.Leak, growth.Advice(&f, true)
		f.AddEvidence(touches)
		if pool.Layer == record.Mmap {
			f.Advice.Remedy = diagnose.FindPoolHolder
		}
	}
	switch {
	case isSlack || !r.filling && !r.isProblem() && stack == nil:
		f.Blockless, f.Advice.Remedy = true, diagnose.FixOthersFirst
	case r.filling:
		_, last := p.WorkingScans().Ends(p.Steady())
		f.Kind, f.Advice.Remedy = diagnose.Bounded, diagnose.CheckBlockSize
		f.AddEvidence(diagnose.Filling{Left: last.Figures[record.Unfilled]})
	case r.isProblem():
		f.Severity = diagnose.Problem
	}
	holder.OfLeak(p, &f).Apply(&f)
	return f
}

// isRestOf reports whether the remainder, which is in a pool, is what a finding could not measure of its own growth.
// Samples miss some blocks, and each block's header. A thread has a stack.
func (r *remainder) isRestOf(f *diagnose.Finding, pool record.Pool) bool {
	if _, ofThreads := diagnose.FactIn[diagnose.ThreadsRunning](f.Evidence); ofThreads && r.line == record.Stacks {
		return true
	}
	return pool.Layer == record.Heap && !r.filling && !r.opaque && f.IsSampled() && float64(f.BytesPerStep) >= r.perStep
}

var unexplainedRemedies = map[diagnose.Measure]diagnose.Remedy{
	diagnose.GPUTensors: diagnose.TraceForLine, diagnose.GPUDriver: diagnose.FreeDriverMemory, diagnose.GPUUntraced: diagnose.FindDriverObjects,
}

// evidence describes the total for a finding that has some part of its rate.
func (r *remainder) evidence(p *observed.Process, perStep float64) diagnose.TotalRise {
	t := p.Timeline
	return diagnose.TotalRise{
		Of: r.Of, First: t.NameOf(r.After + 1), Last: t.NameOf(growth.JudgedSteps(p)), Bytes: r.Bytes,
		PerStep: int64(r.PerStep), Explained: int64(r.PerStep - perStep),
	}
}

// rising returns a doubt for each total that is rising by more than the findings say.
func (in *Input) rising(findings []diagnose.Finding) (doubts []diagnose.Fact) {
	t := in.Process.Timeline
	for i := range in.Growth.Totals {
		total := &in.Growth.Totals[i]
		doubt := diagnose.StillRising{Of: total.Of, Bytes: total.Bytes, Since: t.NameOf(total.After)}
		r, open := in.remainderOf(total, findings)
		switch {
		case open && total.Of == diagnose.GPUUntraced && r.isProblem():
			continue
		case open && r.bytes(r.perStep+r.kept) >= leastRemainder:
			// glibc's free pages creep for long in a healthy job.
			doubt.Steady = r.bytes(r.perStep) >= doubtfulRemainder && !r.filling
		case total.Shape != growth.Slowing || total.Lately < doubtfulRemainder || t.NoLoop || growingParts(total, findings) != nil:
			continue
		}
		doubts = append(doubts, doubt)
	}
	return doubts
}

// wantsTouches reports whether a sample of page faults would say more about the host's growth than the sites do.
func (in *Input) wantsTouches() bool {
	r, ok := in.remainderOf(&in.Growth.Totals[0], in.Growth.Leaks)
	return ok && r.bytes(r.perStep) >= leastRemainder
}
