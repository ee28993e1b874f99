package detect

import (
	"cmp"
	"slices"

	"github.com/memphase/memphase/diagnose"
	"github.com/memphase/memphase/diagnose/internal/growth"
	"github.com/memphase/memphase/diagnose/observed"
	"github.com/memphase/memphase/record"
)

const (
	// lastingScans must all show the freed pages, as glibc often gives them back a moment later.
	lastingScans = 3
	// Freed pages matter from the anonymous memory over anonymousPart, and the heap in use over inUsePart.
	anonymousPart, inUsePart = 5, 2
	// leastKeptRise is more than a heap gains as it settles in.
	leastKeptRise = 2 * noteworthy
)

// keptHeap proposes the freed pages that glibc has not given back.
func keptHeap(in *Input) []candidate {
	return []candidate{{keptHeapPriority, func(known *explained) []diagnose.Finding {
		p := in.Process
		recent := p.WorkingScans().Between(p.Steady())
		if len(recent) == 0 {
			return nil
		}
		scan, large := lastingKept(p, recent)
		r, open := in.remainderOf(&in.Growth.Totals[0], known.findings)
		// Beside a leak, a smaller rise makes the sum come out.
		addsUp := open && r.kept > tolerance/2*r.PerStep && r.bytes(r.kept) >= doubtfulRemainder && growingParts(r.Total, known.findings) != nil
		// The stretch that counts as steady can shorten, which is no evidence against the rise.
		isProblem := open && r.bytes(r.kept) >= leastKeptRise && r.Duration >= leastRemainderTime || addsUp && large && keptIn(&scan) >= leastKeptRise

		var f diagnose.Finding
		switch {
		case isProblem || addsUp:
			f = keptPages(in, recent.Last())
			f.BytesPerStep, f.FirstStep = int64(r.kept), r.After+1
			f.AddEvidence(diagnose.KeptHeapRises{})
		case large:
			f = keptPages(in, &scan)
		default:
			return nil
		}
		if isProblem {
			f.Severity = diagnose.Problem
		}
		in.weigh(&f)
		if addsUp {
			return []diagnose.Finding{f}
		}
		return ifNoteworthy(f)
	}}}
}

func keptIn(r *observed.Reading) int64 { return r.Lines[record.HeapKept] }

func keepsMuch(r *observed.Reading) bool {
	return keptIn(r) >= max(r.Figures[record.Anonymous]/anonymousPart, r.Lines[string(record.Heap)]/inUsePart)
}

// lastingKept returns the scan whose freed pages have lasted, and whether those are much.
func lastingKept(p *observed.Process, scans observed.Series) (scan observed.Reading, large bool) {
	n := len(scans)
	scan = slices.MinFunc(scans[max(0, n-lastingScans):], func(a, b observed.Reading) int { return cmp.Compare(keptIn(&a), keptIn(&b)) })
	if n < lastingScans || keepsMuch(&scan) {
		return scan, n >= lastingScans
	}
	// Scans are rare on a busy machine. Two are enough if resident memory shows that the pages were not given back after the last.
	t, last := p.Timeline, scans.Last()
	at := t.StepAt(last.Time)
	stayed := t.Count-at >= growth.MinRises && t.Ends.Of(t.Count).Resident > last.Figures[record.Anonymous]-keptIn(last)/4
	if stayed && keepsMuch(&scans[n-2]) && keepsMuch(last) {
		return *last, true
	}
	return scan, false
}

// keptPages describes the freed pages that an RSS scan has found.
func keptPages(in *Input, scan *observed.Reading) diagnose.Finding {
	p := in.Process
	stack, share := fastestStack(in, record.HeapExtent, p.Timeline.Count)
	f := newNote(p, diagnose.Fragmented, record.Heap.OnHost(), stack)
	f.Bytes, f.Confidence, f.Blockless, f.Advice.Remedy = keptIn(scan), confidence(p, share < clearShare), true, diagnose.TrimHeap
	inThreadArenas := stack != nil && !p.Timeline.Stacks.OnLoopThread(stack)
	if inThreadArenas {
		f.Kind, f.Advice.Remedy = diagnose.CachedNotReturned, diagnose.TrimArenas
	}
	f.AddEvidence(diagnose.HeapKept{Kept: f.Bytes, InUse: scan.Lines[string(record.Heap)], InThreadArenas: inThreadArenas, Threads: scan.Figures[record.Threads]})
	if stack != nil {
		f.AddEvidence(diagnose.ExtendedHeap{Share: share})
	}
	return f
}
